"""Coders for elements that can be large. Beam samples elements' sizes, and by default pickles one to weigh it."""

import pickle
from typing import Any

import apache_beam as beam
from apache_beam.coders.typecoders import registry

from tarloom.model import Member, Sample

_MEMBER_BYTES = 100


class Batch(list[Member]):
    pass


class _WeighedByMembers(beam.coders.Coder):
    def encode(self, value: Any) -> bytes:
        return pickle.dumps(value)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Any) -> int:
        return _MEMBER_BYTES * len(value.members if isinstance(value, Sample) else value)


registry.register_coder(Batch, _WeighedByMembers)
registry.register_coder(Sample, _WeighedByMembers)
