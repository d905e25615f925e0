"""The manifest's fields, from a job's stats."""

import pytest

from tarloom import ConfigError
from tarloom.fields.spec import field_specs
from tarloom.runtime.stats import FieldStats, Stats
from tarloom.sharding.summary import field_infos


def test_an_optional_field_that_nearly_names_skipped_members_stops_the_job():
    stats = Stats()
    stats.fields["txt"] = FieldStats(1, 1, {""}, {"txt"})
    stats.skipped["unlisted_field"].add("photos/1.JPEG")
    assert list(field_infos(stats, field_specs({"txt": {}, "png": {"required": False}}), {}, {})) == ["txt"]
    with pytest.raises(ConfigError, match="set its from to 'jpeg'"):
        field_infos(stats, field_specs({"txt": {}, "jpg": {"required": False}}), {}, {})
