"""The `input` section."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from tarloom.specs.base import Secrets, Spec, Urls
from tarloom.wording import quote

OnDamage = Literal["fail", "salvage"]

INPUT_FORMATS = {
    "tar": "tarloom.sources.tar:TarSource",
    "zip": "tarloom.sources.zip:ZipSource",
    "parquet": "tarloom.sources.parquet:ParquetSource",
    "tfrecord": "tarloom.sources.tfrecord:TFRecordSource",
    "dataset": "tarloom.sources.dataset:DatasetSource",
    "files": "tarloom.sources.files:FilesSource",
}
"""Each format's class, which is imported when it is needed. With `auto`, the first that fits is taken."""


class InputSpec(Spec):
    """Which chunks are read, and how."""

    paths: Urls = Field(min_length=1)
    format: str = "auto"
    id_column: str | None = Field(None, min_length=1)
    chunk_list: str | None = None
    chunk_path: str | None = Field(None, pattern=r"\{chunk\}")
    storage_options: Secrets
    on_damage: OnDamage = "fail"
    nested: bool = False
    join_parts: bool = False
    ignore_splits: bool = False

    @field_validator("format")
    @classmethod
    def _check_format(cls, name: str) -> str:
        if name != "auto" and name not in INPUT_FORMATS:
            raise ValueError(f"expected auto, {', '.join(INPUT_FORMATS)}, not {quote(name)}")
        return name

    @model_validator(mode="after")
    def _check_chunk_list(self) -> Self:
        if (self.chunk_list is None) != (self.chunk_path is None):
            raise ValueError("chunk_list and chunk_path go together")
        return self
