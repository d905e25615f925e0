import pytest

from tarloom.sources.split_names import splits_of_files

MANY = dict.fromkeys(f"web/{n}.tar" for n in range(9))


@pytest.mark.parametrize(
    "splits",
    [
        {"train-0.tar": None, "test-0.tar": "test", "val-0.tar.gz": "val"},
        {"train/0.tar": None, "Validation/0.tar": "validation"},
        {"train/images/0.zip": None, "dev/images/0.zip": "dev"},
        {"train2017.zip": None, "val2017.zip": "val", "annotations_trainval2017.zip": "trainval"},
        {"VOCtrainval_06.tar": "trainval", "VOCtest_06.tar": "test"},
        {"train-clean-100.tar.gz": None, "dev-other.tar.gz": "dev"},
        {"mnist-train.tfrecord-00000-of-00001": None, "mnist-test.tfrecord-00000-of-00001": "test"},
        {"train-00000-of-00001.parquet": None, "validation_matched-00000-of-00001.parquet": "validation_matched"},
        {"train-00000-of-00001.parquet": None, "unsupervised-00000-of-00001.parquet": "unsupervised"},
        {"test-00000-of-00001.parquet": "test"},
        {"cats-0.tar": None, "cats-1.tar": None, "cats-val-0.tar": "val"},
        {"0.tar": None, "test/0.tar": "test"},
        {"coco_train.tar": None, "coco_val.tar": "val", **MANY},
        {"test/train.tar": None, "test/val.tar": "val"},
        {"train/train.tar": None, "train/car.tar": None, "test/train.tar": "test", "test/car.tar": "test"},
        {"train/0.tar": None, "held_out/0.tar": "heldout", "hold-out.tar": "holdout", "minival.tar": "minival"},
        {"test.tar": None},
        {"test-0.tar": None, "test-1.tar": None},
        {"data-00000-of-00002.parquet": None, "data-00001-of-00002.parquet": None},
        {"latest.tar": None, "contest.tar": None, "DEVICE.tar": None, "strain.tar": None},
        {"train_station.tar": None, "test_tube.tar": None, **MANY},
        {"home/dev/a.tar": None, "mnt/b.tar": None},
    ],
)
def test_splits_of_files(splits):
    found = splits_of_files(f"/test/{name}" for name in splits)
    assert {name: found.get(f"/test/{name}") for name in splits} == splits
