"""Runs the benchmarks' commands under equal conditions, and checks what they write."""

import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks import outputs, workloads
from benchmarks.commands import COMMANDS, IN, OUT, TABLE
from benchmarks.figures import Quantity
from benchmarks.measure import CommandError, measured

# A virtual machine may hand freed pages back to its host within seconds, and writing to those is slower. Without a
# pause, the command that starts to write soonest after a deletion would have an advantage.
_PAUSE_SECONDS = 6
_MIN_BYTES_FOR_PAUSE = 50 * 10**6


def _size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _load_into_page_cache(paths: list[Path]) -> None:
    buffer = bytearray(1 << 20)
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


class Runner:
    """Keeps workloads and one output in `folder`. `scale` multiplies the size of every workload."""

    def __init__(self, folder: Path, scale: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._scale, self._output = folder, scale, folder / "output"
        self._checked: dict[str, object] = {}
        self._used_workloads: set[Path] = set()
        self._pause_ends = 0.0
        self._delete_output()

    def has_room_for(self, name: str) -> bool:
        command = COMMANDS[name]
        written = _size_of(workloads.folder_for(self._folder, command.workload, command.scale * self._scale))
        return shutil.disk_usage(self._folder).free + written >= command.disk_bytes * self._scale

    def run(self, name: str, quantity: Quantity) -> float:
        """Run a command once, and return its seconds or its peak memory. Raise `CommandError` if it goes wrong."""
        command = COMMANDS[name]
        scale = command.scale * self._scale
        workload = workloads.ensure(
            command.workload, workloads.folder_for(self._folder, command.workload, scale), scale
        )
        self._used_workloads.add(workload)
        table = workloads.ensure_table(command.table, self._folder, scale) if command.table else None

        def filled(argv: Sequence[str]) -> list[str]:
            return [
                w.replace(IN, str(workload)).replace(OUT, str(self._output)).replace(TABLE, str(table)) for w in argv
            ]

        try:
            for argv in command.setup:
                measured(filled(argv), sample_memory=False)
            if quantity == "seconds":
                os.sync()
                _load_into_page_cache([*filter(Path.is_file, workload.glob("data/**/*")), *([table] if table else [])])
                time.sleep(max(0.0, self._pause_ends - time.monotonic()))
            result = measured(filled(command.argv), sample_memory=quantity == "MB")
            self._check(name, outputs.Paths(workload, self._output, table))
        finally:
            self._delete_output()
        return result.seconds if quantity == "seconds" else result.all_processes / 1e6

    def remove_workloads_above(self, size: float) -> None:
        """Remove the workloads that were used and have more bytes than this. Links to other folders stay."""
        for workload in self._used_workloads:
            if not workload.is_symlink() and _size_of(workload) > size:
                (workload / "truth.json").unlink()  # First, so that what an interrupt leaves is written anew.
                shutil.rmtree(workload)

    def _check(self, name: str, paths: outputs.Paths) -> None:
        """Check the output in full, unless it has the sizes and checksums of one that has passed."""
        check, fingerprint = COMMANDS[name].check, outputs.fingerprint(paths.output)
        if check is None or self._checked.get(name) == fingerprint:
            return
        found, expected = check(paths)
        if found != expected:
            raise CommandError(f"the output is wrong: expected {expected}, found {found}")
        self._checked[name] = fingerprint

    def _delete_output(self) -> None:
        if self._output.exists():
            size = _size_of(self._output)
            shutil.rmtree(self._output)
            if size >= _MIN_BYTES_FOR_PAUSE:
                self._pause_ends = time.monotonic() + _PAUSE_SECONDS
