"""Append, remove and add-fields. Each plans a dataset's next manifest, and a `Transaction` commits it."""
