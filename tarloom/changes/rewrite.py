"""Writes a shard again under its own name, without some rows.

The receipt and the new part of the index are stored before the shard is replaced. So a later try can tell whether
the shard is the old one or the new one, and needs the old one only in the first case.
"""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from tarloom.changes.indexes import write_indexes
from tarloom.changes.remove import ShardRewrite, planned_cut
from tarloom.changes.rows import Outline
from tarloom.changes.transaction import Transaction
from tarloom.dataset.companions import layer_manifest
from tarloom.dataset.folder import Receipt
from tarloom.dataset.index import DatasetIndex, PartWriter, planned_part
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.dataset.ownership import checksum_of
from tarloom.dataset.shards import stat_shard
from tarloom.errors import DataError
from tarloom.storage.upload import Upload


def rewrite(
    change: Transaction, dataset: Outline, number: int, cut: ShardRewrite, on_progress: Callable[[int], None]
) -> Receipt:
    """Replace the shard and the files that index it, unless an earlier try has. `number` names its receipt."""
    output, manifest = change.output, layer_manifest(dataset.manifest, cut.shard)
    earlier = output.receipt(change.job, number, cut.shard)
    receipt = (earlier and output.check_receipt(earlier)) or _replace_shard(change, manifest, number, cut, on_progress)
    shard, part = receipt.shard, change.work.read(f"parts/{number}")
    if part is None or shard.sample_index is None or checksum_of(part) != shard.sample_index.crc32c:
        raise DataError(f"{change.work}/parts/{number} is missing or damaged, so the removal cannot go on.")
    receipt = write_indexes(change, manifest, shard, part)
    output.write_receipt(change.job, number, receipt)
    return receipt


def _replace_shard(
    change: Transaction, manifest: Manifest, number: int, cut: ShardRewrite, on_progress: Callable[[int], None]
) -> Receipt:
    output, format, old, rows = change.output, format_of(manifest), cut.shard, np.array(cut.rows, np.int64)
    writer, starts, stops = PartWriter(format, manifest.fields), [], []
    for samples in DatasetIndex(output.folder, manifest, [old]).own_samples(0):
        is_removed = np.isin(samples.numbers("position"), rows)
        starts.append(samples.numbers("start")[is_removed])
        stops.append(samples.numbers("stop")[is_removed])
        if kept := samples.filter(~is_removed):
            writer.add_indexed(kept)
    reader = format.open(stat_shard(output.folder, old), manifest.fields)

    def produce(upload: Upload) -> Receipt:
        upload.on_progress = on_progress
        format.copy_without(reader, rows, np.concatenate(starts), np.concatenate(stops), upload)
        data = writer.finish(upload.crc32c)
        part = replace(planned_part(old.path), bytes=len(data), crc32c=checksum_of(data))
        shard = replace(planned_cut(old, len(rows)), bytes=upload.size, crc32c=upload.crc32c, sample_index=part)
        change.check_claim()
        change.work.write(f"parts/{number}", data)
        output.files.record(old.path, upload.crc32c)
        output.write_receipt(change.job, number, Receipt(shard, None))
        return Receipt(shard, None)

    return output.folder.publish(old.path, produce, old.bytes)
