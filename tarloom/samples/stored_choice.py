"""Chooses samples of a written dataset by a condition, with the meaning that it has in a job."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.columns import Ints, Mask
from tarloom.dataset.index.values import fields_at
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.errors import ConfigError
from tarloom.expressions.expression import Expression
from tarloom.expressions.paths import SOURCE
from tarloom.fields.probe import Probe
from tarloom.fields.registry import is_gzipped
from tarloom.formats.base import Cell, Stored
from tarloom.formats.cells import examine_stored
from tarloom.model import Facts
from tarloom.runtime.stats import Stats
from tarloom.samples.filter import judge
from tarloom.sources.keys import Key
from tarloom.sources.settings import Needs
from tarloom.specs.tables import TEXT_TYPES
from tarloom.wording import quote, quote_some, suggestion


def condition_on(manifest: Manifest, where: str) -> Expression:
    """Parse a condition on this dataset, and check that it names only fields which the dataset has."""
    tables: dict[str, list[str]] = {}
    for config in (manifest.config, *(change.config for change in manifest.history)):
        for section in (config, *config.get("sources", {}).values()):
            for table in section.get("tables") or ():
                types = table.get("types") or {}
                tables[table.get("into", "meta")] = [name for name in types if types[name] in TEXT_TYPES]
    condition, fields = Expression(where, "where", tables), format_of(manifest).stored_fields(manifest.fields)
    for path in condition.paths:
        if not (path.is_built_in or fields_at(path, fields) or (manifest.sources and path.names[0] == SOURCE)):
            raise ConfigError(
                f"where: {quote(path.names[0])} is no field.{suggestion(path.names[0], fields)} "
                f"The fields are {quote_some(fields, 20)}."
            )
    return condition


def positions_where(batches: Iterable[SampleBatch], condition: Expression, stats: Stats) -> Ints:
    """Return the positions of the samples for which the condition holds. A value that it cannot take is an error.

    Once all shards are done, give `stats.usage["where"]` to `check_usage`.
    """
    positions = []
    for samples in batches:
        found = judge(samples, condition, stats)
        found.raise_first_fault(samples, " Nothing was removed. Let the expression test for such values first.")
        positions.append(samples.numbers("position")[columns.spread(found.values, found.codes, bool)])
    return np.concatenate(positions)


def lacks_number(members: MemberBatch, needs: Needs) -> Mask:
    """Return which members are floats or bools that `needs` reads, and of which the index has only the shape."""
    paths = [path for text in needs.expressions for path in Expression(text).paths]
    paths += [path for text in needs.hashes for path in Key(text).paths]
    (kind_codes, kinds), (facts_codes, facts) = members.kinds, members.facts
    is_read = columns.spread([any(path.length_in(*kind) for path in paths) for kind in kinds], kind_codes, bool)
    is_number = columns.spread([each is not None and each.shape == () for each in facts], facts_codes, bool)
    return np.asarray(is_read & is_number & ~columns.is_set(members["value"]), np.bool_)


def facts_in_cell(cell: Cell, probe: Probe | None) -> Facts:
    """Return the facts of a stored field, with its value. Without a probe, it is an array."""
    if isinstance(cell, Stored):
        # A format may have unpacked a gzipped member, so only the cell knows whether it still is.
        return examine_stored(cell, replace(probe or Probe("npy"), is_gzipped=is_gzipped(cell.ext), limit=1 << 62))
    if isinstance(cell, int):
        return Facts("int", value=cell)
    is_number = not cell.shape and cell.dtype.kind in "biuf"
    return Facts("npy", cell.dtype.name, cell.shape, cell.item() if is_number else None)
