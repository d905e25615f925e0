"""Python values to payloads and back, by WebDataset's extensions."""
