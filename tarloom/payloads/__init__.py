"""Fetches a member's bytes from where they lie."""
