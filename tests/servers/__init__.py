"""Stores on loopback, and a proxy that makes them fail."""
