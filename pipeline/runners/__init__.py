"""Runs a graph, in local worker processes or on a cluster."""
