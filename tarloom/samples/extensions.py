"""Gives members the extension that their field's `ext` asks for."""

import numpy as np

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.fields.registry import field_type, suggested_type
from tarloom.fields.spec import Fields
from tarloom.runtime.stats import Stats

_SYNONYMS = {"jpeg": "jpg", "tiff": "tif", "m4v": "mp4"}


def with_extensions(samples: SampleBatch, fields: Fields, stats: Stats) -> SampleBatch:
    if not any(spec.ext for spec in fields.values()):
        return samples
    members = samples.members
    codes, kinds = members.kinds
    extensions = [fields[name].extension_for(found) if name in fields else found for name, found in kinds]
    for code, ((name, found), ext) in enumerate(zip(kinds, extensions, strict=True)):
        if _are_different_formats(found, ext):
            ids = samples["id"].take(samples.owners[np.flatnonzero(codes == code)])
            stats.warn_of(f"fields.{name}.ext names {found} members {ext}, but does not convert them", ids)
    return samples.with_members(members.with_columns(ext=columns.from_texts(extensions).take(codes)))


def _are_different_formats(*extensions: str) -> bool:
    """Whether the extensions name different known formats. Text, JSON and ints are all text."""
    types = [suggested_type(ext) for ext in extensions]
    if None in types or all(field_type(name).is_value for name in types):
        return False
    plain = (ext.removesuffix(".gz") for ext in extensions)
    return len({_SYNONYMS.get(ext, ext) for ext in plain}) > 1
