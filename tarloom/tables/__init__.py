"""Reads tables, id lists and chunk lists as people save them."""
