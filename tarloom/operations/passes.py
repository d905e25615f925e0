"""Which samples an `add-fields` command has yet to compute."""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from tarloom import columns
from tarloom.columns import Array
from tarloom.dataset.companions import FOLDER, layer_manifest
from tarloom.dataset.manifest import Manifest, Pass
from tarloom.errors import DataError
from tarloom.storage.folder import Folder
from tarloom.wording import printable


class Due(NamedTuple):
    """The work that is left of a command."""

    numbers: list[int]
    """The places of the shards in the manifest."""
    retried: dict[int, tuple[str, ...]]
    """Those in which only the samples are due for which `map` failed, each with the lists of these rejects."""
    damaged: frozenset[str] = frozenset()
    """The command's own companions that are lost."""


def earlier_pass(manifest: Manifest, key: str) -> Pass | None:
    """Return what the same command has done, unless a field that it gave has been dropped since."""
    return next(
        (each for each in manifest.passes if each.key == key and manifest.fields.keys() >= {*each.results}), None
    )


def due_in(manifest: Manifest, earlier: Pass | None) -> Due:
    done, failed = (set(earlier.done), earlier.failed) if earlier else (set(), {})
    lists = {
        revision: tuple(name for name in manifest.files if name.startswith(f"{rejects_folder(revision)}/"))
        for revision in set(failed.values())
    }
    paths = list(enumerate(shard.path for shard in manifest.shards))
    retried = {number: lists[failed[path]] for number, path in paths if path in failed}
    return Due([number for number, path in paths if path not in done or number in retried], retried)


def rejects_folder(revision: int) -> str:
    return f"{FOLDER}/{revision}/rejects"


def failed_ids(folder: Folder, names: Iterable[str]) -> Array:
    """Return the ids in these lists of rejects for which `map` failed."""
    ids = []
    for name in names:
        data = folder.read(name)
        try:
            if data is None:
                raise ValueError
            ids += [line["id"] for line in map(json.loads, data.splitlines()) if line["reason"] == "map_failed"]
        except (ValueError, LookupError, TypeError):
            raise DataError(
                f"{folder}/{printable(name)} is missing or damaged, so nothing tells which samples to try again. "
                "Restore it, or put an empty file there to leave them as they are."
            ) from None
    return columns.from_texts(ids)


class Outcome(NamedTuple):
    """What a command did to one shard."""

    path: str
    paths: list[str]
    """The shards that hold its samples now. There are several if some went to other buckets."""
    given: Collection[str]
    replaced: Collection[str]
    has_failures: bool


def passes_after(base: Manifest, command: Pass, outcomes: Collection[Outcome], revision: int) -> list[Pass]:
    """Return the passes of the next version. Another command is due again where this one has outdated its results."""
    paths, own_fields = {shard.path for shard in base.shards}, layer_manifest(base).fields.keys()
    passes = []
    for other in (each for each in base.passes if each.key != command.key):
        done, failed = paths.intersection(other.done), dict(other.failed)
        for outcome in (each for each in outcomes if each.path in done):
            if _outdates(command, outcome, other, own_fields):
                done.remove(outcome.path)
            else:
                done.update(outcome.paths)
                if outcome.path in failed:
                    failed |= dict.fromkeys(outcome.paths, failed[outcome.path])
        if done:
            passes.append(replace(other, done=sorted(done), failed={p: n for p, n in failed.items() if p in done}))

    earlier = earlier_pass(base, command.key) or command
    done, failed = paths.intersection(earlier.done), dict(earlier.failed)
    for outcome in outcomes:
        done.update(outcome.paths)
        failed.pop(outcome.path, None)
        if outcome.has_failures:
            failed |= dict.fromkeys(outcome.paths, revision)
    results = sorted(set(earlier.results).union(*(outcome.given for outcome in outcomes)))
    return [*passes, replace(command, results=results, done=sorted(done), failed=failed)]


def _outdates(command: Pass, outcome: Outcome, other: Pass, own_fields: Collection[str]) -> bool:
    is_overwritten = not set(outcome.given).isdisjoint(other.results)
    if other.has_map and any(name in own_fields for name in other.results):
        # Such a map edits values, and would edit its own results a second time.
        return is_overwritten and not command.has_map
    is_read = any(name in other.reads or name.partition(".")[0] in other.reads for name in outcome.given)
    return is_overwritten or is_read or (other.reads_all and bool(outcome.replaced))
