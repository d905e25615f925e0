"""The index files that wids, open_clip and DALI need beside tar shards."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tarloom.formats.card import by_split
from tarloom.model import Shard
from tarloom.tar.header import padded
from tarloom.tar.writer import member_size


def shard_lists(shards: Sequence[Shard]) -> dict[str, bytes]:
    """Return open_clip's `sizes.json` for each folder, and the wids index of the dataset and of each split."""
    sizes: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for shard in shards:
        folder, name = posixpath.split(shard.path)
        sizes[posixpath.join(folder, "sizes.json")][name] = shard.samples
    documents: dict[str, object] = {**sizes, "shardindex.json": _wids_index(shards)}
    if len(splits := by_split(shards)) > 1:
        documents |= {f"shardindex-{split}.json": _wids_index(own) for split, own in splits.items()}
    return {name: json.dumps(document, indent=1).encode() + b"\n" for name, document in documents.items()}


def _wids_index(shards: Sequence[Shard]) -> dict[str, object]:
    listed = [{"url": shard.path, "nsamples": shard.samples, "filesize": shard.bytes} for shard in shards]
    return {"__kind__": "wids-shard-index-v1", "wids_version": 1, "shardlist": listed}


def split_name(name: str) -> tuple[str, str]:
    """Split a member's name into its key and its suffix, at the first dot of the file name."""
    dot = name.find(".", name.rfind("/") + 1)
    return (name, "") if dot < 0 else (name[:dot], name[dot + 1 :])


class DaliIndex:
    """DALI's index, version 1.2."""

    def __init__(self) -> None:
        self._end = 0
        self._samples: dict[str, list[str]] = {}

    def add(self, members: Iterable[tuple[str, int]]) -> None:
        """Add members by name and size, in the order in which they are written."""
        for name, size in members:
            self._end += member_size(name, size)
            self.add_at(name, self._end - padded(size), size)

    def add_at(self, name: str, offset: int, size: int) -> None:
        """Add a member whose payload starts at `offset`."""
        key, suffix = split_name(name)
        self._samples.setdefault(key, []).append(f"{suffix} {offset} {size} {name}")

    def lines(self) -> list[str]:
        return [f"v1.2 {len(self._samples)}", *map(" ".join, self._samples.values())]
