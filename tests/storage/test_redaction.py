"""Texts that are stored with a dataset name no secret and no home folder."""

import pytest

from tarloom.storage.redaction import published_text, without_values

OUTPUT = "/home/ann/my work/out"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("429 for url: https://api.example.org/v1?key=S3CRET", "429 for url: https://api.example.org/v1"),
        ("cannot reach 'postgres://me:S3CRET@db/x'", "cannot reach 'postgres://db/x'"),
        (
            "retries exceeded with url: /v1/see?key=S3CRET (Caused by x)",
            "retries exceeded with url: /v1/see (Caused by x)",
        ),
        ("no https%3A%2F%2Fhost%2Fa%3FX-Amz-Signature%3DS3CRET here", "no https%3A%2F%2Fhost%2Fa here"),
        ("files/a.jpg?X-Amz-Signature=S3CRET&b=2", "files/a.jpg"),
        ("{'Authorization': 'Bearer S3CRET', 'a': 1}", "{'Authorization': 'Bearer ***', 'a': 1}"),
        ('{"api_key": "S3CRET"}', '{"api_key": "***"}'),
        ("Client(hf_token='S3CRET', retries=2)", "Client(hf_token='***', retries=2)"),
        ("x-api-key: S3CRET", "x-api-key: ***"),
        ("Incorrect API key provided: sk-proj-S3CRET123456.", "Incorrect API key provided: ***."),
        ("'a.txt' in /home/ann/my work/in/a.tar at offset 512", "'a.txt' in ../in/a.tar at offset 512"),
        ("No such file: '/home/ann/.cache/the model'", "No such file: '../../.cache/the model'"),
        ("see /home/bob/a.csv, file:///home/bob/b.csv.", "see ~/a.csv, ~/b.csv."),
        ('File "/Users/bob/x.py", line 1', 'File "~/x.py", line 1'),
    ],
)
def test_what_is_taken_out(text, expected):
    assert published_text(text, OUTPUT) == expected
    assert published_text(expected, OUTPUT) == expected


@pytest.mark.parametrize(
    "text",
    [
        "token: expected an int",
        "shape [T, 2] / 3",
        "a/b.txt",
        "gs://b/a?.tar",
        "the bearer of news",
        "task-1234567890ab",
        "/",
    ],
)
def test_other_text_stays(text):
    assert published_text(text, OUTPUT) == text


def test_the_values_of_args_and_of_secret_variables_are_masked(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "from-the-shell")
    args = {"login": {"word": "open sesame"}, "size": 256, "mode": "fast"}
    assert without_values("fast 256: open sesame, from-the-shell", args) == "fast 256: ***, ***"


def test_a_long_number_in_args_is_masked():
    args = {"login": {"pin": 48151623}, "size": 224}
    assert without_values("48151623 is wrong for 224", args) == "*** is wrong for 224"
