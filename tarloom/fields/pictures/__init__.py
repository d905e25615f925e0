"""Reads and writes the files of the type `image`, each through a library that keeps all its bands and bits."""
