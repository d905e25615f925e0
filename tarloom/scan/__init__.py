"""From a chunk to its members: what to look for, the walk itself, and its cache."""
