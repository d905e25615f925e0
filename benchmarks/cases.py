"""The commands that are timed, and the figures that are worked out from them."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks import outputs
from benchmarks.measure import Measurement

IN, OUT = "{in}", "{out}"


class Command(NamedTuple):
    workload: str
    scale: float
    words: list[str]
    check: Callable[[Path, Path], outputs.Check] | None = outputs.same_tars


def _tarloom(
    workload: str,
    scale: float,
    config: str,
    *settings: str,
    check: Callable[[Path, Path], outputs.Check] = outputs.same_tars,
) -> Command:
    sets = [f"--set={setting}" for setting in settings]
    # With few open files allowed, a job that keeps one for each chunk or shard fails.
    program = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "-", sys.executable, "-m", "tarloom"]
    return Command(workload, scale, [*program, "run", config, "-i", IN, "-o", OUT, *sets], check)


def _peer(
    name: str, workload: str, scale: float = 1, check: Callable[[Path, Path], outputs.Check] = outputs.same_tars
) -> Command:
    return Command(workload, scale, [sys.executable, "-m", "benchmarks.peers", name, IN, OUT], check)


def _copy(workload: str, scale: float) -> Command:
    return Command(workload, scale, ["cp", "-r", f"{IN}/data", OUT])


_CHECKED = ("fields={jpg: {}, txt: {}, json: {type: json}}", "filter=json.score >= 0.1")

COMMANDS = {
    "small": _tarloom("small", 1, "webdataset"),
    "small, webdataset": _peer("webdataset-small", "small"),
    "small, cp": _copy("small", 1),
    "small, shuffled": _tarloom("small", 1, "webdataset", "output.shuffle=7"),
    "small, filtered": _tarloom("small", 1, "webdataset", *_CHECKED, check=outputs.filtered_tars),
    "large": _tarloom("large", 1, "tempofunk"),
    "large, webdataset": _peer("webdataset-large", "large"),
    "large, cp": _copy("large", 1),
    "scattered": _tarloom("scattered", 1, "tempofunk"),
    "large x3": _tarloom("large", 3, "tempofunk"),
    "large x3, cp": _copy("large", 3),
    "gzip": _tarloom("gzip", 1, "tempofunk", "input.chunk_path=data/{chunk}.tar.gz"),
    "gzip, unpack": _peer("unpack", "gzip"),
    "tfrecord": _tarloom("large", 1, "tempofunk", "output.format=tfrecord", check=outputs.same_values),
    "tfrecord, tensorflow": _peer("tensorflow", "large", check=outputs.all_records),
    "parquet": _tarloom("large", 1, "tempofunk", "output.format=parquet", check=outputs.same_values),
    "parquet, datasets": _peer("datasets", "large", check=outputs.all_rows),
    "writer": _peer("tarloom-writer", "small", check=outputs.all_written),
    "writer, webdataset": _peer("webdataset-writer", "small", check=outputs.all_written),
    "one chunk": _tarloom("one-chunk", 1, "tempofunk"),
    "10 samples": _tarloom("small", 0.0001, "webdataset"),
    "import beam": Command("small", 0.0001, [sys.executable, "-c", "import apache_beam"], None),
    "0.3M members": _tarloom("tiny", 1, "webdataset"),
    "3M members": _tarloom("tiny", 10, "webdataset"),
    "thin": _tarloom(
        "thin",
        1,
        "tempofunk",
        "fields.prompt.shape=null",
        "fields.vidmean.shape=null",
        "fields.vidstd.shape=null",
        "output.num_shards=4",
    ),
    "2,000 chunks": _tarloom("many-chunks", 0.1, "webdataset"),
    "20,000 chunks": _tarloom("many-chunks", 1, "webdataset"),
    "2,000 shards": _tarloom("tiny", 0.1, "webdataset", "output.shard_samples=5"),
    "20,000 shards": _tarloom("tiny", 1, "webdataset", "output.shard_samples=5"),
    "id of 10,000": _tarloom("one-id", 0.1, "webdataset"),
    "id of 100,000": _tarloom("one-id", 1, "webdataset"),
    "0.25 GB": _tarloom("scattered", 0.125, "tempofunk"),
    "0.25 GB, plain Beam": _peer("plain-beam", "scattered", 0.125),
}

Round = Mapping[str, Measurement]


class Figure(NamedTuple):
    """`formula` gets the measurements of `commands` from one round."""

    title: str
    commands: tuple[str, ...]
    formula: Callable[..., float]
    at_least: float | None = None
    at_most: float | None = None


def _time(first: Measurement, second: Measurement) -> float:
    return first.seconds / second.seconds


def _memory(first: Measurement, second: Measurement) -> float:
    return first.all_processes / second.all_processes


def _further_bytes(more: Measurement, less: Measurement, cp_more: Measurement, cp_less: Measurement) -> float:
    return (more.seconds - less.seconds) / (cp_more.seconds - cp_less.seconds)


FIGURES = [
    Figure("small: speed over webdataset's", ("small, webdataset", "small"), _time, at_least=6),
    Figure("small: time over cp's", ("small", "small, cp"), _time),
    Figure("small with shuffle: time over the plain run's", ("small, shuffled", "small"), _time, at_most=1.5),
    Figure(
        "small with JSON checks and a filter: time over the plain run's",
        ("small, filtered", "small"),
        _time,
        at_most=1.5,
    ),
    Figure("large: speed over webdataset's", ("large, webdataset", "large"), _time, at_least=1.3),
    Figure("large: time over cp's", ("large", "large, cp"), _time),
    Figure("scattered: time over large's", ("scattered", "large"), _time, at_most=1.1),
    Figure(
        "large: time for each further GB over cp's",
        ("large x3", "large", "large x3, cp", "large, cp"),
        _further_bytes,
        at_most=1.5,
    ),
    Figure(
        "gzip: time over ISA-L's plus the plain run's",
        ("gzip", "gzip, unpack", "large"),
        lambda a, b, c: a.seconds / (b.seconds + c.seconds),
        at_most=1.3,
    ),
    Figure("TFRecord: speed over TensorFlow's writer's", ("tfrecord, tensorflow", "tfrecord"), _time, at_least=2),
    Figure("Parquet: speed over the generator route of datasets", ("parquet, datasets", "parquet"), _time, at_least=3),
    Figure("ShardWriter: speed over webdataset's", ("writer, webdataset", "writer"), _time, at_least=5),
    Figure("one 2 GB chunk: time over large's", ("one chunk", "large"), _time, at_most=1.3),
    Figure(
        "10 samples: seconds beyond importing Beam",
        ("10 samples", "import beam"),
        lambda a, b: a.seconds - b.seconds,
        at_most=1.5,
    ),
    Figure("10 times the members: time", ("3M members", "0.3M members"), _time, at_most=11),
    Figure("3 million members: GB in all processes", ("3M members",), lambda a: a.all_processes / 1e9, at_most=1.5),
    Figure("10 times the payload bytes: memory", ("large", "thin"), _memory, at_most=1.1),
    Figure("10 times the chunks: time", ("20,000 chunks", "2,000 chunks"), _time, at_most=11),
    Figure("10 times the shards: time", ("20,000 shards", "2,000 shards"), _time, at_most=11),
    Figure("10 times the members of one id: time", ("id of 100,000", "id of 10,000"), _time, at_most=11),
    Figure("0.25 GB scattered: speed over plain Beam's", ("0.25 GB, plain Beam", "0.25 GB"), _time),
    Figure("0.25 GB scattered: plain Beam's memory over tarloom's", ("0.25 GB, plain Beam", "0.25 GB"), _memory),
]
