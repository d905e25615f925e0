"""Kills jobs at random moments and fails their requests at random. CHAOS_ROUNDS sets the number of rounds.

A round's seed fixes its stores, its settings and the request after which each kill comes. How far the job gets in
the few milliseconds after that request is left to chance.
"""

import os
import random
import signal
import threading

import pytest

from tests.servers.jobs import Command, assert_finished, files_in, job, reference, shards_of
from tests.servers.proxy import CORRUPT, CUT, DROP, IGNORE_RANGE, LOSE_ANSWER

ROUNDS = int(os.environ.get("CHAOS_ROUNDS", "2"))
FAULTS = [408, 429, 500, 502, 503, CUT, DROP, LOSE_ANSWER]
FAULT_RATE = 0.08
KILLS = 3


class Chaos:
    """Sees every request of a run, on all stores."""

    def __init__(self, rng, command, kill_after):
        self.requests = self.faults = 0
        self._kill_after = kill_after
        number = rng.choice([signal.SIGKILL] * 4 + [signal.SIGINT])
        self.killer = threading.Timer(rng.choice([0, 0.005, 0.03]) * rng.random(), command.kill, [number])
        self._rng = random.Random(rng.random())
        self._lock = threading.Lock()

    def __call__(self, request):
        with self._lock:
            self.requests += 1
            if self.requests == self._kill_after:
                self.killer.start()
            if self._rng.random() >= FAULT_RATE:
                return None
            self.faults += 1
            # A flipped bit in a short body would hit the request's own fields, which TLS protects.
            special = [IGNORE_RANGE] * bool(request.range) + [CORRUPT] * (request.uploaded > 2000)
            return self._rng.choice(FAULTS + 2 * special)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_the_same_command_finishes_with_the_same_bytes(seed, request, tmp_path, record_property):
    rng = random.Random(seed)
    source = request.getfixturevalue(rng.choice(["web", "gcs", "s3"]))
    target = rng.choice([None, None, "gcs", "s3"])
    target = target and request.getfixturevalue(target)
    settings = rng.choice([{}, {"shuffle": 3}])
    config = job(source, target.url("out") if target else tmp_path / "out", target and target.options, **settings)
    workers = "2" if rng.random() < 0.1 else "1"
    tally = {"kills": 0, "kills_with_shards": 0, "faults": 0}

    def written():
        return target.files("out") if target else files_in(tmp_path / "out")

    for attempt in range(KILLS + 1):
        command = Command(tmp_path, config, "--workers", workers)
        chaos = Chaos(rng, command, rng.randint(1, 50 if target else 16) if attempt < KILLS else None)
        for proxy in {source.proxy, (target or source).proxy}:
            proxy.reset()
            proxy.inject(chaos)
        status = command.run()
        chaos.killer.cancel()
        assert status in ((0, 130, -signal.SIGKILL, -signal.SIGINT) if attempt < KILLS else (0,)), command.output
        files = written()
        assert shards_of(files).items() <= reference(**settings).items(), "a shard with a final name is not whole"
        if "manifest.json" in files:
            assert shards_of(files) == shards_of(reference(**settings))
        tally["kills"] += status != 0
        tally["kills_with_shards"] += status != 0 and bool(shards_of(files))
        tally["faults"] += chaos.faults
    assert_finished(written(), **settings)
    for name, count in tally.items():
        record_property(name, count)
