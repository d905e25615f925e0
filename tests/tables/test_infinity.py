import io
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.tables.support import read


def parquet():
    buffer = io.BytesIO()
    pq.write_table(pa.table({"id": ["a", "b"], "x": [float("inf"), float("-inf")]}), buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "types", "where"),
    [
        ("t.csv", "id,x\na,inf\nb,-1e999\n", {"x": "float"}, "a cell of 'x'"),
        ("t.csv", "id,x\na,Infinity\nb,-1e999\n", {"x": "json"}, "a cell of 'x'"),
        ("t.jsonl", '{"id": "a", "x": 1e999}\n{"id": "b", "x": -Infinity}', {}, "a value"),
        ("t.parquet", parquet(), {}, "a cell of 'x'"),
    ],
    ids=["float", "json", "lines", "parquet"],
)
def test_infinity_becomes_the_largest_float_with_one_warning(name, data, types, where):
    rows, warnings = read(name, data, types=types)

    assert [row["x"] for _, row in rows] == [sys.float_info.max, -sys.float_info.max]
    assert warnings == [f"{name}: {where} is infinite, which JSON cannot hold, so it becomes the largest float."]
