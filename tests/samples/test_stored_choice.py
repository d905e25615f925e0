"""`remove --where` and `info` read the same values in every format."""

import gzip

import numpy as np
import pytest

from tarloom.errors import ConfigError, DataError
from tarloom.pipeline import remove
from tarloom.pipeline.info import get_info
from tests.pipeline.support import run_on
from tests.samples.test_id_lists import ids_in
from tests.support import npy


@pytest.mark.parametrize(
    "format", [*(pytest.param(n, marks=pytest.mark.slow) for n in ("webdataset", "tfrecord")), "parquet"]
)
@pytest.mark.parametrize("is_declared", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_floats_bools_cells_and_gzipped_members(tmp_path, format, is_declared):
    members = {}
    for n in range(5):
        members[f"{n}.score.npy"], members[f"{n}.safe.npy"] = npy(np.float64(n / 10)), npy(np.bool_(n != 1))
        members[f"{n}.info.json.gz"] = gzip.compress(b'{"n": %d}' % n)
    (tmp_path / "t.csv").write_text("id,ok,nsfw\n0,TRUE,0\n1,TRUE,0\n2,TRUE,0\n3,FALSE,0\n4,TRUE,NA\n")
    types = {"score.npy": "npy", "safe.npy": "npy", "info.json.gz": "json", "meta": "json"}
    fields = {name: {"type": type} for name, type in types.items()} if is_declared else {}
    run_on(tmp_path, members, tables=[{"path": tmp_path / "t.csv"}], fields=fields, output={"format": format})
    out = tmp_path / "out"
    assert get_info(out, ["score", "safe", "info.n"]) == [
        [0, 0.1, 0.2, 0.3, 0.4],
        [n != 1 for n in range(5)],
        [*range(5)],
    ]
    with pytest.raises(DataError, match=r"sample '4', where: .* found 'NA'"):
        remove(out, where="meta.nsfw > 0.5")
    with pytest.raises(ConfigError, match=r"no sample has 'meta\.okay'"):
        remove(out, where="not meta.okay and id == '0'")
    remove(out, where="score < 0.05 or not safe or info.n == 2 or not meta.ok")
    assert ids_in(out) == ["4"]
