"""Rejects the new ids that are not unique."""

import numpy as np

from tarloom import columns
from tarloom.batches import SampleBatch, name_keys
from tarloom.model import Fault


def reject_collisions(samples: SampleBatch) -> SampleBatch:
    """Give a fault to each renamed sample whose id another has too. `samples` must hold all samples with its ids."""
    is_renamed, is_sound = samples.numbers("is_renamed") > 0, ~samples.is_faulty
    samples = samples.without("is_renamed")
    if not is_renamed.any():
        return samples
    codes, count = columns.codes_of(name_keys(samples["id"]))
    copies = np.bincount(codes[is_sound], minlength=count)[codes]
    rows = np.flatnonzero(is_renamed & (copies > 1))
    details = (f"expected one sample with this id from map, found {n:,}" for n in copies[rows].tolist())
    faults = (Fault("duplicate_field", detail) for detail in details)
    return samples.with_faults(dict(zip(rows.tolist(), faults, strict=True)))
