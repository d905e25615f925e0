"""The job as a Beam graph. It is the same on every runner."""

from typing import Any

from apache_beam.pvalue import PBegin, PCollection

from tarloom.model import Sample
from tarloom.pipeline.config.file import ConfigLike, load_config
from tarloom.pipeline.listing import Listing
from tarloom.pipeline.map_step import map_step
from tarloom.pipeline.work_folders import context_for, workspace_for
from tarloom.transforms import (
    ExplodeMembers,
    FilterSamples,
    JoinTables,
    Ledger,
    ReadChunks,
    RegroupById,
    SplitSamples,
    ValidateShapes,
    WriteShards,
)
from tarloom.transforms.ledger import ledger_with
from tarloom.transforms.step import Transform


def chosen_samples(begin: PBegin, listing: Listing, ledger: Ledger) -> PCollection[Sample]:
    config = listing.config
    chunks = begin | ReadChunks(listing.chunks, ledger=ledger)
    members = chunks | ExplodeMembers(
        **config.members.model_dump(exclude={"on_duplicate"}),
        fields=config.fields,
        tables=config.tables,
        nested=config.input.nested,
        on_damage=config.input.on_damage,
        limits=config.limits,
        ledger=ledger,
    )
    samples: PCollection[Sample] = members | RegroupById(config.members.on_duplicate, ledger=ledger)
    if config.keep_ids or config.drop_ids:
        samples |= "FilterByIds" >> FilterSamples(keep_ids=config.keep_ids, drop_ids=config.drop_ids, ledger=ledger)
    if config.tables:
        samples |= JoinTables(config.tables, ledger=ledger)
    samples, _ = samples | ValidateShapes(config.fields, ledger=ledger)  # The ledger has the rejects.
    if config.filter:
        samples |= FilterSamples(config.filter, ledger=ledger)
    if config.splits or config.split_from:
        samples |= SplitSamples(
            config.splits,
            split_by=config.split_by,
            split_from=config.split_from,
            split_seed=config.split_seed,
            ledger=ledger,
        )
    return samples


def resharded(begin: PBegin, listing: Listing, ledger: Ledger, overwrite: bool) -> PCollection[dict[str, Any]]:
    config, samples = listing.config, chosen_samples(begin, listing, ledger)
    if config.map:
        samples |= map_step(listing, ledger)
    manifest: PCollection[dict[str, Any]] = samples | WriteShards(
        config.output, max_rejected=config.max_rejected, overwrite=overwrite, ledger=ledger
    )
    return manifest


class Reshard(Transform[PBegin, PCollection[dict[str, Any]]]):
    """The whole job as one transform. `config` is a dict, a file or a shipped config's name. Gives the manifest."""

    def __init__(self, config: ConfigLike, *, overwrite: bool = False) -> None:
        super().__init__()
        self._config, self._overwrite = load_config(config), overwrite

    def expand(self, begin: PBegin) -> PCollection[dict[str, Any]]:
        listing = Listing.of(self._config)
        ledger = ledger_with(context_for(listing, workspace_for(self._config, is_local_runner=False)))
        return resharded(begin, listing, ledger, self._overwrite)
