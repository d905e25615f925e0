"""A crash costs only unfinished shards."""

import os
import signal
import threading

import psutil
import pytest

from tarloom.errors import StorageError, TarloomError
from tarloom.pipeline import run
from tarloom.runtime.stats import MAX_PREVIEWS
from tarloom.storage import upload
from tarloom.storage.leftovers import temporary_name
from tests.servers.jobs import (
    PLAIN,
    RELAYED,
    SHARDS,
    Command,
    assert_finished,
    chunks,
    files_in,
    job,
    local_job,
    reference,
    shards_of,
)
from tests.servers.proxy import STALL
from tests.servers.stores import IMPATIENT

pytestmark = pytest.mark.slow


def stamps(output):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in output.glob("train-*.tar")}


def after_shards(web, output, action, count=3):
    """From the moment that so many shards exist, every read of the input meets `action`."""
    web.proxy.inject(lambda _: action() if len(stamps(output)) >= count else None, PLAIN)


def killed_halfway(web, folder, config, number=signal.SIGKILL, flags=()):
    command = Command(folder, config, *flags)
    after_shards(web, folder / "out", lambda: command.kill(number) or STALL)
    status = command.run()
    web.proxy.reset()
    return status, command.output


def assert_reads_only_for_shards(web, count):
    """No chunk is scanned or unpacked again."""
    *for_shards, for_previews = [request for request in web.proxy.log if request.range != "bytes=0-0"]
    assert [request.target for request in for_shards] == [f"/in/{PLAIN}"] * count
    last_byte = chunks()[PLAIN].index(b"sample %03d" % MAX_PREVIEWS) - 1024 + len("sample 000") - 1
    assert (for_previews.target, for_previews.range) == (f"/in/{PLAIN}", f"bytes=0-{last_byte}")


def assert_resumes(web, config, output):
    kept = stamps(output)
    assert 0 < len(kept) < SHARDS
    assert not (output / "manifest.json").exists()
    assert shards_of(files_in(output)).items() <= reference().items()
    web.proxy.reset()
    run(config)
    assert_finished(files_in(output))
    assert kept.items() <= stamps(output).items()
    assert_reads_only_for_shards(web, SHARDS - len(kept))


def test_kill(web, tmp_path):
    config = job(web, tmp_path / "out")
    assert killed_halfway(web, tmp_path, config, flags=["--workers", "1"])[0] == -signal.SIGKILL
    assert_resumes(web, config, tmp_path / "out")


def test_a_kill_in_the_scan_costs_only_the_unfinished_chunk(web, tmp_path):
    config = job(web, tmp_path / "out")
    command, scans = Command(tmp_path, config, "--workers", "1"), tmp_path / "out/.tarloom/staging/scans"
    web.proxy.inject(lambda _: command.kill() or STALL if len(list(scans.glob("*.scan"))) == 2 else None)
    assert command.run() == -signal.SIGKILL
    assert web.proxy.log[-1].matches("a.tar.gz")  # The smallest chunk is scanned last.
    web.proxy.reset()
    run(config)
    assert_finished(files_in(tmp_path / "out"))
    assert {request.range for request in web.proxy.seen("b.tar.gz")} == {"bytes=0-0"}
    assert len([request for request in web.proxy.seen(PLAIN) if request.range != "bytes=0-0"]) == SHARDS + 1


def test_half_written_files_go_before_the_next_run_needs_their_space(web, tmp_path):
    config, output = job(web, tmp_path / "out"), tmp_path / "out"
    killed_halfway(web, tmp_path, config, flags=["--workers", "1"])
    (stale,) = output.rglob("*.part")
    in_use = stale.with_name(f".{temporary_name()}.part")
    in_use.touch()
    web.proxy.inject(lambda request: None if request.range == "bytes=0-0" else 403)
    with pytest.raises(StorageError, match="access denied"):
        run(config)
    assert list(output.rglob("*.part")) == [in_use]


def test_ctrl_c(web, tmp_path):
    config = job(web, tmp_path / "out")
    status, output = killed_halfway(web, tmp_path, config, signal.SIGINT, flags=["--workers", "1"])
    assert status in (130, -signal.SIGINT)
    assert "Traceback" not in output
    assert_resumes(web, config, tmp_path / "out")


def test_an_outage_of_the_input(web, tmp_path):
    config = job(web, tmp_path / "out")
    config["input"]["storage_options"] = IMPATIENT
    after_shards(web, tmp_path / "out", lambda: 503)
    with pytest.raises(StorageError, match="HTTP 503; gave up"):
        run(config)
    assert_resumes(web, config, tmp_path / "out")


def test_an_outage_of_the_output(web, bucket):
    config = job(web, bucket.url("out"), bucket.options | IMPATIENT)
    bucket.proxy.inject(lambda _: 503 if len(shards_of(dict.fromkeys(n[4:] for n in bucket.names()))) >= 3 else None)
    with pytest.raises(StorageError, match="HTTP 503; gave up"):
        run(config)
    bucket.proxy.reset()
    web.proxy.reset()
    run(config)
    assert_finished(bucket.files("out"))
    assert_reads_only_for_shards(web, SHARDS - 2)  # The third shard has no receipt.


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk(web, tmp_path, monkeypatch):
    config, write = job(web, tmp_path / "out"), upload._RenamedFile._write

    def write_until_full(self, data):
        if len(stamps(tmp_path / "out")) >= 3 and self.url.endswith(".tar"):
            with open("/dev/full", "wb") as full:
                os.dup2(full.fileno(), self._file.fileno())
        write(self, data)

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="the disk is full"):
        patch.setattr(upload._RenamedFile, "_write", write_until_full)
        run(config)
    assert_resumes(web, config, tmp_path / "out")


def test_a_kept_shard_that_no_longer_matches_its_receipt_is_written_again(web, tmp_path):
    config = job(web, tmp_path / "out")
    killed_halfway(web, tmp_path, config)
    short, gone, *_ = (tmp_path / "out").glob("train-*.tar")
    os.truncate(short, 512)
    gone.unlink()
    run(config)
    assert_finished(files_in(tmp_path / "out"))


@pytest.mark.parametrize("what", ["config", "input"])
def test_a_changed_job_is_never_mixed_with_old_shards(web, tmp_path, what):
    config, output = job(web, tmp_path / "out"), tmp_path / "out"
    killed_halfway(web, tmp_path, config)
    old, settings = stamps(output), {"shuffle": 1, "num_shards": 2} if what == "config" else {}
    config["output"] |= settings
    if what == "input":
        web.put(f"in/{PLAIN}", chunks()[PLAIN])
    with pytest.raises(TarloomError, match="--overwrite"):
        run(config)
    assert stamps(output) == old
    web.proxy.reset()
    assert Command(tmp_path, config, "--overwrite").run() == 0
    assert_finished(files_in(output), **settings)
    if what == "config":
        assert not old.items() & stamps(output).items()
    else:  # A file stays if it comes out in the same bytes, but each shard was made anew from the input.
        assert len([request for request in web.proxy.seen(PLAIN) if request.range != "bytes=0-0"]) > SHARDS


def test_overwrite_keeps_the_old_dataset_until_its_commit(web, tmp_path):
    output = tmp_path / "out"
    run(job(web, output, num_shards=9))
    (output / "notes.txt").write_text("mine")

    def dataset():
        return {name: data for name, data in files_in(output).items() if not name.startswith(".tarloom/")}

    old, config = dataset(), job(web, output)
    web.proxy.inject(403, PLAIN, after=2)
    assert Command(tmp_path, config, "--overwrite").run() == 1
    assert dataset() == old

    web.proxy.reset()
    web.proxy.inject(lambda _: 403 if list(output.glob(".tarloom/receipts/*/*")) else None, PLAIN)
    assert Command(tmp_path, config, "--overwrite", "--workers", "1").run() == 1
    assert list(output.glob(".tarloom/incoming/*"))
    assert dataset() == old

    web.proxy.reset()
    assert Command(tmp_path, config, "--overwrite").run() == 0
    (output / "notes.txt").unlink()
    assert_finished(files_in(output))


@pytest.mark.parametrize("flags", [(), ("--overwrite",)], ids=str)
@pytest.mark.parametrize("shards_before", [0, 2])
def test_two_jobs_at_one_folder_cannot_both_succeed(web, tmp_path, flags, shards_before):
    """The second job runs from start to end while the first waits for a read, in its scan or its write stage."""
    output = tmp_path / "out"
    first = Command(tmp_path, job(web, output), "--workers", "1", *flags)
    second = Command(tmp_path, local_job(tmp_path, shuffle=1), *flags)
    statuses = {}

    def interleave(request):
        if request.range != "bytes=0-0" and len(stamps(output)) >= shards_before and not statuses:
            statuses["second"] = None
            statuses["second"] = second.run()

    web.proxy.inject(interleave, PLAIN)
    statuses["first"] = first.run()
    assert sorted(status == 0 for status in statuses.values()) == [False, True], first.output + second.output
    winner, settings = (first, {}) if statuses["first"] == 0 else (second, {"shuffle": 1})
    shards = stamps(output)
    run(winner.config)  # This clears what the loser staged after the commit.
    assert stamps(output) == shards
    assert_finished(files_in(output), **settings)


def test_overwrite_spares_a_dataset_that_was_finished_after_its_start(web, tmp_path):
    output, early = tmp_path / "out", local_job(tmp_path, shuffle=1)
    assert Command(tmp_path, early, fatal_change=10).run() == -signal.SIGKILL
    assert (output / ".tarloom/lock").exists()
    finishing = Command(tmp_path, early)
    web.proxy.inject(lambda _: finishing.run() or None, r"\.gz", after=2, times=1)
    with pytest.raises(TarloomError, match="since this one began"):
        run(job(web, output), overwrite=True)
    assert shards_of(files_in(output)) == shards_of(reference(shuffle=1))
    assert (output / "manifest.json").exists()


def test_the_same_job_twice_at_once(web, tmp_path):
    config = job(web, tmp_path / "out")
    statuses = [command.wait() for command in [Command(tmp_path, config).start() for _ in range(2)]]
    assert 0 in statuses
    assert shards_of(files_in(tmp_path / "out")) == shards_of(reference())


def test_bundles_that_run_twice_change_nothing(web, tmp_path):
    command = Command(tmp_path, job(web, tmp_path / "out", **RELAYED), "--direct_runner_bundle_repeat=1")
    assert command.run() == 0, command.output
    assert_finished(files_in(tmp_path / "out"), **RELAYED)


def test_fsync_makes_shards_durable_before_the_manifest(tmp_path, monkeypatch):
    output, fsync, synced = tmp_path / "out", os.fsync, set()

    def note(descriptor):
        fsync(descriptor)
        if not (output / "manifest.json").exists():
            synced.add(os.fstat(descriptor).st_ino)

    config = local_job(tmp_path, pattern="deep/er/{index}.tar")
    run(config)  # As if it had been stopped just before its commit, and without fsync.
    for name in ("manifest.json", "deep/er/0.tar"):
        (output / name).unlink()
    config["output"]["fsync"] = True
    monkeypatch.setattr(os, "fsync", note)
    run(config)
    paths = [tmp_path, output, *(path for path in output.rglob("*") if ".tarloom" not in path.parts)]
    assert [path for path in paths if path.stat().st_ino not in synced] == []


def stalled_with_workers(web, tmp_path):
    config = job(web, tmp_path / "out")
    command, reading = Command(tmp_path, config, "--workers", "2"), threading.Event()
    web.proxy.inject(lambda request: None if request.range == "bytes=0-0" else reading.set() or STALL)
    command.start()
    assert reading.wait(120), command.output
    workers = psutil.Process(command.pid).children(recursive=True)
    assert len(workers) >= 2
    assert {os.getpgid(worker.pid) for worker in workers} == {command.pid}
    return config, command, workers


def test_the_runners_ports_are_on_loopback(web, tmp_path):
    _, command, _ = stalled_with_workers(web, tmp_path)
    connections = psutil.Process(command.pid).net_connections()
    command.kill()
    command.wait()
    addresses = {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN}
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_no_worker_outlives_its_job(web, tmp_path, number):
    _, command, _ = stalled_with_workers(web, tmp_path)
    (os.killpg if number == signal.SIGINT else os.kill)(command.pid, number)  # A terminal signals the whole group.
    assert command.wait(30) != 0
    command.wait_for_workers()
    assert "Traceback" not in command.output


def test_a_killed_worker_ends_the_job_with_an_error(web, tmp_path):
    config, command, workers = stalled_with_workers(web, tmp_path)
    workers[-1].kill()
    assert command.wait(30) == 1
    assert "worker" in command.output
    assert "Traceback" not in command.output
    command.wait_for_workers()
    web.proxy.reset()
    run(config)
    assert_finished(files_in(tmp_path / "out"))
