"""The language of filters, and of every setting that names a value in a sample."""
