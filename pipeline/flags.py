"""The flags of the commands that run a job."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Flags:
    overwrite: bool = False
    repair: bool = False
    dry_run: bool = False
    max_chunks: int | None = None
    cache_dir: str | None = None
    progress: bool = False
    append: bool = False
    take_over: bool = False
