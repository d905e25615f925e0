"""Holds class labels against the fixed lists of a config."""

from collections.abc import Mapping, Sequence

import numpy as np

from tarloom.batches import SampleBatch
from tarloom.errors import ConfigError
from tarloom.fields.registry import LABEL_TYPES
from tarloom.fields.spec import Fields
from tarloom.model import Fault
from tarloom.wording import quote, quote_some

Classes = Mapping[str, Sequence[str]]
"""Each field's labels, in the order of their numbers."""


def fixed_classes(*all_fields: Fields) -> Classes:
    """Return the `classes` of these fields. Of several lists for one field, each must begin with the shorter ones."""
    found: dict[str, list[str]] = {}
    for name, spec in (pair for fields in all_fields for pair in fields.items()):
        if labels := spec.active_options.get("classes"):
            shorter, found[name] = sorted((found.get(name, []), labels), key=len)
            if found[name][: len(shorter)] != shorter:
                raise ConfigError(
                    f"fields.{name}.classes is given as {quote_some(shorter)} and as {quote_some(found[name])}. "
                    "A field has one number for each label, so give all sources the same list."
                )
    return found


def with_label_faults(samples: SampleBatch, classes: Classes) -> SampleBatch:
    """Give a fault to each sample that has a label without a number."""
    for name, listed in classes.items():
        rows = np.flatnonzero(samples.members.has_field(name) & samples.members.has_type(*LABEL_TYPES))
        codes, labels = samples.members.values(rows)
        known, expected = set(listed), f"{name}: expected one of the classes {quote_some(listed)}"
        faults = {
            code: Fault("bad_payload", f"{expected}, found {quote(str(label))}")
            for code, label in enumerate(labels)
            if label not in known
        }
        samples = samples.with_faults_by_code(samples.owners[rows], codes, faults)
    return samples
