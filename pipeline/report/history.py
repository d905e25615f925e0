"""What has happened to a dataset, in plain words."""

from tarloom.dataset.manifest import Change, Manifest
from tarloom.wording import plural


def history_of(manifest: Manifest) -> list[str]:
    """Return a sentence for the first job and one for each change, or none if there was no change."""
    if not manifest.history:
        return []
    sentences = list(map(_sentence, manifest.history))
    if any(change.restored for change in manifest.history):  # The counts no longer tell what the first job wrote.
        return ["Wrote the first version.", *sentences]
    appended = sum(change.samples for change in manifest.history if change.kind == "append")
    removed = sum(change.samples for change in manifest.history if change.kind == "remove")
    return [f"Wrote {plural(manifest.samples - appended + removed, 'sample')}.", *sentences]


def _sentence(change: Change) -> str:
    sentences = [change.described]
    if change.where:
        sentences.append(f"The condition was {change.where}.")
    if rejected := change.counts.get("samples_rejected"):
        sentences.append(f"Rejected {plural(rejected, 'sample')}.")
    return " ".join(sentences)
