"""Runs the config that an inspection writes, and reads back what it made."""

from collections import defaultdict

import tarloom.pipeline
from tarloom.batches import MemberBatch
from tarloom.inspection import inspect
from tarloom.payloads.fetch import fetch_whole
from tarloom.pipeline.config.file import load_config
from tarloom.pipeline.listing import Listing
from tarloom.runtime.stats import Stats
from tarloom.samples.regroup import regroup
from tarloom.samples.validate import Validator
from tarloom.sources.cache import CachedScan, Scanner
from tarloom.sources.settings import ScanSettings
from tarloom.storage.folder import Folder
from tests.support import read_manifest, written


def run_inspected(paths, folder, uncomment=None):
    """The inspection, and each written sample's payloads by field, as a user would get them."""
    inspection = inspect([str(path) for path in paths])
    config = folder / "job.yaml"
    text = inspection.config_text(str(folder))
    text = text.replace(f"# {uncomment}", uncomment) if uncomment else text
    config.write_text(text + f"output: {{path: {folder / 'out'}}}\n")
    tarloom.pipeline.run(str(config))
    assert read_manifest(folder / "out")["counts"]["samples_rejected"] == 0
    samples = defaultdict(dict)
    for name, data in written(folder / "out").items():
        parent, _, last = name.rpartition("/")
        key, _, field = last.partition(".")
        samples[parent, key][field] = data
    return inspection, list(samples.values())


def scan_inspected(paths, folder):
    """Like `run_inspected` for a config without tables, through the job's own steps but without the cost of Beam."""
    inspection = inspect([str(path) for path in paths])
    (folder / "job.yaml").write_text(inspection.config_text(str(folder)))
    config = load_config(folder / "job.yaml")
    assert not config.tables
    settings = ScanSettings(config.members, config.fields, nested=config.input.nested)
    scanner = Scanner(settings, Folder(str(folder / "staging")))
    batches = [batch for chunk in Listing.of(config).chunks for batch in CachedScan(scanner, chunk).batches()]
    regrouped = regroup(MemberBatch.concat(batches), config.members.on_duplicate, Stats())
    valid, faulty = Validator(config.fields).validate(regrouped, Stats())
    assert not faulty
    samples = []
    for sample in valid.to_samples():
        payloads = fetch_whole(MemberBatch.from_members(sample.entries))
        samples.append({member.field: bytes(data) for member, data in zip(sample.entries, payloads, strict=True)})
    return inspection, samples


def joined_fields(inspection):
    tables = [table.settings for table in inspection.findings.tables if not table.doubt]
    return {f"{table['into']}.json" for table in tables if table.get("write", True)}


def from_archives(inspection, sample):
    added = (
        {"label.txt", *joined_fields(inspection)}
        if "label" in inspection.findings.groups
        else joined_fields(inspection)
    )
    return [data for field, data in sample.items() if field not in added]
