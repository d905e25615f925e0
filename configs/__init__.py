"""Ready jobs, and example options for cluster runners."""
