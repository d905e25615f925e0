"""What has happened to a dataset, in plain words."""

from tarloom.dataset.manifest import Change, Manifest
from tarloom.wording import plural


def history_of(manifest: Manifest) -> list[str]:
    """Return a sentence for the first job and one for each change, or none if there was no change."""
    if not manifest.history:
        return []
    appended = sum(change.samples for change in manifest.history if change.kind == "append")
    removed = sum(change.samples for change in manifest.history if change.kind == "remove")
    first = manifest.counts["samples_written"] - appended + removed
    return [f"Wrote {plural(first, 'sample')}.", *map(_sentence, manifest.history)]


def _sentence(change: Change) -> str:
    sentences = [change.described]
    if change.where:
        sentences.append(f"The condition was {change.where}.")
    if rejected := change.counts.get("samples_rejected"):
        sentences.append(f"Rejected {plural(rejected, 'sample')}.")
    return " ".join(sentences)
