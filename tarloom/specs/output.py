"""The `output` section."""

import string
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from tarloom.specs.base import Count, Secrets, Size, Spec, Url


class OutputSpec(Spec):
    """Where and how shards are written."""

    path: Url | None = None
    format: Literal["webdataset", "tfrecord", "parquet"] = "webdataset"
    shard_size: Size | None = None
    shard_samples: Count | None = None
    num_shards: Count | None = None
    shuffle: int | None = None
    pattern: str | None = None
    compress: Literal["gz", "bz2", "xz", "zst"] | None = None
    layout: Literal["video", "image"] | None = None
    dali_index: bool = False
    fsync: bool = False
    storage_options: Secrets

    @field_validator("shuffle", mode="before")
    @classmethod
    def _is_seed(cls, seed: Any) -> Any:
        if seed is True:
            raise ValueError("give a seed, such as 7, so that the order can be repeated")
        return None if seed is False else seed

    @field_validator("compress", mode="before")
    @classmethod
    def _short_name(cls, name: Any) -> Any:
        return {"gzip": "gz", "bzip2": "bz2", "zstd": "zst"}.get(str(name), name)

    @field_validator("pattern")
    @classmethod
    def _names_files(cls, pattern: str | None) -> str | None:
        if pattern is None:
            return None
        try:
            used = {name for _, name, _, _ in string.Formatter().parse(pattern) if name is not None}
            is_known = used <= {"split", "index", "count"} and "index" in used
            example = pattern.format(split="train", index=0, count=1) if is_known else ""
        except (ValueError, KeyError, IndexError):
            example = ""
        if not example:
            raise ValueError("it must hold {index}, and may hold {split} and {count}, as in {split}-{index:06d}.tar")
        if any(part[:1] in ("", ".") for part in example.split("/")) or example.startswith(("rejects/", "index/")):
            raise ValueError(
                "it must be a relative path outside rejects/ and index/, with no part that starts with a dot"
            )
        return pattern

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        sizings = [key for key in ("shard_size", "shard_samples", "num_shards") if getattr(self, key)]
        if len(sizings) > 1:
            raise ValueError(f"give only one of {' and '.join(sizings)}")
        if self.layout and self.format != "tfrecord":
            raise ValueError("layout applies to format: tfrecord")
        allowed = {"tfrecord": ("gz",), "parquet": ("gz", "zst")}.get(self.format)
        if self.compress and allowed and self.compress not in allowed:
            raise ValueError(f"for {self.format}, compress can be {' or '.join(allowed)}")
        if self.dali_index and (self.compress or self.format == "parquet"):
            raise ValueError("dali_index needs uncompressed webdataset or tfrecord shards")
        return self
