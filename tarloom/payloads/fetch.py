"""Fetches the payloads of many members with few reads and bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

from tarloom.hashing import Buffer
from tarloom.model import Extents, Member
from tarloom.storage import compression
from tarloom.storage.blob import Blob
from tarloom.storage.local import LocalFiles
from tarloom.storage.read import LOCAL_PIECE, REMOTE_PIECE, in_order, read, stream
from tarloom.storage.retry import InputChanged
from tarloom.tar import sparse
from tarloom.tar.header import BLOCK, checksum_field
from tarloom.wording import quote

Payload = Buffer | None
"""None stands for a member that is too large to hold. Use `stream_member` on it."""

# A local batch stays within the processor's cache. A remote one gives the requests room to merge and overlap.
_LOCAL_BATCH, _REMOTE_BATCH = 1 << 20, 32 << 20
_LOCAL_GAP, _REMOTE_GAP = 8 << 10, 32 << 10
_REQUESTS_IN_FLIGHT = 8
_MEMBER_OVERHEAD = 512


def stream_range(blob: Blob, offset: int, size: int, extents: Extents | None) -> Iterator[bytes]:
    if extents is None:
        return stream(blob, offset, size)
    return sparse.expand(extents, size, lambda start, length: stream(blob, offset + start, length))


def stream_member(member: Member) -> Iterator[bytes]:
    if member.chunk is None:
        return iter((member.data or b"",))
    return stream_range(member.chunk.blob, member.offset, member.size, member.extents)


def is_remote(member: Member) -> bool:
    return member.chunk is not None and not member.chunk.blob.is_local


def wrong_header(member: Member) -> InputChanged:
    """The error for a payload that came behind another header than the scan saw."""
    assert member.chunk is not None
    return InputChanged(
        f"{member.chunk.url} changed since it was scanned: the header of {quote(member.name)} at offset "
        f"{member.offset - BLOCK} is another. Run the job again once the input is at rest. If the store's version of "
        "it is still the same, first delete the folder scans in the job's staging or cache folder."
    )


class _Run:
    """One read, and the indexes of the members that it serves."""

    __slots__ = ("blob", "end", "indexes", "start")

    def __init__(self, blob: Blob, start: int) -> None:
        self.blob, self.start, self.end = blob, start, start
        self.indexes: list[int] = []


def _plan_runs(members: Sequence[Member], remote_gap: int) -> list[list[_Run]]:
    """The reads that cover the members, by blob. Members that have none are inline, sparse or large."""
    by_chunk: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for index, member in enumerate(members):
        if member.extents is None:
            by_chunk[id(member.chunk)].append((member.offset, member.size, index))
    by_chunk.pop(id(None), None)
    plans = []
    for spans in by_chunk.values():
        chunk = members[spans[0][2]].chunk
        assert chunk is not None
        gap, longest = (_LOCAL_GAP, LOCAL_PIECE) if chunk.blob.is_local else (remote_gap, REMOTE_PIECE)
        runs: list[_Run] = []
        run = _Run(chunk.blob, -1 << 62)
        spans.sort()
        for offset, size, index in spans:
            if size > longest:
                continue
            if offset - run.end > gap or offset - run.start > longest:
                run = _Run(chunk.blob, offset)
                runs.append(run)
            if offset + size > run.end:
                run.end = offset + size
            run.indexes.append(index)
        if runs:
            plans.append(runs)
    return plans


def _batches(members: Iterable[Member]) -> Iterator[list[Member]]:
    batch: list[Member] = []
    weight, limit, chunk = 0, _LOCAL_BATCH, None
    for member in members:
        if member.chunk is not chunk:
            chunk = member.chunk
            limit = _REMOTE_BATCH if is_remote(member) else limit
        batch.append(member)
        weight += member.size + _MEMBER_OVERHEAD
        if weight >= limit:
            yield batch
            batch, weight, limit, chunk = [], 0, _LOCAL_BATCH, None
    if batch:
        yield batch


def remote_requests(members: Iterable[Member]) -> tuple[int, int]:
    """How many requests `fetch` would make for the small remote members, and the bytes of those members."""
    requests = size = 0
    for batch in _batches(filter(is_remote, members)):
        for runs in _plan_runs(batch, _REMOTE_GAP):
            requests += len(runs)
            size += sum(batch[index].size + _MEMBER_OVERHEAD for run in runs for index in run.indexes)
    return requests, size


def fetch(members: Iterable[Member], remote_gap: int = _REMOTE_GAP) -> Iterator[tuple[list[Member], list[Payload]]]:
    """The members in order, in batches, each with its payloads. Gaps up to `remote_gap` are read through."""
    with closing(LocalFiles()) as files:
        for batch in _batches(members):
            payloads: list[Payload] = [member.data for member in batch]
            others: list[_Run] = []
            for runs in _plan_runs(batch, remote_gap):
                blob = runs[0].blob
                if blob.is_local and not blob.parts:
                    _deal(runs, files.read(blob, [(run.start, run.end - run.start) for run in runs]), batch, payloads)
                else:
                    others += runs
            if others:
                _deal(others, in_order(_read_run, others, _REQUESTS_IN_FLIGHT), batch, payloads)
            yield batch, payloads


def _read_run(run: _Run) -> bytes:
    return read(run.blob, run.start, run.end - run.start)


def _deal(runs: list[_Run], bodies: Iterable[bytes], batch: list[Member], payloads: list[Payload]) -> None:
    for run, body in zip(runs, bodies, strict=True):
        view, start, is_input = memoryview(body), run.start, run.blob.is_input
        for index in run.indexes:
            member = batch[index]
            at = member.offset - start
            if at >= BLOCK and is_input and member.checksum and checksum_field(body, at - BLOCK) != member.checksum:
                raise wrong_header(member)
            payloads[index] = view[at : at + member.size]


def fetch_whole(members: Iterable[Member]) -> Iterator[Buffer]:
    """Each member's payload in one piece."""
    for batch, payloads in fetch(members):
        for member, payload in zip(batch, payloads, strict=True):
            yield _whole(member) if payload is None else payload


def _whole(member: Member) -> bytes:
    if member.chunk and member.chunk.blob.is_local and member.extents is None:
        return read(member.chunk.blob, member.offset, member.size)
    return b"".join(stream_member(member))


def content_of(member: Member, payload: Buffer) -> Buffer:
    """The payload, unpacked if it was checked by its gzipped content."""
    is_packed = member.facts is not None and member.facts.size is not None
    return b"".join(compression.unpacked((bytes(payload),))) if is_packed else payload


def content_size(member: Member) -> int:
    return member.size if member.facts is None or member.facts.size is None else member.facts.size
