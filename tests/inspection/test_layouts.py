"""From unknown tars to the right samples, through the config that is written."""

import hashlib
from collections import Counter

import pytest

from tests.inspection.jobs import from_archives, joined_fields, run_inspected, scan_inspected
from tests.inspection.layouts import LAYOUTS
from tests.support import expected

# The corpus leaves these out by knowledge of the datasets, which the names do not give. They are kept, not lost.
EXTRA_SAMPLES = {"tfds/speech_commands/train.tar.gz": 2, "torchdata/caltech101/101_ObjectCategories.tar.gz": 3}
JOINED = {
    "lhotse-shar/features.000000.tar": 1,
    "tfds/libritts/dev-clean.tar.gz": 1,
    "tfds/caltech_birds2011/CUB_200_2011.tar.gz": 3,
    "tfds/open_images_v4/s3-tar_validation_sha3.tar": 2,
    "tfds/places365_small/data_256.tar": 1,
    "tfds/i_naturalist2017/train_val_images.tar.gz": 4,
    "torchgeo/bigearthnet-v2/BigEarthNet-S1.tar.gzaa": 1,
}


def assert_joined(inspection, samples, count):
    assert len(joined_fields(inspection)) == count
    assert joined_fields(inspection) <= {field for sample in samples for field in sample}


@pytest.mark.parametrize(("name", "answer"), expected("datasets").items(), ids=list(expected("datasets")))
def test_corpus(corpus, tmp_path, name, answer):
    paths = [corpus / chunk for chunk in answer["chunks"]]
    inspection, samples = run_inspected([paths[0].parent] if name.endswith("aa") else paths, tmp_path)

    def digests(sample):
        return tuple(sorted(hashlib.sha256(data).hexdigest()[:16] for data in from_archives(inspection, sample)))

    found, wanted = Counter(map(digests, samples)), Counter(map(tuple, answer["samples"]))
    assert not wanted - found
    assert (found - wanted).total() == EXTRA_SAMPLES.get(name, 0)
    assert_joined(inspection, samples, JOINED.get(name, 0))


@pytest.mark.parametrize("name", LAYOUTS)
def test_made_up(tmp_path, name):
    layout = LAYOUTS[name]
    read = run_inspected if layout.joined else scan_inspected
    inspection, samples = read([layout.write(tmp_path / "data")], tmp_path)
    found = [sorted(data.decode() for data in from_archives(inspection, sample)) for sample in samples]
    assert sorted(found) == sorted(map(sorted, layout.samples))
    assert_joined(inspection, samples, layout.joined)
