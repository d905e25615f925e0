"""`LoadSamples`, a user's steps, and `WriteShards`."""

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.ml.inference.base import KeyedModelHandler, ModelHandler, RunInference

from tarloom import TarloomError
from tarloom.transforms import ExplodeMembers, Ledger, LoadSamples, ReadChunks, RegroupById, WriteShards
from tests.formats.support import image_bytes, pixels
from tests.support import npy, read_manifest, rejects, write_tar, written

MEMBERS = {
    f"{id}.{ext}": data
    for number, id in enumerate("abc")
    for ext, data in {
        # A PNG with alpha under this name decodes, but could not be encoded again.
        "jpg": image_bytes(pixels(number, 8, 8, 4)) if id == "c" else image_bytes(pixels(number, 8, 8, 3), "jpeg"),
        "json": b'{ "n" : %d }' % number,
        "cls": b"007\n",
        "txt": id.encode() * (number + 1),
    }.items()
}


def run_steps(folder, steps, ledger=None, **settings):
    chunk = write_tar(folder / "in.tar", MEMBERS)
    with beam.Pipeline("FnApiRunner") as pipeline:
        members = pipeline | ReadChunks(chunk, ledger=ledger) | ExplodeMembers(ledger=ledger)
        dicts = members | RegroupById(ledger=ledger) | LoadSamples(ledger=ledger, **settings)
        _ = dicts | steps | WriteShards(folder / "out", max_rejected=0.5, ledger=ledger)
    return written(folder / "out"), read_manifest(folder / "out")["counts"]


def rebuild(sample):
    if sample["id"] == "b":
        sample["json"]["n"] = 9
        sample["jpg"][0] = 0
    return {key: sample[key] for key in ("id", "jpg", "json", "cls")} | {"txt": sample["txt"].upper()}


@pytest.mark.parametrize("has_ledger", [False, True])
def test_values_that_were_left_alone_keep_their_bytes(tmp_path, has_ledger):
    found, counts = run_steps(tmp_path, beam.Map(rebuild) | beam.Reshuffle(), Ledger() if has_ledger else None)
    changed = {name: data for name, data in found.items() if data != MEMBERS[name]}
    assert changed.pop("b.jpg").startswith(b"\xff\xd8")
    assert changed == {"a.txt": b"A", "b.txt": b"BB", "c.txt": b"CCC", "b.json": b'{"n": 9}'}
    assert found.keys() == MEMBERS.keys()
    assert not has_ledger or counts["members_read"] == counts["members_written"] == 12


def test_bytes_and_rejects(tmp_path):
    def spoil(sample):
        assert sample == {"id": sample["id"], "__key__": sample["id"], "json": MEMBERS[f"{sample['id']}.json"]}
        return sample | {"cls": None} | ({"png": np.full((2, 2), 2.0)} if sample["id"] == "a" else {})

    found, counts = run_steps(tmp_path, beam.Map(spoil), Ledger(), fields=["json"], decode=False)
    assert found == {name: data for name, data in MEMBERS.items() if name[0] != "a" and "cls" not in name}
    assert (counts["members_written"], counts["members_rejected"]) == (8, 4)
    assert "float image must lie in [0, 1]" in rejects(tmp_path / "out")["a"]["detail"]


def test_a_dict_that_is_lost_stops_a_job_with_a_ledger(tmp_path):
    with pytest.raises(TarloomError, match="do not add up"):
        run_steps(tmp_path, beam.Filter(lambda sample: sample["id"] != "a"), Ledger())


def test_a_renamed_dict_gets_a_warning(tmp_path):
    found, _ = run_steps(tmp_path, beam.Map(lambda s: {"id": s["id"].replace("b", "z"), "n": 1}), fields=["txt"])
    assert sorted(found) == ["a.cls", "a.jpg", "a.json", "a.n.cls", "c.cls", "c.jpg", "c.json", "c.n.cls", "z.n.cls"]
    assert any(line.endswith("got no other fields: 'z'") for line in read_manifest(tmp_path / "out")["warnings"])


class Lengths(ModelHandler):
    def load_model(self):
        return len

    def run_inference(self, batch, model, inference_args=None):
        return [np.array([model(text)]) for text in batch]


def test_run_inference_fits_between_the_two(tmp_path):
    steps = (
        beam.Map(lambda sample: (sample["id"], sample["txt"]))
        | RunInference(KeyedModelHandler(Lengths()))
        | beam.MapTuple(lambda id, length: {"id": id, "txt": id, "length": length})
    )
    found, counts = run_steps(tmp_path, steps, Ledger(), fields=["txt"])
    added = {f"{id}.length.npy": npy([number + 1]) for number, id in enumerate("abc")}
    assert found == MEMBERS | added | {"b.txt": b"b", "c.txt": b"c"}
    assert counts["members_written"] == 12
