"""A job's inputs, listed once and frozen, and the id that follows from them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from tarloom.dataset.manifest import Manifest
from tarloom.dataset.versions import is_among, versions_of
from tarloom.hashing import fingerprint
from tarloom.model import Chunk
from tarloom.pipeline.config import Config
from tarloom.pipeline.config.function import code_hash
from tarloom.sharding.plan import shard_settings
from tarloom.sources.chunks import list_input
from tarloom.sources.locate import expand_braces, split_lists
from tarloom.sources.records.lost_splits import warn_of_lost_splits
from tarloom.sources.side_files import TableFile, side_files
from tarloom.specs.naming import listed_rules
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.snapshot import snapshot
from tarloom.wording import quote_some

# The listing stands for the paths. The limits and output settings that change shards are added by themselves.
_NOT_IN_ID: dict[str, Any] = {
    "input": {"paths", "chunk_list", "chunk_path"},
    "tables": {"__all__": {"path"}},
    **dict.fromkeys(("sources", "keep_ids", "drop_ids", "max_rejected", "staging", "limits", "output"), True),
}


@dataclass(frozen=True)
class Listing:
    config: Config
    chunks: list[Chunk]
    side_files: dict[str, list[TableFile]]
    """Tables and id lists, by their path in the config."""
    sources: "dict[str, Listing]" = field(default_factory=dict)
    """Each of the config's `sources`. `chunks` then has the chunks of all."""
    summaries: Sequence[str] = ()
    """For each input, what was taken and what was passed over."""

    @classmethod
    @snapshot()
    def of(cls, config: Config, max_chunks: int | None = None, ignored: Sequence[str] = ()) -> Self:
        """List the inputs, of each source no more than `max_chunks`. No file in `ignored` is taken as a loose one."""
        ignored = [*ignored, *_own_files(config)]
        sources = {name: Listing.of(own, max_chunks, ignored) for name, own in config.source_configs().items()}
        chunks = [chunk for source in sources.values() for chunk in source.chunks]
        summaries = [f"{name}: {summary}" for name, source in sources.items() for summary in source.summaries]
        if config.input:
            output = config.output.path and urls.absolute(config.output.path)
            members = config.members
            has_naming = bool(members.pattern or members.regex or members.chunk_pattern or members.id_scope == "chunk")
            listed = list_input(config.input, config.limits, output, max_chunks, has_naming=has_naming, ignored=ignored)
            chunks, summaries = listed.chunks, [listed.summary]
            if not _gives_splits(config):
                warn_of_lost_splits(chunks)
        bases = _input_folders(config, chunks) if config.is_shipped else [config.folder]
        wanted = [(path, "table", bool(table.member)) for table in config.tables for path in table.paths]
        wanted += [(path, "id list", False) for path in (config.keep_ids, config.drop_ids) if path]
        files = {}
        for path, what, may_lack in wanted:
            files[path] = side_files(path, _borrowed_options(config, path), what, bases, may_lack=may_lack)
        return cls(config, chunks, files, sources, summaries)

    @property
    def side_blobs(self) -> tuple[Blob, ...]:
        own = (file.chunk.blob for files in self.side_files.values() for file in files)
        return (*own, *(blob for source in self.sources.values() for blob in source.side_blobs))

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return (*self.side_blobs, *(chunk.blob for chunk in self.chunks))

    def describe_changed(self, manifest: Manifest) -> str:
        """Return a sentence, after a space, on the inputs that are not as the dataset read them. Empty if none is."""
        read, known = versions_of(manifest.inputs), {each.url for each in manifest.inputs}
        blobs = (blob for whole in self.blobs for blob in whole.objects)
        changed = [blob.public_url for blob in blobs if blob.public_url in known and not is_among(blob, read)]
        if not changed:
            return ""
        return f" These have another size, version or time than in its manifest: {quote_some(changed, 3)}."

    @cached_property
    def code_hash(self) -> str | None:
        """The hash of the code of `map`, frozen like the inputs."""
        return code_hash(self.config)

    @cached_property
    def job_id(self) -> str:
        """A hash of all that decides the shards. Defaults are left out, so that a new key changes no job's id."""
        parts = self._id_parts(lambda blob: blob.identity)
        # Appended only where they apply, so that all other jobs keep the ids of release 0.1.0.
        if limits := _deciding_limits(self.config.public()):
            parts.append(limits)
        return fingerprint(parts)

    @property
    def work(self) -> int:
        """An estimate in bytes of the work of reading the inputs. Opening a file counts as 64 KiB, a loose one as 1."""
        return sum(blob.size + (64 << 10) + (1 << 10) * blob.file_count for blob in self.blobs)

    def is_job(self, manifest: Manifest) -> bool:
        """Whether this job wrote the manifest, under today's id or under the one that release 0.1.0 gave it."""
        # That release left the limits out of its ids, but its manifests have them.
        if _deciding_limits(manifest.config) != _deciding_limits(self.config.public()):
            return False
        if manifest.job == self.job_id:
            return True
        return manifest.tarloom_version == "0.1.0" and manifest.job == fingerprint(self._id_parts(_first_identity))

    def _id_parts(self, identity: Callable[[Blob], str]) -> list[Any]:
        config = self.config
        paths = [path for table in config.tables for path in table.paths or [""]]
        paths += [config.keep_ids or "", config.drop_ids or ""]
        beside = [self.side_files[path] if path else [] for path in paths]
        readings = [chunk.reading for chunk in self.chunks]
        sources = [(name, config.weights.get(name), own._id_parts(identity)) for name, own in self.sources.items()]
        return [
            [(identity(chunk.blob), chunk.name * (config.members.id_scope == "chunk")) for chunk in self.chunks],
            [[(identity(file.chunk.blob), file.groups) for file in files] for files in beside],
            config.model_dump(mode="json", exclude=_NOT_IN_ID, exclude_defaults=True),
            [*config.fields, *(config.splits or ())],  # Their order counts.
            shard_settings(config.output),
            self.code_hash,
            *([readings] if any(readings) else ()),  # Tars have none, and keep their ids.
            *sources,
        ]


def _gives_splits(config: Config) -> bool:
    """Whether a setting, a group in a name or a table's file gives samples their splits."""
    members = config.members
    rules = [text for own in (members.pattern, members.regex, members.chunk_pattern) for text, _ in listed_rules(own)]
    rules += [place for table in config.tables for place in (*table.members, *table.paths)]
    is_named = any("{split}" in rule or "<split>" in rule for rule in rules)
    return bool(config.splits or config.split_from or is_named or any(t.has_file_per_split for t in config.tables))


def _borrowed_options(config: Config, path: str) -> dict[str, Any]:
    """Return the storage options of the first input that lies in the same kind of store as a table or a list."""
    for spec in config.inputs:
        if urls.is_local(path) or urls.scheme(path) in map(urls.scheme, spec.paths):
            return spec.storage_options
    return {}


def _deciding_limits(config: Mapping[str, Any]) -> dict[str, int]:
    """The limits that were set and that can leave samples out. The others only stop a job."""
    names = {"parsed_member", "decoded_pixels", "decoded_member"}
    inputs = (keys.get("input", {}) for keys in (config, *config.get("sources", {}).values()))
    if any(spec.get("on_damage") == "salvage" for spec in inputs):
        names |= {"extended_header", "unpacked_chunk"}  # A member past these counts as damage.
    return {name: value for name, value in config.get("limits", {}).items() if name in names}


def _first_identity(blob: Blob) -> str:
    """`Blob.identity` in release 0.1.0: with a version no user and no query counted, and without one all did."""

    def place(url: str) -> str:
        if urls.is_local(url):
            return url
        path, mark, query = re.sub(r"://[^/\s?]*@", "://", url, count=1).partition("?")
        return path if "=" in query or urls.scheme(url) == "http" else path + mark + query

    return fingerprint(
        [(place(part.url) if part.version else part.url, part.size, part.version) for part in blob.objects]
    )


def _input_paths(config: Config) -> list[str]:
    return [urls.absolute(one) for spec in config.inputs for path in spec.paths for one in split_lists(path)]


def _own_files(config: Config) -> list[str]:
    """Globs of the job's tables, id lists, configs and staging, which may lie among loose files."""
    paths = [*(path for table in config.tables for path in table.paths), config.keep_ids, config.drop_ids]
    bases = _input_paths(config) if config.is_shipped else [config.folder]
    patterns = [urls.absolute(path.replace("{split}", "*"), base) for path in paths if path for base in bases]
    others = (config.staging.path, *(source.config for source in config.sources.values()))
    patterns += [urls.absolute(path) for path in others if path]
    return [url for pattern in patterns for url in expand_braces(pattern, config.limits)]


def _input_folders(config: Config, chunks: list[Chunk]) -> list[str]:
    """Each input that is a folder, and the folder of each other one."""
    files = {urls.join(b.url, "*") if b.is_folder else b.url for chunk in chunks for b in chunk.blob.objects}
    folders = []
    for path in _input_paths(config):
        fixed, *varying = re.split(r"[*?\[{]", urls.split_query(path)[0])
        is_file = path in files or not (varying or any(urls.is_below(url, path) for url in files))
        folders.append(urls.parent(fixed + "x") if varying else urls.parent(path) if is_file else path)
    return folders
