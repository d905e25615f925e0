"""What has happened to a dataset, in plain words."""

from tarloom.dataset.manifest import Change, Manifest
from tarloom.wording import plural, quote_some


def history_of(manifest: Manifest) -> list[str]:
    """Return a sentence for the first job and one for each change, or none if there was no change."""
    if not manifest.history:
        return []
    appended = sum(change.samples for change in manifest.history if change.kind == "append")
    removed = sum(change.samples for change in manifest.history if change.kind == "remove")
    first = manifest.counts["samples_written"] - appended + removed
    return [f"Wrote {plural(first, 'sample')}.", *map(_sentence, manifest.history)]


def _sentence(change: Change) -> str:
    samples, shards = plural(change.samples, "sample"), plural(change.shards, "shard")
    files = plural(change.shards, "file")  # Companions count too.
    rejected = change.counts.get("samples_rejected")
    ending = f" Rejected {plural(rejected, 'sample')}." if rejected else ""
    match change.kind:
        case "append":
            return f"Appended {samples} in {shards}.{ending}"
        case "remove":
            chosen = f"where {change.where}" if change.where else "by id"
            return f"Removed {samples} {chosen}, and wrote {files} again."
        case "add-fields":
            replaced = f", which replaced {quote_some(change.replaced)}" if change.replaced else ""
            return f"Added {quote_some(change.fields)} to {samples}{replaced}.{ending}"
        case "repair":
            return f"Repaired {files}." if change.shards else "Repaired the index."
        case _:
            return f"Changed {samples} by {change.kind}."
