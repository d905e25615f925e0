"""`tarloom log`, `tag`, `restore` and `prune`."""

import sys
from collections.abc import Sequence

import click

from tarloom.pipeline import versions
from tarloom.pipeline.cli.commands.arguments import output_folder
from tarloom.pipeline.cli.summary import describe_contents, shard_patterns
from tarloom.pipeline.cli.values import json_line
from tarloom.storage import urls
from tarloom.wording import byte_size, plural, printable, quote

_HEADINGS = ("version", "time", "kind", "samples", "extra", "tags")


def log(output: str, as_json: bool, changes: Sequence[str]) -> None:
    lines = versions.log(output, storage_options=output_folder(output, changes, "log").options)
    if as_json:
        sys.stdout.writelines(map(json_line, lines))
        return
    rows = [_HEADINGS]
    for line in lines:
        time, extra = line["time"] or "-", byte_size(line["extra_bytes"]) if line["extra_bytes"] else "-"
        rows.append((str(line["version"]), time, line["kind"], f"{line['samples']:,}", extra, ", ".join(line["tags"])))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell:{align}{width}}" for cell, align, width in zip(row, "><<>><", widths, strict=True))
        click.echo(printable("  ".join(cells).rstrip()))
    if total := sum(line["extra_bytes"] for line in lines):
        click.echo(f"Old versions take an extra {byte_size(total)}. tarloom prune gives up those without a tag.")


def tag(output: str, name: str, delete: bool, changes: Sequence[str]) -> None:
    number = versions.tag(output, name, delete=delete, storage_options=output_folder(output, changes, "tag").options)
    click.echo(
        f"Took the tag {quote(name)} from version {number}." if delete else f"Version {number} is {quote(name)}."
    )


def restore(output: str, take_over: bool, changes: Sequence[str]) -> None:
    folder = output_folder(output, changes, "restore")
    location = urls.public(output).rstrip("/").rpartition("@")[0].rstrip("/")
    before, after = versions.restore_version(folder, None, take_over)
    if after.version == before.version:
        click.echo(f"The dataset is in that state already, as version {after.version}, so nothing was written.")
        return
    change = after.history[-1]
    click.echo(f"Restored version {change.restored} as version {after.version}, with {describe_contents(after)}.")
    for label, text in shard_patterns(after, location):
        click.echo(f"  {label:9}{printable(text)}")
    for warning in change.warnings:
        click.echo(f"  warning  {printable(warning)}")
    click.echo(f"Version {before.version} stays until tarloom prune.")


def prune(output: str, keep: int, take_over: bool, changes: Sequence[str]) -> None:
    options = output_folder(output, changes, "prune").options

    def extra_bytes() -> int:
        return sum(line["extra_bytes"] for line in versions.log(output, storage_options=options))

    before = extra_bytes()
    pruned = versions.prune(output, keep=keep, take_over=take_over, storage_options=options)
    if pruned:
        click.echo(f"Pruned {plural(len(pruned), 'version')}, which freed {byte_size(before - extra_bytes())}.")
    else:
        click.echo("There is no version to prune.")
