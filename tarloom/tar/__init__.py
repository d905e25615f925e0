"""The tar format. `tarfile` is over ten times slower, and takes a corrupt header for the end of the archive."""
