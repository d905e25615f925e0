"""Runs the changes to a finished dataset."""
