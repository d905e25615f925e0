import datetime
import gzip
import io
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tarloom.errors import DataError, StorageError
from tarloom.specs import TableSpec
from tarloom.tables.rows import read_rows
from tarloom.tables.source import TableSource
from tests.tables.support import quiet, read


def parquet(columns, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("kind", "stored", "value"),
    [
        (pa.timestamp("ns"), 10**18 + 1, "2001-09-09T01:46:40.000000001"),
        (pa.timestamp("ms", "Asia/Tokyo"), 0, "1970-01-01T00:00:00Z"),
        (pa.date32(), datetime.date(2020, 1, 10), "2020-01-10"),
        (pa.time64("us"), datetime.time(1, 2, 30), "01:02:30"),
        (pa.duration("ms"), 1500, 1.5),
        (pa.decimal128(5, 2), Decimal("1.10"), "1.10"),
        (pa.binary(), b"text", "text"),
        (pa.binary(), b"\xff", {"base64": "/w=="}),
        (pa.float32(), float("nan"), None),
        (pa.dictionary(pa.int32(), pa.string()), "cat", "cat"),
        (pa.list_(pa.float64()), [1.5, float("nan"), None], [1.5, None, None]),
        (pa.list_(pa.struct({"at": pa.timestamp("ns")})), [{"at": 0}], [{"at": "1970-01-01T00:00:00"}]),
        (pa.map_(pa.int32(), pa.duration("s")), [(1, 2)], {"1": 2.0}),
        (pa.uuid(), bytes(16), "00000000-0000-0000-0000-000000000000"),
    ],
    ids=str,
)
def test_values_become_json(kind, stored, value):
    data = parquet({"id": ["a", None], "x": pa.array([stored, None], kind)})
    assert quiet("t.parquet", data) == [("a", {"id": "a", "x": value}), ("", {"id": None, "x": None})]


@pytest.mark.parametrize("key", [70, 70.0, Decimal("70.00"), b"70"])
def test_keys_become_text(key):
    assert quiet("t.parquet", parquet({"ID": [key]}))[0][0] == "70"


def test_row_groups_keep_their_order_under_any_name():
    data = parquet({"id": range(10_000)}, row_group_size=4500)
    expected = [(str(at), {"id": at}) for at in range(10_000)]
    assert quiet("t.parquet.gz", gzip.compress(data)) == quiet("part-0", data) == expected


def test_errors():
    data = parquet({"name": ["a"]})
    with pytest.raises(DataError, match=r"Did you mean 'name'\?"):
        read("t.parquet", data, key="nam")
    with pytest.raises(DataError, match="cannot be read as Parquet"):
        read("t.parquet", data[:-9])


def test_a_storage_error_is_not_blamed_on_the_data():
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if size > 16:
                raise StorageError("the server went away")
            return super().read(size)

    table = TableSource("t.parquet", "t", lambda: Failing(parquet({"id": [1]})))
    with pytest.raises(StorageError, match="went away"):
        list(read_rows(table, TableSpec(path="t"), print))
