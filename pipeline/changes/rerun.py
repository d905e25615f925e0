"""`tarloom run` without `--append`, on a dataset that has been changed."""

from msgspec.structs import replace

from tarloom.dataset.manifest import Manifest
from tarloom.pipeline.listing import Listing


def has_written(listing: Listing, manifest: Manifest) -> bool:
    """Whether this job began the dataset or was appended to it."""
    appends = {change.key for change in manifest.history if change.kind == "append"}
    return listing.job_id in appends or listing.is_job(replace(manifest, job=manifest.first_job))
