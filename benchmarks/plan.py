"""Plans a job of made-up references on the local runner, and prints its time and memory. No payload exists.

Each chunk claims 1 GB, and has 250 samples of four members. The job makes as many shards as it has chunks.
"""

import argparse
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.measure import measured
from tarloom import columns
from tarloom.batches import MemberBatch
from tarloom.model import Chunk
from tarloom.pipeline.config.file import load_config
from tarloom.pipeline.driver import Driver
from tarloom.pipeline.flags import Flags
from tarloom.pipeline.graph import resharded
from tarloom.pipeline.listing import Listing
from tarloom.pipeline.runners.runner import Runner
from tarloom.sources.base import Split
from tarloom.sources.record_scan import RecordScan, RecordSource
from tarloom.specs.input import INPUT_FORMATS
from tarloom.storage.blob import Blob

_SAMPLES, _FIELDS = 250, ("mp4", "wav", "json", "txt")
_MEMBERS = _SAMPLES * len(_FIELDS)
_CHUNK_BYTES = 10**9


class MadeUp(RecordSource):
    name, noun = "made-up", "made-up chunk"

    @classmethod
    def read(cls, scan: RecordScan, split: Split | None) -> Iterator[MemberBatch]:
        rng = np.random.default_rng(scan.chunk.index)
        # The chunk's number makes each id unique.
        ids = columns.binary(
            b"%010x%06x" % (number, scan.chunk.index) for number in rng.choice(1 << 40, _SAMPLES, False)
        )
        ids = ids.take(np.arange(_MEMBERS) // len(_FIELDS))
        fields = columns.from_texts(_FIELDS).take(np.arange(_MEMBERS) % len(_FIELDS))
        sizes = rng.integers(1, 2 * _CHUNK_BYTES // _MEMBERS, _MEMBERS)
        names = {"id": ids, "field": fields, "ext": fields, "name": columns.joined(ids, b".", fields)}
        places = {"size": sizes, "offset": columns.starts_of(sizes)[:-1], "position": np.arange(_MEMBERS)}
        yield MemberBatch.build(_MEMBERS, names | places, [scan.chunk])


def plan(chunks: int, shuffle: int | None) -> None:
    INPUT_FORMATS[MadeUp.name] = "benchmarks.plan:MadeUp"
    output = {"path": "unwritten", "num_shards": chunks, "shuffle": shuffle}
    config = load_config({"input": {"paths": ["unread"]}, "output": output})
    blobs = (Blob(f"/no-such-bucket/some-dataset/{n:07d}.tar", _CHUNK_BYTES, str(10**15 + n)) for n in range(chunks))
    with Runner(workers=2) as runner:
        runner.start_workers()
        listed = [Chunk.of(blob, number).replace(format=MadeUp.name) for number, blob in enumerate(blobs)]
        listing, driver = Listing(config, listed, {}), Driver(config, runner, Flags(dry_run=True))
        manifest = driver.run(listing, partial(resharded, overwrite=False), None).manifest
    assert manifest is not None
    found = manifest.counts["members_written"], [shard.samples for shard in manifest.shards]
    if found != (chunks * _MEMBERS, [_SAMPLES] * chunks):
        sys.exit(f"The plan is wrong: it has {found[0]:,} members in {len(found[1]):,} shards.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plan", description=__doc__)
    parser.add_argument("--chunks", type=int, default=100_000)
    parser.add_argument("--source-order", action="store_true", help="do not shuffle")
    arguments = parser.parse_args()
    call = f"plan({arguments.chunks}, {None if arguments.source_order else 7})"
    result = measured([sys.executable, "-c", f"from benchmarks.plan import plan; {call}"])
    print(f"{arguments.chunks * _MEMBERS:,} members in {result.seconds:,.0f} s")
    print(f"Peak MB: {result.largest_process / 1e6:,.0f} in one process, {result.all_processes / 1e6:,.0f} in all")


if __name__ == "__main__":
    main()
