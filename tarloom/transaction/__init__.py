"""The one way to write a dataset: a transaction from one version to the next. docs/architecture.md has the steps."""
