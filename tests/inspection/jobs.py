"""Runs the config that an inspection writes, and reads back what it made."""

from collections import defaultdict

import tarloom.pipeline
from tarloom.inspection import inspect
from tests.support import read_manifest, written


def run_inspected(paths, folder):
    """The inspection, and each written sample's payloads by field, as a user would get them."""
    inspection = inspect([str(path) for path in paths])
    config = folder / "job.yaml"
    config.write_text(inspection.config_text(str(folder)) + f"output: {{path: {folder / 'out'}}}\n")
    tarloom.pipeline.run(str(config))
    assert read_manifest(folder / "out")["counts"]["samples_rejected"] == 0
    samples = defaultdict(dict)
    for name, data in written(folder / "out").items():
        parent, _, last = name.rpartition("/")
        key, _, field = last.partition(".")
        samples[parent, key][field] = data
    return inspection, list(samples.values())


def joined_fields(inspection):
    return {f"{table.settings['into']}.json" for table in inspection.findings.tables if not table.doubt}


def from_archives(inspection, sample):
    added = (
        {"label.txt", *joined_fields(inspection)}
        if "label" in inspection.findings.groups
        else joined_fields(inspection)
    )
    return [data for field, data in sample.items() if field not in added]
