"""What the plan checks and reports of each of a job's `sources`."""

from collections.abc import Iterator

from tarloom.dataset.manifest import COUNTS, SourceReport
from tarloom.runtime.stats import SourceStats, Stats
from tarloom.wording import plural


def source_reports(stats: Stats) -> dict[str, SourceReport]:
    return {
        name: SourceReport({key: source.counts[key] for key in COUNTS}, dict(sorted(source.filtered.items())))
        for name, source in sorted(stats.sources.items())
    }


def empty_sources(stats: Stats) -> Iterator[str]:
    """Say of each source that has lost all of its samples where they went. Weights take none of the blame."""
    for name, source in sorted(stats.sources.items()):
        if not (source.counts["samples_written"] or source.filtered["weights"]):
            yield f"The source {name} gives no sample: {_losses(source)}"


def _losses(source: SourceStats) -> str:
    losses = [f"{plural(count, 'sample')} taken away by {key}" for key, count in sorted(source.filtered.items())]
    if rejected := source.counts["samples_rejected"]:
        losses.append(f"{plural(rejected, 'sample')} rejected")
    if skipped := source.counts["members_skipped"]:
        losses.append(f"{plural(skipped, 'member')} skipped")
    return ", ".join(losses) or "its input is empty"
