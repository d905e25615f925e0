"""The config's `map` as a transform."""

from tarloom.pipeline.config import Config
from tarloom.pipeline.config.function import function_of
from tarloom.transforms import Ledger, MapSamples


def map_step(config: Config, ledger: Ledger) -> MapSamples:
    """Return the transform for a config that has a `map`."""
    function = function_of(config)
    assert function is not None
    return MapSamples(function, ledger=ledger)
