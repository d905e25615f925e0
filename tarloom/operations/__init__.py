"""What can be done to a dataset. Each operation is a `Planner` in a file of its own; a transaction does the rest."""
