"""An output folder: its manifest, and how it is committed, read and verified."""
