"""Values come back from their bytes as they were."""

import pytest

from tarloom import packing
from tarloom.model import Facts, Fault

VALUES = [None, True, 1, 1.0, -(1 << 63), 1 << 64, float("inf"), "", "é", "\udcff", "\ud800"]


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_values(value):
    for other in VALUES:
        nested = {"key \udc80" if other == "" else "key": [value, other]}
        assert repr(packing.unpack(packing.pack(nested))) == repr(nested)


@pytest.mark.parametrize("detail", ["", "two words", "\udcff"], ids=ascii)
def test_faults_and_facts(detail):
    fault = Fault("bad_payload", detail)
    assert packing.unpack_fault(packing.pack_fault(fault)) == fault
    facts = Facts("npy", "float32", (0, 1 << 70), {"a": detail}, 0, fault)
    assert packing.unpack_facts_with_value(packing.pack_facts(facts), packing.pack(facts.value), None) == facts
