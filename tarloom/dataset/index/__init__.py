"""A dataset's index: each sample's id and place, and its fields' places, sizes and shapes. It has a part a shard."""

from tarloom.dataset.index.build import build_part
from tarloom.dataset.index.dataset import DatasetIndex
from tarloom.dataset.index.layout import planned_part
from tarloom.dataset.index.reader import BadIndex, PartReader
from tarloom.dataset.index.writer import PartWriter

__all__ = ["BadIndex", "DatasetIndex", "PartReader", "PartWriter", "build_part", "planned_part"]
