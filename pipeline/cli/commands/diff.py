"""`tarloom diff`."""

import sys
from collections.abc import Sequence
from dataclasses import asdict

import click

from tarloom.dataset.diff import Ids, diff
from tarloom.pipeline.cli.commands.arguments import output_folder
from tarloom.pipeline.cli.values import json_line
from tarloom.wording import bullets, plural, printable, quote

_EXAMPLES_SHOWN = 5


def main(a: str, b: str, as_json: bool, changes: Sequence[str]) -> bool:
    """Print the differences, and return whether there are none."""
    first, second = (output_folder(output, changes, "diff") for output in (a, b))
    found = diff(first, second)
    fields = dict(sorted(found.changed_fields.items(), key=lambda pair: (-pair[1], pair[0])))
    if as_json:
        document = {name: asdict(getattr(found, name)) for name in ("added", "removed", "changed", "moved")}
        document["changed"]["fields"] = fields
        sys.stdout.write(json_line(document | {"unchanged": {"count": found.unchanged}}))
        return found.is_empty

    labels = {"added": found.added, "removed": found.removed, "changed": found.changed, "in another split": found.moved}
    lines = [f"{ids.count:,} {label}: {_examples(ids)}" for label, ids in labels.items() if ids.count]
    if fields:
        lines.append(f"changed fields: {', '.join(f'{quote(name)} in {count:,}' for name, count in fields.items())}")
    if found.is_empty:
        title = f"{first} and {second} hold the same {plural(found.unchanged, 'sample')}."
    else:
        title = f"From {first} to {second}, {plural(found.unchanged, 'sample')} stayed the same."
    click.echo(printable(title) + bullets(lines))
    return found.is_empty


def _examples(ids: Ids) -> str:
    return ", ".join(map(quote, ids.examples[:_EXAMPLES_SHOWN])) + (" ..." if ids.count > _EXAMPLES_SHOWN else "")
