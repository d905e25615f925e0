"""Lists the inputs, and scans each chunk for its members."""
