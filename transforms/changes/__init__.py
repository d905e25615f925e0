"""The transforms that change a finished dataset. They are internal, and `tarloom.pipeline` runs them."""
