"""The config's `map` as a transform."""

from tarloom.pipeline.config.function import function_of
from tarloom.pipeline.listing import Listing
from tarloom.transforms import Ledger, MapSamples


def map_step(listing: Listing, ledger: Ledger) -> MapSamples:
    """Return the transform for a config that has a `map`."""
    function = function_of(listing.config)
    assert function is not None
    return MapSamples(function, ledger=ledger)
