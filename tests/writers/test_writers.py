import gc
import gzip
import io
import os
import random
import subprocess
import sys
import tarfile
import threading

import fsspec
import numpy as np
import pytest
import webdataset

from tarloom import ConfigError, DataError, ShardWriter, StorageError, TarloomWarning, TarWriter, list_members
from tests.support import read_tar

pytestmark = pytest.mark.filterwarnings("error::tarloom.TarloomWarning")


def samples(count, seed=0):
    rng = random.Random(seed)
    return [
        {"__key__": f"d.1/{n:04d}", "txt": f"é {n}", "jpg": rng.randbytes(rng.randrange(3000)), "json": {"n": n}}
        for n in range(count)
    ]


def text(key):
    return {"__key__": key, "txt": "x"}


def write_all(target, items, **options):
    with TarWriter(target, **options) as sink:
        return [sink.write(item) for item in items]


def contents(folder):
    return {path.name: list(read_tar(path).items()) for path in sorted(folder.iterdir())}


def read_with_webdataset(path):
    with open(path, "rb") as stream:
        files = webdataset.tariterators.tar_file_expander([{"url": str(path), "stream": stream}])
        return list(webdataset.tariterators.group_by_keys(files))


def run_script(code, folder):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, timeout=120)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"keep_meta": True, "user": "ann", "group": "lab", "mode": 0o640},
        {"encoder": {"json": lambda value: repr(value).encode()}},
        {"encoder": lambda sample: {"__key__": sample["__key__"], "bin": bytearray(sample["jpg"])}},
    ],
)
def test_members_and_return_values_equal_webdatasets(tmp_path, options):
    items = [item | {"_note": "kept?"} for item in samples(800)]  # More than one block.
    sizes = write_all(tmp_path / "ours.tar", items, mtime=1234, **options)
    with webdataset.TarWriter(str(tmp_path / "theirs.tar"), mtime=1234, **options) as sink:
        assert sizes == [sink.write(item) for item in items]
    assert read_tar(tmp_path / "ours.tar") == read_tar(tmp_path / "theirs.tar")
    with tarfile.open(tmp_path / "ours.tar") as ours, tarfile.open(tmp_path / "theirs.tar") as theirs:
        assert [member.get_info() for member in ours] == [member.get_info() for member in theirs]


@pytest.mark.parametrize("seed", range(6))
def test_cuts_attributes_and_output_equal_webdatasets(tmp_path, monkeypatch, capsys, seed):
    rng = random.Random(seed)
    limits = {"maxcount": rng.randint(1, 9), "maxsize": rng.randint(1, 12_000), "start_shard": rng.randint(0, 3)}

    def observe(kind, folder):
        folder.mkdir()
        monkeypatch.chdir(folder)
        seen = []
        with kind("s-%03d.tar", post=lambda name: seen.append(read_tar(name)), **limits) as sink:
            for n, item in enumerate(samples(30, seed)):
                seen.append((sink.shard, sink.count, sink.size, sink.total, sink.fname))
                sink.write(item)
                if n == 7:
                    sink.next_stream()
                if n == 19:
                    sink.finish()
        return seen, contents(folder), capsys.readouterr().out

    assert observe(ShardWriter, tmp_path / "ours") == observe(webdataset.ShardWriter, tmp_path / "theirs")


def test_webdataset_decodes_the_output(tmp_path):
    image = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    write_all(tmp_path / "a.tgz", [{"__key__": "a", "png": image, "cls": np.int64(3), "m.json.gz": {"a": [1]}}])
    [sample] = webdataset.WebDataset(str(tmp_path / "a.tgz"), shardshuffle=False).decode("rgb8")
    assert (sample["__key__"], sample["cls"], sample["m.json.gz"]) == ("a", 3, {"a": [1]})
    assert np.array_equal(sample["png"], image)


@pytest.mark.parametrize(
    ("name", "compress", "magic"),
    [
        ("a.tar", None, b"a.txt"),
        ("a.tar.gz", None, b"\x1f\x8b\x08\0\0\0\0\0"),  # With no time.
        ("a.tgz", None, b"\x1f\x8b"),
        ("a.tar.bz2", None, b"BZh"),
        ("a.tar.xz", None, b"\xfd7zXZ"),
        ("a.tar.zst", None, b"\x28\xb5\x2f\xfd"),
        ("a.tar.gz", False, b"a.txt"),
        ("a.tar", True, b"\x1f\x8b"),
        ("a.tar", "xz", b"\xfd7zXZ"),
    ],
)
def test_compression(tmp_path, name, compress, magic):
    write_all(tmp_path / name, [text("a")], compress=compress)
    assert (tmp_path / name).read_bytes().startswith(magic)
    assert [(member.name, member.read()) for member in list_members(str(tmp_path / name))] == [("a.txt", b"x")]


def test_every_destination_gets_the_same_bytes(tmp_path):
    items = [*samples(3), {"__key__": "large", "bin": bytes(5 << 20)}, text("last")]
    file = io.BytesIO()
    (tmp_path / "link.tar").symlink_to("real.tar")
    memory = f"memory://{tmp_path.name}/a.tar"
    for target in (file, tmp_path / "new/a.tar", f"file://{tmp_path}/b.tar", tmp_path / "link.tar", memory):
        write_all(target, items)
    write_all(f"pipe:cat > {tmp_path}/c.tar", items)
    found = {(tmp_path / name).read_bytes() for name in ("new/a.tar", "b.tar", "c.tar", "real.tar")}
    assert found == {file.getvalue()} == {fsspec.filesystem("memory").cat(memory)}
    assert read_tar(tmp_path / "b.tar")["large.bin"] == bytes(5 << 20)
    with tarfile.open(tmp_path / "b.tar") as tar:
        assert {member.mtime for member in tar} == {0}


def test_storage_options_reach_the_file_system(tmp_path):
    options = {"path": str(tmp_path), "target_protocol": "file"}
    with ShardWriter("dir://out/%d.tar", storage_options=options) as sink:
        sink.write(text("a"))
    assert contents(tmp_path / "out") == {"0.tar": [("a.txt", b"x")]}


def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    received = []
    reader = threading.Thread(target=lambda: received.append(fifo.read_bytes()), daemon=True)
    reader.start()
    write_all(fifo, [text("a")])
    reader.join(30)
    assert fifo.is_fifo() and received[0].startswith(b"a.txt")


def test_an_unbuffered_file_that_takes_little_gets_everything():
    class Narrow(io.RawIOBase):
        taken = b""

        def write(self, data):
            self.taken += bytes(data[:700])
            return min(700, len(data))

    for file in (narrow := Narrow(), whole := io.BytesIO()):
        write_all(file, samples(3))
    assert narrow.taken == whole.getvalue()


def test_a_failing_command_is_an_error():
    with pytest.raises(StorageError, match="status 3"):
        write_all("pipe:cat > /dev/null; exit 3", [text("a")])


def test_a_command_never_sees_the_end_of_a_failed_tar(tmp_path):
    with pytest.raises(DataError):
        write_all(f"pipe:(cat > /dev/null; touch {tmp_path}/published) | cat", [text("a"), {}])
    assert not list(tmp_path.iterdir())


def test_opener_is_called_for_real_shards_and_its_files_are_closed_before_post(tmp_path):
    files, posted = [], []

    def opener(name):
        files.append(gzip.open(name, "wb"))  # noqa: SIM115
        return files[-1]

    with ShardWriter(tmp_path / "%d.tgz", 1, opener=opener, post=lambda name: posted.append(read_tar(name))) as sink:
        assert [sink.write(text(key)) for key in "ab"] == [1, 1]
        sink.next_stream()
    assert posted == [{"a.txt": b"x"}, {"b.txt": b"x"}] and len(files) == 2


def test_a_buffer_from_an_opener_stays_readable():
    buffers = {}
    with ShardWriter("%d", opener=lambda name: buffers.setdefault(name, io.BytesIO())) as sink:
        sink.write(text("a"))
    assert buffers["0"].getvalue().startswith(b"a.txt")


def test_a_failure_keeps_the_old_file(tmp_path):
    (path := tmp_path / "a.tar").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), TarWriter(path) as sink:
        sink.write({"__key__": "a", "bin": bytes(2 << 20)})
        assert path.read_bytes() == b"old"
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def test_a_failure_keeps_only_finished_shards(tmp_path):
    posted = []
    with pytest.raises(KeyError), ShardWriter(tmp_path / "%d.tar", maxcount=2, post=posted.append) as sink:
        for key in "abc":
            sink.write(text(key))
        raise KeyError
    assert contents(tmp_path) == {"0.tar": [("a.txt", b"x"), ("b.txt", b"x")]}
    assert posted == [str(tmp_path / "0.tar")]


def test_a_swallowed_storage_fault_is_raised_again():
    sink = ShardWriter("pipe:exit 1 # %d")
    with pytest.raises(StorageError, match="stopped reading"):
        sink.write({"__key__": "a", "bin": bytes(2 << 20)})
    for step in (lambda: sink.write(text("b")), sink.close):
        with pytest.raises(StorageError, match="1 sample is lost"):
            step()


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"txt": "x"}, "must contain a __key__"),
        (text(7), "must be a str"),
        (text(""), "is empty"),
        (text("a/"), "ends in /"),
        (text("a\0b"), "NUL"),
        ({"__key__": "k", "_only": "x"}, "no field"),
        (text("k") | {"z/y": b""}, "cannot be a field"),
        (text("k") | {3: b""}, "cannot be a field"),
        (text("k") | {"xyz": 1}, "sample 'k', field 'xyz'.*no encoder"),
        (text("k") | {"z.png": np.full((2, 2), 2.0)}, r"sample 'k', field 'z.png'.*\[0, 1\]"),
    ],
)
def test_a_bad_sample_leaves_no_trace(tmp_path, sample, message):
    with ShardWriter(tmp_path / "%d.tar", maxcount=2) as sink:
        for key in "ab":
            sink.write(text(key))
            with pytest.raises(DataError, match=message):
                sink.write(sample)
    assert contents(tmp_path) == {"0.tar": [("a.txt", b"x"), ("b.txt", b"x")]} and sink.total == 2


def test_without_an_encoder_only_buffers_pass_and_are_copied(tmp_path):
    buffer = np.ones(3, "<u2")
    with TarWriter(tmp_path / "a.tar", encoder=False) as sink:
        assert sink.write({"__key__": "a", "bin.gz": memoryview(buffer)}) == 6
        buffer[:] = 0
        with pytest.raises(DataError, match="not bytes"):
            sink.write(text("b"))
    assert read_tar(tmp_path / "a.tar") == {"a.bin.gz": b"\1\0" * 3}


def test_no_empty_shard_and_no_gap(tmp_path):
    with ShardWriter(tmp_path / "none-%d.tar", post=pytest.fail):
        pass
    with pytest.warns(TarloomWarning, match="no sample"):
        write_all(tmp_path / "none.tar", [])
    with ShardWriter(tmp_path / "%d.tar") as sink:
        for key in "ab":
            sink.next_stream()
            sink.next_stream()
            sink.write(text(key))
        sink.next_stream()
        sink.shard = 7
        sink.next_stream()
        sink.write(text("c"))
    assert list(contents(tmp_path)) == ["0.tar", "1.tar", "7.tar"]


def test_keys_with_dots_stay_apart(tmp_path):
    with pytest.warns(TarloomWarning, match="v%2E1") as caught:
        write_all(tmp_path / "a.tar", [text("x.y/v.1"), text("x.y/v.2")])
    assert len(caught) == 1
    found = [(sample["__key__"], sample["txt"]) for sample in read_with_webdataset(tmp_path / "a.tar")]
    assert found == [("x.y/v%2E1", b"x"), ("x.y/v%2E2", b"x")]


@pytest.mark.parametrize(
    ("format", "first_type"),
    [
        (None, b"x"),
        ("PAX_FORMAT", b"x"),
        (tarfile.PAX_FORMAT, b"x"),
        ("GNU_FORMAT", b"L"),
        (tarfile.GNU_FORMAT, b"L"),
        ("ustar", b"0"),
        (tarfile.USTAR_FORMAT, b"0"),
    ],
)
def test_formats(tmp_path, format, first_type):
    key = "d" * 90 + "/é" + "k" * 60
    write_all(tmp_path / "a.tar", [text(key), text("b")], format=format)
    assert (tmp_path / "a.tar").read_bytes()[156:157] == first_type
    assert [sample["__key__"] for sample in read_with_webdataset(tmp_path / "a.tar")] == [key, "b"]


def test_ustar_refuses_a_name_that_it_cannot_hold():
    with pytest.raises(DataError, match="does not fit"):
        write_all(io.BytesIO(), [text("k" * 120)], format="USTAR_FORMAT")


@pytest.mark.parametrize(
    "options", [{"compress": "zip"}, {"format": "v7"}, {"format": 9}, {"mtime": -1}, {"encoder": 3}]
)
def test_bad_options_fail_at_once(tmp_path, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        ShardWriter(tmp_path / "%d.tar", **options)


def test_bad_targets_fail_at_once():
    with pytest.raises(ConfigError, match="one place for the number"):
        ShardWriter("a.tar")
    with pytest.raises(ConfigError, match="binary file"):
        TarWriter(io.StringIO())


@pytest.mark.parametrize("kind", [TarWriter, ShardWriter])
def test_closing_twice_is_fine_and_writing_afterwards_is_not(tmp_path, kind):
    with kind(tmp_path / "%d.tar") as sink:
        sink.write(text("a"))
        sink.close()
    with pytest.raises(ConfigError, match="closed"):
        sink.write(text("b"))
    assert list(contents(tmp_path).values()) == [[("a.txt", b"x")]]


def test_a_collected_writer_is_finished(tmp_path):
    posted = []
    with pytest.warns(TarloomWarning, match="never closed"):
        ShardWriter(tmp_path / "%d.tar", post=posted.append).write(text("a"))
        gc.collect()
    assert contents(tmp_path) == {"0.tar": [("a.txt", b"x")]} and posted == [str(tmp_path / "0.tar")]


UNCLOSED = """
import multiprocessing, sys, tarloom
def start(name, **options):
    global sink
    sink = tarloom.TarWriter(name, **options)
    sink.write({"__key__": "a", "txt": "x"})
"""


def test_unclosed_writers_are_finished_when_their_own_process_ends(tmp_path):
    code = """
start("parent.tar")
parent = sink
child = multiprocessing.get_context("fork").Process(target=start, args=["child.tar"])
child.start()
child.join()
parent.write({"__key__": "b", "txt": "x"})
"""
    assert run_script(UNCLOSED + code, tmp_path).stderr.count(b"was finished for it") == 2
    assert contents(tmp_path) == {"child.tar": [("a.txt", b"x")], "parent.tar": [("a.txt", b"x"), ("b.txt", b"x")]}


@pytest.mark.parametrize(
    "target", ["'a.tar'", "'dir://out/a.tar', storage_options={'path': '.', 'target_protocol': 'file'}"]
)
def test_an_unclosed_writer_publishes_nothing_after_a_crash(tmp_path, target):
    assert b"1 sample was given up" in run_script(UNCLOSED + f"start({target}); 1 / 0", tmp_path).stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_file_closed_before_its_writer_has_every_sample(tmp_path):
    result = run_script(UNCLOSED + "with open('a.tar', 'wb') as file: start(file)", tmp_path)
    assert b"could not be finished" in result.stderr
    assert read_tar(tmp_path / "a.tar") == {"a.txt": b"x"}


def test_standard_output_and_light_imports(tmp_path):
    code = "start('-'); sink.close(); assert not {'apache_beam', 'pyarrow', 'pydantic', 'PIL'} & set(sys.modules)"
    result = run_script(UNCLOSED + code, tmp_path)
    assert (result.returncode, result.stderr) == (0, b"")
    assert tarfile.open(fileobj=io.BytesIO(result.stdout)).getnames() == ["a.txt"]  # noqa: SIM115


def test_buckets_get_only_whole_shards(bucket):
    with (
        pytest.raises(DataError),
        ShardWriter(bucket.url("out") + "/%d.tar", 2, storage_options=bucket.options) as sink,
    ):
        for item in [*samples(3), {}]:
            sink.write(item)
    write_all(expected := io.BytesIO(), samples(2))
    assert bucket.files("out") == {"0.tar": expected.getvalue()}


def test_an_unclosed_writer_reaches_its_bucket_at_exit(bucket, tmp_path):
    # With a host name, the client needs a thread pool, and those shut down early.
    options = repr(bucket.options).replace("127.0.0.1", "localhost")
    result = run_script(UNCLOSED + f"start({bucket.url('out/a.tar')!r}, storage_options={options})", tmp_path)
    write_all(expected := io.BytesIO(), [text("a")])
    assert bucket.files("out") == {"a.tar": expected.getvalue()}, result.stderr.decode()


def test_neighbours_may_share_a_key_but_no_field(tmp_path):
    with TarWriter(tmp_path / "a.tar") as writer:
        writer.write({"__key__": "a", "txt": "one"})
        writer.write({"__key__": "a", "cls": 1})
        with pytest.raises(DataError, match="its own __key__"):
            writer.write({"__key__": "a", "txt": "two"})
        writer.write({"__key__": "b", "txt": "two"})
    assert read_tar(tmp_path / "a.tar") == {"a.txt": b"one", "a.cls": b"1", "b.txt": b"two"}
