"""Field types. Each is a `FieldType` in a file of its own, and has a line in `registry.py`."""
