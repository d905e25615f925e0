"""Moves small remote payloads in blocks when a shard would need a request for each.

A shard orders its small members. Each region of a chunk is read once and sends parcels to the shards that ordered
from it. The shard keeps its parcels in a local file, and is then written as if they had been local all along.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO

from msgspec import Struct
from msgspec.structs import replace

from tarloom.hashing import raw
from tarloom.model import Chunk, Member, Sample
from tarloom.payloads.fetch import fetch, is_remote, remote_requests
from tarloom.sharding.boundaries import ShardKey
from tarloom.storage.blob import Blob
from tarloom.storage.retry import storage_errors

SMALL = 256 << 10
"""Below this, a request costs more time than its bytes."""
_FEW_REQUESTS = 8
"""So many are in flight at once, and a relay would take longer than their one round trip."""
_REGION = 32 << 20
_GAP = 1 << 20


class Order(Struct, array_like=True, gc=False):
    shard: ShardKey
    number: int
    """The member's place in the shard."""
    member: Member


class Parcel(Struct, array_like=True, gc=False):
    number: int
    payload: bytes


def _members(runs: Iterable[list[Sample]]) -> Iterator[Member]:
    return (member for run in runs for sample in run for member in sample.members)


def _is_relayed(member: Member) -> bool:
    return member.size < SMALL and member.extents is None and is_remote(member)


def is_worthwhile(runs: Iterable[list[Sample]]) -> bool:
    costs = [remote_requests(_members([run])) for run in runs]
    requests, size = sum(cost[0] for cost in costs), sum(cost[1] for cost in costs)
    return requests > _FEW_REQUESTS and size < SMALL * requests


def orders(shard: ShardKey, runs: Iterable[list[Sample]]) -> Iterator[tuple[int, Order]]:
    """Each order with the key of its region."""
    for number, member in enumerate(_members(runs)):
        if member.chunk and _is_relayed(member):
            region = zlib.crc32(raw(member.chunk.blob.url)) << 28 | member.offset // _REGION % (1 << 28)
            yield region, Order(shard, number, Member("", "", "", member.size, member.chunk, member.offset))


def fill(region: Iterable[Order]) -> Iterator[dict[ShardKey, list[Parcel]]]:
    """In lots of bounded size: hard links can order far more bytes than a region has."""
    ordered = sorted(region, key=lambda order: order.member.offset)
    remaining = iter(ordered)
    for _, payloads in fetch((order.member for order in ordered), _GAP):
        parcels = defaultdict(list)
        for payload, order in zip(payloads, remaining, strict=False):
            parcels[order.shard].append(Parcel(order.number, bytes(payload or b"")))
        yield parcels


class Depot:
    """A shard's parcels, in a local file."""

    def __init__(self, parcels: Iterable[Parcel], file: IO[bytes]) -> None:
        self._offsets, size = {}, 0
        for parcel in parcels:
            self._offsets[parcel.number] = size
            with storage_errors(file.name, {}):
                size += file.write(parcel.payload)
        with storage_errors(file.name, {}):
            file.flush()
        self._chunk = Chunk.of(Blob(file.name, size))

    def redirected(self, runs: Iterable[list[Sample]]) -> Iterator[list[Sample]]:
        number = 0
        for run in runs:
            for sample in run:
                for place, member in enumerate(sample.members):
                    if _is_relayed(member):
                        sample.members[place] = replace(member, chunk=self._chunk, offset=self._offsets[number])
                    number += 1
            yield run
