"""Members and samples as Arrow columns: the form in which they travel from the scan to the write."""

from tarloom.batches.base import Batch
from tarloom.batches.members import MemberBatch, name_keys
from tarloom.batches.samples import SampleBatch

__all__ = ["Batch", "MemberBatch", "SampleBatch", "name_keys"]
