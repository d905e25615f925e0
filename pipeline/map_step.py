"""The config's `map` as a transform."""

from dataclasses import replace

from tarloom.errors import TarloomError
from tarloom.hashing import fingerprint
from tarloom.pipeline.config.function import code_hash, code_of
from tarloom.pipeline.listing import Listing
from tarloom.samples.map.checkpoints import VERSION
from tarloom.specs import OutputSpec
from tarloom.specs.map import MapOptions, map_spec
from tarloom.storage.folder import Folder
from tarloom.transforms import Ledger, MapSamples
from tarloom.transforms.branch import Branch


def map_step(listing: Listing, ledger: Ledger) -> MapSamples:
    """Return the transform for a job that has a `map`."""
    return _JobMap(listing, ledger)


class _JobMap(MapSamples):
    """A `map` whose function and samples are known by the job's id, so that a later run finds its results."""

    def __init__(self, listing: Listing, ledger: Ledger) -> None:
        config, code = listing.config, code_of(listing.config)
        assert config.map is not None and code is not None
        spec = map_spec(config.map)
        options = {name: getattr(spec, name) for name in MapOptions.model_fields}
        super().__init__(code.function, args=spec.args, ledger=ledger, **options)
        if listing.code_hash != code_hash(config):
            raise TarloomError("map: its code was edited while the job was starting. Run the command again.")
        self._module_digests = code.local_digests
        without_output = replace(listing, config=config.model_copy(update={"output": OutputSpec.of({})}))
        self._key = fingerprint([VERSION, without_output.job_id, [blob.cache_key for blob in listing.blobs]])
        self._may_cache = all(blob.has_version for blob in listing.blobs)

    def default_label(self) -> str:
        return MapSamples.__name__

    def _checkpoint_folder(self, branch: Branch) -> Folder:
        workspace = branch.context.workspace
        uses_cache = workspace.cache and self._may_cache and not branch.context.job.dry_run
        folder = workspace.cache if uses_cache else workspace.staging
        assert folder is not None
        return folder / "map" / fingerprint([self._key, sorted(branch.context.unoriented)])
