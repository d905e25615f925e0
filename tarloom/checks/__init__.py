"""What a payload is (`probe`, with a module per type), and whether a sample is valid (`validate`)."""
