"""tarloom's Beam transforms, and the elements that pass between them."""

from typing import TYPE_CHECKING, Any

from tarloom.model import Chunk, Member, Reject, Sample
from tarloom.transforms.dedupe_samples import DedupeSamples
from tarloom.transforms.explode_members import ExplodeMembers
from tarloom.transforms.filter_samples import FilterSamples
from tarloom.transforms.join_tables import JoinTables
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.load_samples import LoadSamples
from tarloom.transforms.map_samples import MapSamples
from tarloom.transforms.mix_sources import MixSources
from tarloom.transforms.read_chunks import ReadChunks
from tarloom.transforms.regroup_by_id import RegroupById
from tarloom.transforms.split_samples import SplitSamples
from tarloom.transforms.subsample import Subsample
from tarloom.transforms.validate_shapes import ValidateShapes
from tarloom.transforms.weigh_sources import WeighSources
from tarloom.transforms.write_shards import WriteShards

if TYPE_CHECKING:
    from tarloom.pipeline.graph import Reshard

__all__ = [
    "Chunk",
    "DedupeSamples",
    "ExplodeMembers",
    "FilterSamples",
    "JoinTables",
    "Ledger",
    "LoadSamples",
    "MapSamples",
    "Member",
    "MixSources",
    "ReadChunks",
    "RegroupById",
    "Reject",
    "Reshard",
    "Sample",
    "SplitSamples",
    "Subsample",
    "ValidateShapes",
    "WeighSources",
    "WriteShards",
]


def __getattr__(name: str) -> Any:
    if name == "Reshard":  # It takes a whole config, so it lives with the job, which imports this package.
        from tarloom.pipeline.graph import Reshard

        return Reshard
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
