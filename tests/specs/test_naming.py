import pytest

from tarloom.errors import ConfigError
from tarloom.names import clean_name, escape_id, member_suffix, unescape_id
from tarloom.specs import NamingSpec
from tarloom.specs.naming import Naming


@pytest.mark.parametrize(
    ("rule", "name", "parsed"),
    [
        ({}, "x.y/A.Seg.PNG", ("x.y/A", "seg.png", "png", None)),
        ({}, "007.txt.gz", ("007", "txt.gz", "txt.gz", None)),
        ({}, "README", None),
        ({}, "d/.hidden.txt", None),
        ({"id_scope": "chunk"}, "1.jpg", ("c/1", "jpg", "jpg", None)),
        ({"pattern": "{field}_{id}.{ext}"}, "VIM_a_b/c.d.npy", ("a_b/c.d", "vim", "npy", None)),
        ({"pattern": "{field}_{id}.{ext}"}, "top/vim_1.npy", None),
        ({"pattern": "**/{field}_{id}.{ext}"}, "a_b/c_d/vim_1.npy.gz", ("1", "vim", "npy.gz", None)),
        ({"pattern": "{id}.{ext}"}, "v1.2.wav", ("v1.2", "wav", "wav", None)),
        ({"pattern": "*/{id}.wav"}, "a/b/1.wav", ("b/1", "wav", "wav", None)),
        ({"pattern": "{id}_{field}_{id2}-{id3}.tif"}, "a_s1_2-p.tif", ("a_2_p", "s1", "tif", None)),
        (
            {"pattern": "{split}/{Label}/{id}.jpg"},
            "val/Dog/1.jpg",
            ("1", "jpg", "jpg", {"split": "val", "label": "Dog"}),
        ),
        ({"pattern": ["masks/{id}_{field}.png", "*/{id}.{ext}"]}, "masks/1_m.png", ("1", "m", "png", None)),
        ({"pattern": ["masks/{id}_{field}.png", "*/{id}.{ext}"]}, "other/1_m.png", ("1_m", "png", "png", None)),
        ({"regex": r"data(?P<id>/\d+)\.jpg"}, "data/1.jpg", ("1", "jpg", "jpg", None)),
        ({"regex": r"(?P<id>\d+)\.jpg"}, "1.jpg.bak", None),
        ({"chunk_pattern": "{field}.*.tar"}, "1.npy", ("1", "feats.npy", "npy", None)),
        ({"chunk_pattern": "*.{split}.tar"}, "1.npy", ("1", "npy", "npy", {"split": "dev"})),
        ({"chunk_pattern": "other-*.tar"}, "1.npy", None),
    ],
)
def test_names(rule, name, parsed):
    assert Naming(NamingSpec.of(rule)).for_chunk("c", "feats.dev.tar").parse(name) == parsed


def test_names_are_cleaned():
    assert [clean_name(name) for name in ("./a//b", "/./a", "../a", ".a")] == ["a/b", "a", "../a", ".a"]


@pytest.mark.parametrize(("id", "key"), [("x.y/v1.2", "x.y/v1%2E2"), ("../a", "%2E%2E/a"), ("plain", "plain")])
def test_ids_in_shards(id, key):
    assert (escape_id(id), unescape_id(key)) == (key, id)


def test_suffixes_in_shards():
    pairs = [("prompt", "npy"), ("jpg", "jpg"), ("seg.png", "png"), ("blob", "")]
    assert [member_suffix(*pair) for pair in pairs] == ["prompt.npy", "jpg", "seg.png", "blob"]


def test_a_rule_gives_the_field_that_it_stands_under():
    rules = {"Scene": ["a/{id}/bands.{ext}", "b/{id}.{ext}"], "view": "views/{id}/{field}.{ext}"}
    naming = Naming(NamingSpec.of({"pattern": rules})).for_chunk("c", "c.tar")
    assert naming.parse("a/1/2/bands.tif") == ("1/2", "scene", "tif", None)
    assert naming.parse("b/7.png") == ("7", "scene", "png", None)
    assert naming.parse("views/7/0.jpg") == ("7", "view_0", "jpg", None)
    assert naming.parse("c/7.png") is None


def test_under_fields_the_most_literal_rule_wins():
    naming = Naming(NamingSpec.of({"pattern": {"image": "{id}.{ext}", "mask": "{id}_m.png"}})).for_chunk("c", "c.tar")
    assert naming.parse("7_m.png") == ("7", "mask", "png", None)


@pytest.mark.parametrize(
    ("rules", "message"),
    [({"a/b": "{id}.jpg"}, "no name for a field"), ({"a": "*.jpg"}, "no group named id"), ({"a": [[]]}, "pattern.a.0")],
)
def test_a_wrong_rule_under_a_field_is_named(rules, message):
    with pytest.raises(ConfigError, match=message):
        NamingSpec.of({"pattern": rules})


@pytest.mark.parametrize(
    ("url", "groups"),
    [
        ("/data/test/0.tar", {"split": "test"}),
        ("https://host/val/0.tar?path=a/b", {"split": "val"}),
        ("/data/test/dev-0.tar", {"split": "test"}),
        ("/data/test/dev-0.zip", {"split": "dev"}),
        ("/data/test/0.zip", None),
    ],
)
def test_a_chunk_pattern_may_hold_the_last_folders(url, groups):
    assert Naming(NamingSpec.of({"chunk_pattern": ["{split}/*.tar", "{split}-*"]})).chunk_groups(url) == groups
