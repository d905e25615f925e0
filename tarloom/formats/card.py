"""The dataset card, which tells Hugging Face `datasets` which files make up each split."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from tarloom.hashing import fingerprint
from tarloom.model import Shard

CARD = "README.md"
_MAX_LISTED = 100


def by_split(shards: Sequence[Shard]) -> dict[str, list[Shard]]:
    splits = defaultdict(list)
    for shard in shards:
        splits[shard.split].append(shard)
    return dict(splits)


def _paths(own: list[Shard], shards: Sequence[Shard]) -> list[str]:
    """List a split's shards by name, or by globs if they are many and the globs match no others."""

    def glob(shard: Shard) -> str:
        return re.sub(r"\d", "[0-9]", shard.path)

    globs = set(map(glob, own))
    if len(own) > _MAX_LISTED and sum(glob(shard) in globs for shard in shards) == len(own):
        return sorted(globs)
    return [shard.path for shard in own]


def _split_names(splits: Iterable[str]) -> dict[str, str]:
    """Give each split a name that `datasets` takes: word characters only, and not "all". Valid names are kept."""
    names: dict[str, str] = {}
    for split in sorted(splits, key=lambda split: (not re.fullmatch(r"\w+", split) or split == "all", split)):
        name = re.sub(r"\W", "_", split)
        while name == "all" or name in names.values():
            name += "_"
        names[split] = name
    return names


def _contents(shards: Sequence[Shard]) -> list[Any]:
    return [(shard.path, shard.bytes, shard.crc32c, _contents(shard.companions)) for shard in shards]


def dataset_card(shards: Sequence[Shard]) -> bytes:
    """Return the text of `README.md`."""
    # `datasets` keys its cache by the header and not by the files, so the header must change with any of them.
    return _card(shards, {"description": f"Contents {fingerprint(_contents(shards))}"})


def earlier_card(shards: Sequence[Shard]) -> bytes:
    """Return the card that 0.1.0 and 0.2.0 wrote, by which an unedited one of theirs is known."""
    return _card(shards, {})


def _card(shards: Sequence[Shard], keys: dict[str, str]) -> bytes:
    splits = by_split(shards)
    names = _split_names(splits)
    files = [{"split": names[split], "path": _paths(own, shards)} for split, own in splits.items()]
    header = yaml.safe_dump({"configs": [{"config_name": "default", **keys, "data_files": files}]}, sort_keys=False)
    rows = [f"| {split} | {sum(s.samples for s in own):,} | {len(own):,} |\n" for split, own in splits.items()]
    body = "Written by tarloom. `manifest.json` lists the shards and fields, and `report.html` shows them."
    return f"---\n{header}---\n\n{body}\n\n| Split | Samples | Shards |\n|---|--:|--:|\n{''.join(rows)}".encode()
