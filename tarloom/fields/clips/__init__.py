"""Reads and writes the files of the type `video`."""
