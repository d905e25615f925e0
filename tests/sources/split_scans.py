"""Scans an archive whole or in splits, without Beam, and describes the result so that the two can be compared."""

from unittest import mock

from msgspec.structs import replace

from tarloom.batches import MemberBatch
from tarloom.sources import splits
from tarloom.sources.cache import CachedScan

COUNTS_OF_EFFORT = ("splits_scanned_again", "chunks_scanned", "chunks_from_cache")


def scan_whole(scanner, chunk):
    scan = CachedScan(scanner, chunk)
    return [member for batch in scan.batches() for member in batch.to_members()], scan.result


def scan_in_splits(scanner, chunk, split_size):
    with mock.patch.object(splits, "SPLIT_SIZE", split_size):
        scans = {split: CachedScan(scanner, chunk, split) for split in splits.splits_of(chunk)}
    if not scans:
        return scan_whole(scanner, chunk)
    guessed = {split: list(scan.batches()) for split, scan in scans.items()}
    stitcher, members = splits.Stitcher(scanner, chunk), []
    for found in stitcher.stitch((split, scan.result) for split, scan in reversed(scans.items())):
        if isinstance(found, MemberBatch):
            members += found.to_members()
        else:
            own = (member for batch in guessed[found.split] for member in batch.to_members())
            members += [replace(member, position=member.position + found.entries_before) for member in own]
    return members, stitcher.result


def described(members, result):
    stats = result.stats
    return {
        "members": sorted(members, key=lambda member: member.position),
        "tables": result.tables,
        "counts": {name: count for name, count in stats.counts.items() if count and name not in COUNTS_OF_EFFORT},
        "skipped": stats.skipped,
        "notes": stats.notes,
        "warnings": stats.warnings,
        "matched_names": stats.matched_names,
    }
