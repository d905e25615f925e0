"""Bytes in and out of any fsspec URL, with the clients' silent failures turned into errors."""
