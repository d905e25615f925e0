"""Evaluates expressions on the index alone."""

import numpy as np

from tarloom import columns, packing
from tarloom.batches import SampleBatch
from tarloom.expressions.paths import FieldPath
from tarloom.fields.registry import field_type, type_by_extension
from tarloom.formats.base import FieldInfos
from tarloom.formats.cells import checked_type
from tarloom.model import FieldInfo


def fields_at(path: FieldPath, fields: FieldInfos) -> dict[str, FieldInfo]:
    """Return the fields that a path may start at."""
    return {name: field for name, field in fields.items() if path.length_in(name, name.rpartition(".")[2])}


def is_size(path: FieldPath) -> bool:
    return path.names[-1] == "size" and not path.subscripts


def is_in_index(path: FieldPath, fields: FieldInfos) -> bool:
    """Whether the index knows the value at this path for every sample."""
    if path.is_built_in:
        return True
    for name, field in fields_at(path, fields).items():
        type = checked_type(field)
        if is_size(path) and path.length_in(name, name.rpartition(".")[2]) == len(path.names) - 1:
            types = [type] if type else map(type_by_extension, field.extensions)
            if any(field_type(each).has_keys for each in types):  # It may have a key of that name.
                return False
        elif type is None or field_type(type).value_on_demand or (type == "npy" and not field.shape):
            return False
    return True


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
