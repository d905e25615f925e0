"""Runs an inspection: lists the chunks, and hands them to the module for their kind."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from tarloom.errors import ConfigError
from tarloom.inspection.config_text import config_text
from tarloom.inspection.findings import DatasetFindings
from tarloom.inspection.members import inspect_members
from tarloom.inspection.records import inspect_records
from tarloom.inspection.report import report_text
from tarloom.sources.chunks import ListedInput, PiecesGiven, list_input
from tarloom.sources.record_scan import record_source
from tarloom.specs import InputSpec
from tarloom.storage import urls
from tarloom.wording import printable_lines


@dataclass(frozen=True)
class Inspection:
    findings: DatasetFindings

    def as_text(self) -> str:
        return printable_lines(report_text(self.findings))

    def as_json(self) -> str:
        return json.dumps(msgspec.to_builtins(self.findings), indent=2)

    def config_text(self, folder: str) -> str:
        """Return a commented config, to be saved in `folder`."""
        return config_text(self.findings, folder)


def inspect(
    paths: Sequence[str],
    *,
    read_all: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    format: str = "auto",
    id_column: str | None = None,
) -> Inspection:
    """Inspect a bounded part of the chunks, or with `read_all` every member."""
    paths, options = [urls.absolute(path) for path in paths], dict(storage_options or {})
    settings = {"paths": paths, "storage_options": options, "format": format, "id_column": id_column}
    listed, join_parts = _list_input(settings)
    are_records = {record_source(chunk) is not None for chunk in listed.chunks}
    if len(are_records) > 1:
        raise ConfigError(f"The input has {listed.summary}. Inspect those that have rows and the others apart.")
    if are_records.pop():
        findings = inspect_records(listed.chunks, read_all)
    else:
        findings = inspect_members(listed.chunks, paths, options, read_all)
    findings.inputs = [path if urls.is_local(path) else urls.public(path) for path in paths]
    findings.taken, findings.join_parts = listed.summary, join_parts
    findings.format, findings.id_column = format, id_column
    return Inspection(findings)


def _list_input(settings: dict[str, Any]) -> tuple[ListedInput, bool]:
    """Return the chunks, and whether they need `join_parts`."""
    try:
        return list_input(InputSpec.of(settings), may_pass_over=True), False
    except PiecesGiven:
        return list_input(InputSpec.of({**settings, "join_parts": True}), may_pass_over=True), True
