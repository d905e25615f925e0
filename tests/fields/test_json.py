import json
import random
import tracemalloc

import pytest

from tarloom.fields import json as json_type
from tarloom.fields.probe import Probe
from tarloom.payloads.content import Span
from tarloom.storage.range_reader import RangeReader
from tarloom.storage.read import stat

KEYS = ("a", "é")
VALUES = ["NaN", "-Infinity", "Infinity", "1e999", "-0.5", "9" * 30, "true", "null", "[ ]", "{}", '"NaN \\ud800"']
VALUES += ['"\\\\ud"', '"\\uD83D\\uDE00é"', '[NaN, {"a": 1}]']
NOISE = [*(text.encode() for text in VALUES), b"\xff", b"\xef\xbb\xbf", b"\xed\xa0\x80", b"\\u123", b"\\ud"]
NOISE += [bytes([byte]) for byte in b'\0\t\n\x0b\x1f "\\,:-+.0eE[]{}']


def examine(path, data, keys):
    path.write_bytes(data)
    with RangeReader(stat(str(path), {})) as reader:
        return Probe("json", keys=keys).examine(reader, Span(0, len(data)))


def outcome(parse, data, keys):
    try:
        value = parse(data)
    except (ValueError, json_type.Rejection):
        return "rejected"
    return repr([value.get(key, ...) for key in keys] if isinstance(value, dict) else None)


def test_checking_without_parsing_agrees_with_python():
    rng, outcomes = random.Random(0), set()
    for _ in range(6000):
        names = rng.choices(["a", "\\u0061", "é", "\\u00e9", "b", "NaN", "[ ]", "\\ud83d\\ude00"], k=3)
        pairs = ", ".join(f'"{name}": {rng.choice(VALUES)}' for name in names)
        data = rng.choice([f" {{{pairs}}}\n", f"\ufeff{{{pairs}}}", f"[{{{pairs}}}]", rng.choice(VALUES)]).encode()
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(data) + 1)
            data = data[:at] + rng.choice(NOISE) + data[at + rng.randrange(2) :]
        keys = rng.choice([KEYS, KEYS, ("NaN",), ("[ ]",), ("😀", "a")])
        wanted = outcome(lambda data: json.loads(data.decode("utf-8-sig")), data, keys)
        assert outcome(lambda data, keys=keys: json_type._parse_keys(data, keys), data, keys) == wanted, data
        outcomes.add(wanted)
    assert "rejected" in outcomes and len(outcomes) > 100


@pytest.mark.parametrize("data", [b"[" + b"1" * 4301 + b"]", b"[" * 201 + b"]" * 201])
def test_limits_hold_for_large_documents_too(tmp_path, data):
    for padding in (b"", b" " * (2 << 20)):
        assert examine(tmp_path / "x", data + padding, ()).fault.reason == "bad_payload"


@pytest.mark.parametrize(
    ("end", "keys", "value"),
    [(b"1}", (), None), (b"1}", KEYS, {"a": 1}), (b"Infinity}", KEYS, {"a": float("inf")}), (b"oops}", KEYS, None)],
)
def test_a_large_document_is_not_built_in_memory(tmp_path, end, keys, value):
    data = b'{"boxes": [' + b"{}," * 3_000_000 + b'{}], "a": ' + end
    tracemalloc.start()
    try:
        facts = examine(tmp_path / "x", data, keys)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (facts.value, facts.fault is not None) == (value, end == b"oops}")
    assert peak < 8 * len(data)  # As objects, it takes 24 times its size.
