"""What a job will write: every shard by name, decided before any payload moves."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

import tarloom
from tarloom.dataset.manifest import COUNTS, FORMAT_VERSION, INHERITED, Input, Manifest
from tarloom.errors import ConfigError, DataError
from tarloom.fields.spec import Fields
from tarloom.formats import energon, format_for
from tarloom.formats.dali import index_path
from tarloom.hashing import fingerprint
from tarloom.model import FieldInfo, Shard
from tarloom.runtime.stats import Stats
from tarloom.samples.classes import Classes
from tarloom.sharding import preflight, summary
from tarloom.sharding.boundaries import ShardKey, Total, parse_key, parse_series
from tarloom.sharding.buckets import bucket_counts, bucket_label, bucket_order
from tarloom.sharding.sources import empty_sources, source_reports
from tarloom.specs import OutputSpec
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.wording import quote_some

_LINES_PER_FILE = 50_000
_MAX_LIST_FILES = 4096
_MAX_SPLITS = 1000


class Outcome(NamedTuple):
    """What a report is made from."""

    manifest: Manifest
    stats: Stats
    location: str
    stop: str | None
    folder: Folder | None = None
    """Where the shards and their index lie."""


Report = Callable[[Outcome], bytes]


@dataclass(frozen=True)
class Job:
    """What a whole job knows beyond its samples."""

    id: str = ""
    """A hash of the inputs' versions and the settings that affect shard bytes. If empty, the samples give one."""
    config: dict[str, Any] = field(default_factory=dict)
    inputs: Sequence[Blob] = ()
    shared_stagings: tuple[Folder, ...] = ()
    """Folders that other writes may share. The last commit removes them."""
    staging: Folder | None = None
    """The job's own, which its commit removes."""
    report: Report | None = None
    dry_run: Folder | None = None
    """If set, the plan is stored there and nothing else is written."""
    is_repeatable: bool = True
    """False if two tries may get other samples under one id, as with a `map`."""
    removed_lists: tuple[Blob, ...] = ()
    """Those of the datasets that it reads. Its output takes them over, so that an append keeps those ids out."""

    @property
    def copied_files(self) -> dict[str, Blob]:
        return {f"{INHERITED}{number:05d}.jsonl": blob for number, blob in enumerate(self.removed_lists)}


class Assignment(Struct):
    """One shard of the plan, for the task that writes it."""

    number: int
    shard: Shard
    committed: Shard | None = None
    """Its entry in the manifest, if the job was finished before."""
    replaces: str | None = None
    """The version of another job's unedited shard at its name."""


class WriteContext(NamedTuple):
    """The part of the plan that every task gets. It does not grow with the shards."""

    job: str
    fields: dict[str, FieldInfo]
    reject_files: list[str]
    destination: Folder
    attempt: str = ""
    was_finished: bool = False
    is_same_plan: bool = False
    """The job was finished before, and is known to have the same samples now."""
    duplicate_files: tuple[str, ...] = ()
    shards: int = 0
    size: int = 0
    """Of all shards, as planned."""

    @property
    def list_files(self) -> list[str]:
        """The files that list samples which are not written."""
        return [*self.reject_files, *self.duplicate_files]


@dataclass
class Plan:
    manifest: Manifest
    """With planned sizes, and without checksums, config or inputs."""
    numbers: dict[ShardKey, int]
    """Each shard key's place in `manifest.shards`."""
    reject_files: list[str]
    stop: str | None
    """Why no shard is written, if none is."""
    destination: Folder | None = None
    """Where rejects and the report go. None in a dry run."""
    attempt: str = ""
    """Tells this try from others of the same job."""
    was_claimed: bool = False
    """By an earlier try or job, which may still be running."""
    committed: dict[str, Shard] = field(default_factory=dict)
    """The shards in the manifest, by path, if the job was finished before."""
    is_same_plan: bool = False
    replaces: dict[str, str | None] = field(default_factory=dict)
    duplicate_files: tuple[str, ...] = ()

    def write_context(self) -> WriteContext:
        assert self.destination is not None
        job, fields = self.manifest.job, self.manifest.fields
        context = WriteContext(
            job, fields, self.reject_files, self.destination, self.attempt, bool(self.committed), self.is_same_plan
        )
        sizes = [shard.bytes for shard in self.manifest.shards]
        return context._replace(duplicate_files=self.duplicate_files, shards=len(sizes), size=sum(sizes))

    def assignments(self) -> Iterator[tuple[ShardKey, Assignment]]:
        for key, number in self.numbers.items():
            shard = self.manifest.shards[number]
            yield key, Assignment(number, shard, self.committed.get(shard.path), self.replaces.get(shard.path))


def shard_settings(spec: OutputSpec) -> dict[str, Any]:
    """The output settings that affect shard bytes. Defaults are left out, so that a new key changes no job's id."""
    return spec.model_dump(exclude={"path", "fsync", "dali_index", "energon"}, exclude_defaults=True)


def make_plan(
    stats: Stats,
    segments: Iterable[Total],
    job: Job,
    spec: OutputSpec,
    declared: Fields,
    max_rejected: float,
    classes: Classes | None = None,
) -> Plan:
    """Run the preflight checks and name the shards. `segments` has the key, count and size of each segment."""
    preflight.check_scan(stats)
    if stats.counts["chunks"]:
        preflight.check_balance(stats)
    else:  # Without the scan's stats, the members that arrived here are all that is known.
        stats.counts["members_read"] = sum(stats.counts[name] for name in COUNTS[1:5])
    stop = preflight.reason_to_stop(stats, max_rejected)
    fields = summary.field_infos(stats, declared, classes or {})
    warnings = summary.warnings_of(stats, declared) + summary.class_warnings(stats, fields, classes or {})
    numbers: dict[ShardKey, int] = {}
    shards: list[Shard] = []
    if not stop:
        warnings += format_for(spec).check(fields, stats.counts["samples_written"])
        numbers, shards = _named_shards(segments, spec)
        if len(buckets := bucket_counts(shards)) == 1:
            warnings.append(
                f"output.bucket_by has no effect, since all samples are in the bucket {quote_some(buckets)}"
            )

    reject_files = list_files("rejects", stats.counts["samples_rejected"])
    duplicate_files = [] if stop else list_files("duplicates", stats.filtered["dedupe"])
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        format=spec.format,
        counts={name: stats.counts[name] for name in COUNTS},
        shards=shards,
        job=job.id or fingerprint([stats.sample_hashes, shard_settings(spec)]),
        tarloom_version=tarloom.__version__,
        compress=spec.compress,
        layout=spec.layout,
        fields=fields,
        skipped={reason: summary.as_kind(counted) for reason, counted in sorted(stats.skipped.items())},
        rejected=dict(sorted(stats.rejected.items())),
        filtered=dict(sorted(stats.filtered.items())),
        sources=source_reports(stats),
        tables=summary.table_reports(stats),
        notes=sorted(stats.notes),
        warnings=[*empty_sources(stats), *warnings],
        files=[*reject_files, *duplicate_files, *(format_for(spec).index_files(shards) if shards else ())],
    )
    return Plan(manifest, numbers, reject_files, stop, duplicate_files=tuple(duplicate_files))


def list_files(folder: str, lines: int, first: int = 0) -> list[str]:
    """Name the files for so many lines, with numbers from `first`."""
    count = min(_MAX_LIST_FILES, -(-lines // _LINES_PER_FILE))
    return [f"{folder}/{number:05d}.jsonl" for number in range(first, first + count)]


def listed_inputs(job: Job) -> list[Input]:
    return [Input(urls.public(blob.url), blob.size, blob.version) for whole in job.inputs for blob in whole.objects]


def _named_shards(segments: Iterable[Total], spec: OutputSpec) -> tuple[dict[ShardKey, int], list[Shard]]:
    totals: defaultdict[str, defaultdict[ShardKey, list[int]]] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    for key, (count, size) in segments:
        total = totals[key.partition("/")[0]][key]
        total[0] += count
        total[1] += size
    if len(totals) > _MAX_SPLITS:
        raise DataError(f"There are {len(totals):,} splits: {quote_some(sorted(totals))}. Check what gives the split.")

    numbers: dict[ShardKey, int] = {}
    shards: list[Shard] = []
    for split in sorted(totals, key=split_order):
        count = len(totals[split])
        pattern = spec.pattern or format_for(spec).default_pattern(count)
        for index, key in enumerate(sorted(totals[split], key=_shard_order)):
            path, (samples, size) = pattern.format(split=split, index=index, count=count), totals[split][key]
            shard = with_path(Shard(path, split, samples, size), path, spec)
            if spec.bucket_by:
                shard.bucket = bucket_label(parse_series(parse_key(key)[0])[1], spec.bucket_by)
            numbers[key] = len(shards)
            shards.append(shard)
    if len({shard.path for shard in shards}) < len(shards):
        raise ConfigError(
            f"output.pattern gives two shards one name. Add {{split}}: the splits are {quote_some(totals)}."
        )
    return numbers, shards


def with_path(shard: Shard, path: str, spec: OutputSpec) -> Shard:
    """Name a shard, and the indexes of it that other readers need."""
    dali_index = index_path(path) if spec.dali_index else None
    return replace(
        shard, path=path, index=dali_index, energon_index=energon.offsets_path(path) if spec.energon else None
    )


def _shard_order(key: ShardKey) -> tuple[Any, int]:
    series, number = parse_key(key)
    _, bucket = parse_series(series)
    return bucket and bucket_order(bucket), number


def split_order(split: str) -> tuple[bool, str]:
    return split != "train", split
