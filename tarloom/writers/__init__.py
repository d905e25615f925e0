"""`TarWriter` and `ShardWriter`, which take the place of webdataset's classes of these names."""

from tarloom.writers.shard_writer import ShardWriter
from tarloom.writers.tar_writer import TarWriter

__all__ = ["ShardWriter", "TarWriter"]
