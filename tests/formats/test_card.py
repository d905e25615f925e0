"""The card's header changes with the dataset, since `datasets` keys its cache by it."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from tarloom.dataset.manifest import require_manifest
from tarloom.dataset.reader import folder_at
from tarloom.formats.card import dataset_card, earlier_card
from tarloom.model import Shard
from tarloom.pipeline import remove
from tests.formats.support import reshard


def test_any_change_to_a_shard_or_a_companion_changes_the_header():
    shard, companion = (
        Shard("train-0.tar", "train", 2, 10240, "01"),
        Shard("added/1/train-0.tar", "train", 2, 10240, "02"),
    )
    states = [shard, replace(shard, crc32c="03"), replace(shard, companions=[companion])]
    states.append(replace(shard, companions=[replace(companion, crc32c="04")]))
    assert len({dataset_card([state]).split(b"---")[1] for state in states}) == len(states)


@pytest.mark.parametrize("folder", ["finished/parquet", "changed/webdataset"])
def test_the_cards_of_earlier_releases_are_known(folder):
    path = Path(__file__).parent.parent / "release" / folder
    assert earlier_card(require_manifest(folder_at(path, None)).shards) == (path / "README.md").read_bytes()


def test_datasets_does_not_serve_a_removed_sample_from_its_cache(tmp_path, load_dataset):
    output = reshard(tmp_path, {f"{id}.txt": id for id in "abc"}, format="parquet")
    assert list(load_dataset(output)["train"]["id"]) == ["a", "b", "c"]
    remove(output, ["b"], workers=1)
    assert list(load_dataset(output)["train"]["id"]) == ["a", "c"]
