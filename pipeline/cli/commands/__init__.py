"""What each command does, once its arguments are parsed. Each module has a `main`."""
