"""`ExplodeMembers`: a `Member` for each file in a chunk."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection, TaggedOutput

from tarloom.errors import ConfigError
from tarloom.model import Chunk, Member
from tarloom.runtime.progress import SCAN, Gauge, Meter
from tarloom.runtime.stats import ChunkNote
from tarloom.runtime.workspace import Workspace, temporary_folder
from tarloom.sharding.preflight import damage_error
from tarloom.sources.cache import ChunkScan
from tarloom.sources.settings import ScanSettings
from tarloom.specs import FieldsLike, Limits, NamingSpec, OnDamage, TableSpec, field_specs, table_specs
from tarloom.storage import urls
from tarloom.storage.folder import Folder
from tarloom.transforms.coders import Batch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.step import Step, Transform


class ExplodeMembers(Transform[PCollection[Chunk], PCollection[Member]]):
    """Reads each chunk's headers, names its members, and examines the payloads of typed `fields`.

    The arguments are the config's keys of the same names. Compressed chunks are unpacked into a new folder below
    `staging`, by default a local one.
    """

    def __init__(
        self,
        pattern: str | Sequence[str] | None = None,
        *,
        regex: str | Sequence[str] | None = None,
        chunk_pattern: str | Sequence[str] | None = None,
        id_scope: str = "global",
        fields: FieldsLike | None = None,
        tables: Sequence[TableSpec | Mapping[str, Any]] = (),
        nested: bool = False,
        on_damage: OnDamage = "fail",
        limits: Limits | Mapping[str, Any] | None = None,
        staging: str | None = None,
        ledger: Ledger | None = None,
    ) -> None:
        super().__init__()
        if on_damage not in ("fail", "salvage"):
            raise ConfigError(f"on_damage can be fail or salvage, not {on_damage!r}")
        self._ledger, self._on_damage, self._staging = ledger or Ledger(), on_damage, staging
        naming = {"pattern": pattern, "regex": regex, "chunk_pattern": chunk_pattern, "id_scope": id_scope}
        self._settings = ScanSettings(
            naming=NamingSpec.of(naming, "members"),
            fields=field_specs(fields),
            needs=self._ledger.scanned_for,
            wishes=self._ledger.wished_for,
            table_globs=[table.member for table in table_specs(tables)],
            nested=nested,
            limits=Limits.of(limits, "limits"),
        )

    def expand(self, chunks: PCollection[Chunk]) -> PCollection[Member]:
        ledger = self._ledger
        if ledger.workspace.staging is None:
            staging = temporary_folder()
            if self._staging:
                staging = Folder(urls.absolute(self._staging)) / urls.basename(staging.url)
            ledger.workspace = replace(ledger.workspace, staging=staging)
        ledger.job = replace(ledger.job, on_damage=self._on_damage, staging=ledger.workspace.staging)
        ledger.table_globs, ledger.is_scoped = (
            list(self._settings.table_globs),
            self._settings.naming.id_scope == "chunk",
        )

        scan = _Scan(self._settings, ledger.workspace, ledger.reads_payloads)
        batches, tables, damage = ledger.apply(chunks, "Scan", scan, Batch, tables=Member, damage=tuple[int, Any])
        ledger.table_files.append(tables)
        if self._on_damage == "fail":
            _ = damage | "GatherDamage" >> beam.GroupByKey() | "Refuse" >> beam.MapTuple(_refuse)
        members: PCollection[Member] = batches | "Members" >> beam.ParDo(_Members())
        return members


class _Scan(Step):
    stage = "scan"

    def __init__(self, settings: ScanSettings, workspace: Workspace, reads_payloads: bool) -> None:
        self._settings, self._workspace, self._reads_payloads = settings, workspace, reads_payloads

    def process(self, chunk: Chunk) -> Iterator[Any]:
        assert self._workspace.staging is not None
        gauge = Gauge(Meter.of(self._workspace.progress), SCAN, chunk.blob.size)
        scan = ChunkScan(chunk, self._settings, self._workspace.staging, self._workspace.scans, gauge.reach)
        yield from map(Batch, scan.batches(needs_payloads=self._reads_payloads))
        gauge.finish()
        self.stats.merge(scan.stats).counts["chunks"] += 1
        yield from (TaggedOutput("tables", table) for table in scan.tables)
        yield from (TaggedOutput("damage", (0, note)) for note in scan.stats.notes if note.kind == "damage")

    def flush(self) -> Iterable[Any]:
        Meter.of(self._workspace.progress).flush()
        return ()


class _Members(beam.DoFn):
    """Beam hands a batch whole to a step that takes batches, and one by one to any other."""

    @beam.DoFn.yields_batches  # type: ignore[untyped-decorator]
    def process(self, batch: Any) -> Iterator[list[Member]]:
        yield batch

    def infer_output_type(self, input_type: Any) -> Any:
        return Member


def _refuse(_: int, notes: Iterable[ChunkNote]) -> None:
    raise damage_error(list(notes))
