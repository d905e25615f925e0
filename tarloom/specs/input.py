"""The `input` section."""

from typing import Literal, Self

from pydantic import Field, model_validator

from tarloom.specs.base import Secrets, Spec, Urls

OnDamage = Literal["fail", "salvage"]


class InputSpec(Spec):
    """Which chunks are read, and how."""

    paths: Urls = Field(min_length=1)
    chunk_list: str | None = None
    chunk_path: str | None = Field(None, pattern=r"\{chunk\}")
    storage_options: Secrets
    on_damage: OnDamage = "fail"
    nested: bool = False
    join_parts: bool = False

    @model_validator(mode="after")
    def _check_chunk_list(self) -> Self:
        if (self.chunk_list is None) != (self.chunk_path is None):
            raise ValueError("chunk_list and chunk_path go together")
        return self
