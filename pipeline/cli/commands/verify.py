"""`tarloom verify`."""

from collections.abc import Iterable, Sequence

import click

from tarloom.dataset.verify import verify
from tarloom.dataset.versions import open_version
from tarloom.errors import DataError
from tarloom.pipeline.cli.commands.arguments import output_folder
from tarloom.pipeline.cli.summary import describe_contents
from tarloom.wording import bullets, printable


def _section(title: str, lines: Iterable[str], advice: str) -> list[str]:
    listed = list(lines)
    return [f"{title}:{bullets(listed)}\n{advice}"] if listed else []


def main(output: str, deep: bool, changes: Sequence[str]) -> None:
    named = output_folder(output, changes, "verify")
    folder, manifest = open_version(named)
    found = verify(folder, manifest, deep=deep)
    for warning in found.warnings:
        click.echo(f"warning: {printable(warning)}", err=True)
    sections = [
        *_section(
            "Damaged",
            map(": ".join, found.damaged.items()),
            "Run the job's command again with --repair. It writes only these.",
        ),
        *_section(
            "At odds with the manifest",
            map(": ".join, found.inconsistent.items()),
            "The checksums hold, so --repair will not help. Run the job into a new folder.",
        ),
        *_section("Unlisted shards", found.orphans, "The manifest does not list them. Move them out of the folder."),
    ]
    if sections:
        raise DataError("\n".join([f"{named} is not sound.", *sections]))
    checked = "sizes, samples" if deep else "sizes"
    click.echo(f"{named} is sound: {describe_contents(manifest)}. Checked {checked} and checksums.")
