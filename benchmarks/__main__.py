"""Times whole commands side by side, checks each output, and prints Markdown tables. It needs about 30 GB of disk."""

import argparse
import os
import shutil
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.cases import COMMANDS, FIGURES, IN, OUT, Figure, Round
from benchmarks.measure import Measurement, measured
from benchmarks.workloads import ensure


def _read_through(folder: Path) -> None:
    """So that every command finds its input in the page cache."""
    for path in folder.glob("data/*"):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def _run(name: str, folder: Path, scale: float) -> Measurement:
    command, output = COMMANDS[name], folder / "output"
    size = command.scale * scale
    workload = ensure(command.workload, folder / (command.workload + (f"-x{size:g}" if size != 1 else "")), size)
    _read_through(workload)
    os.sync()
    shutil.rmtree(output, ignore_errors=True)
    result = measured([word.replace(IN, str(workload)).replace(OUT, str(output)) for word in command.words])
    if command.check:
        found, wanted = command.check(workload, output)
        if found != wanted:
            sys.exit(f"{name}: the output is wrong: {found} is not {wanted}")
    shutil.rmtree(output, ignore_errors=True)
    print(f"{name}: {result.seconds:.2f} s, {result.all_processes / 1e6:.0f} MB", file=sys.stderr, flush=True)
    return result


def _spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def _figure_row(figure: Figure, rounds: list[Round]) -> str:
    values = [figure.formula(*(round[name] for name in figure.commands)) for round in rounds]
    median, target, verdict = statistics.median(values), "", ""
    if figure.at_least:
        target, verdict = f"at least {figure.at_least}", "yes" if median >= figure.at_least else "**no**"
    elif figure.at_most:
        target, verdict = f"at most {figure.at_most}", "yes" if median <= figure.at_most else "**no**"
    return f"| {figure.title} | {_spread(values)} | {target} | {verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the figures whose titles hold one of these texts")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="shrink every workload, to try the benchmarks out")
    parser.add_argument("--folder", type=Path, default=Path(".bench"), help="for workloads and outputs")
    arguments = parser.parse_args()
    figures = [figure for figure in FIGURES if any(text in figure.title for text in arguments.only or [""])]
    names = [name for name in COMMANDS if any(name in figure.commands for figure in figures)]
    folder = arguments.folder.absolute()
    rounds: list[Round] = [
        {name: _run(name, folder, arguments.scale) for name in names} for _ in range(arguments.rounds)
    ]

    print("| Figure | Median (range) | Target | Met |\n|---|--:|---|---|")
    print(*(_figure_row(figure, rounds) for figure in figures), sep="\n")
    print("\n| Command | Seconds | Peak MB, all processes |\n|---|--:|--:|")
    for name in names:
        peak = max(round[name].all_processes for round in rounds)
        print(f"| {name} | {_spread([round[name].seconds for round in rounds])} | {peak / 1e6:,.0f} |")


if __name__ == "__main__":
    main()
