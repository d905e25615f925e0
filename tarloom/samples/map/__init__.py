"""Applies a user's function to samples: in units, through checkpoints."""
