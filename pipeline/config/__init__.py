"""A job's config: its model, how it is read from a file, and the function that `map` names."""

from tarloom.pipeline.config.model import Config

__all__ = ["Config"]
