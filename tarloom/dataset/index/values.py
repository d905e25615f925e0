"""Evaluates expressions on the index alone."""

import numpy as np

from tarloom import columns, packing
from tarloom.batches import SampleBatch
from tarloom.expressions.paths import FieldPath
from tarloom.formats.base import FieldInfos
from tarloom.model import FieldInfo


def fields_at(path: FieldPath, fields: FieldInfos) -> dict[str, FieldInfo]:
    """Return the fields that a path may start at."""
    return {name: field for name, field in fields.items() if path.length_in(name, name.rpartition(".")[2])}


def is_size(path: FieldPath) -> bool:
    return path.names[-1] == "size" and not path.subscripts


def with_labels(samples: SampleBatch, fields: FieldInfos) -> SampleBatch:
    """Give each class member its label as its value, as in the job that wrote it."""
    members = samples.members
    for name, field in fields.items():
        if field.classes:
            rows = np.flatnonzero(samples.members.has_field(name))
            codes, numbers = samples.members.values(rows)
            labels = columns.binary(packing.pack(field.classes[number]) for number in numbers).take(codes)
            members = members.with_columns(value=columns.replaced(members["value"], rows, labels))
    return samples.with_members(members)
