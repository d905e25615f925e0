"""Times whole commands side by side, checks their outputs, and prints Markdown tables.

A full run needs about 50 GB of disk. Workloads are kept for the next run. Exits with 1 if a command fails or writes a
wrong output.
"""

import argparse
import shutil
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.commands import COMMANDS
from benchmarks.figures import TABLES, Figure, Quantity
from benchmarks.measure import CommandError
from benchmarks.runner import Runner

Results = Mapping[tuple[str, Quantity], Sequence[float]]
"""A value for each round, by command and quantity. A command that failed has no entry."""


def _parse_arguments(argv: Sequence[str] | None) -> tuple[argparse.Namespace, list[Figure]]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", help="measure only the figures whose titles hold one of these texts")
    parser.add_argument("--table", action="append", choices=TABLES, help="measure only this table's figures")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="shrink every workload, to try the benchmarks out")
    parser.add_argument("--folder", type=Path, default=Path(".bench"), help="for workloads and outputs")
    parser.add_argument("--remove-above", type=float, metavar="GB", help="at the end, remove this run's larger inputs")
    arguments = parser.parse_args(argv)
    if arguments.rounds < 1 or arguments.scale <= 0:
        parser.error("--rounds and --scale must be positive")
    figures = [figure for name in dict.fromkeys(arguments.table or TABLES) for figure in TABLES[name]]
    for text in arguments.only:
        if not any(text in figure.title for figure in figures):
            parser.error(f"no title holds {text!r}. The titles are:\n" + "\n".join(f.title for f in figures))
    if arguments.only:
        figures = [figure for figure in figures if any(text in figure.title for text in arguments.only)]
    return arguments, figures


def _reason_to_skip(figure: Figure, runner: Runner) -> str | None:
    for name in figure.commands:
        program = COMMANDS[name].program
        if program and not shutil.which(program):
            return f"`{program}` is not on the PATH. `make bench` installs it where there is cargo"
        if not runner.has_room_for(name):
            return f"the disk has no room for the input and output of {name}"
    return None


def _run_rounds(figures: Sequence[Figure], runner: Runner, rounds: int) -> tuple[Results, bool]:
    """Run each command once a round. Return the results, and whether all commands succeeded."""
    wanted = {(name, figure.quantity) for figure in figures for name in figure.commands}
    order = list(COMMANDS)
    results: dict[tuple[str, Quantity], list[float]] = {
        key: [] for key in sorted(wanted, key=lambda key: (order.index(key[0]), key[1]))
    }
    for _ in range(rounds):
        for name, quantity in list(results):
            try:
                value = runner.run(name, quantity)
            except CommandError as error:
                print(f"{name}: {error}", file=sys.stderr, flush=True)
                del results[name, quantity]
            else:
                print(f"{name}: {value:.2f} {quantity}", file=sys.stderr, flush=True)
                results[name, quantity].append(value)
    return results, len(results) == len(wanted)


def _median_and_range(values: Sequence[float]) -> str:
    digits = 0 if max(values) >= 100 else 2
    return "{} ({} to {})".format(*(f"{pick(values):,.{digits}f}" for pick in (statistics.median, min, max)))


def figure_row(figure: Figure, results: Results) -> str:
    """Return the figure's row of the Markdown table."""
    keys = [(name, figure.quantity) for name in figure.commands]
    if not all(key in results for key in keys):
        return f"| {figure.title} | a command failed | | **no** |"
    values = [figure.formula(*one_round) for one_round in zip(*(results[key] for key in keys), strict=True)]
    median, target, is_met = statistics.median(values), "", ""
    if figure.at_least is not None:
        target, is_met = f"at least {figure.at_least:,}", "yes" if median >= figure.at_least else "**no**"
    elif figure.at_most is not None:
        target, is_met = f"at most {figure.at_most:,}", "yes" if median <= figure.at_most else "**no**"
    return f"| {figure.title} | {_median_and_range(values)} | {target} | {is_met} |"


def _print_tables(figures: Sequence[Figure], results: Results) -> None:
    print("| Figure | Median (range) | Target | Met |\n|---|--:|---|---|")
    for figure in figures:
        print(figure_row(figure, results))
    print("\n| Command | Seconds | Peak MB, all processes |\n|---|--:|--:|")
    for name in dict.fromkeys(name for name, _ in results):
        columns = (results.get((name, "seconds")), results.get((name, "MB")))
        print(f"| {name} | {' | '.join(_median_and_range(values) if values else '' for values in columns)} |")


def main(argv: Sequence[str] | None = None) -> int:
    arguments, chosen = _parse_arguments(argv)
    runner = Runner(arguments.folder.absolute(), arguments.scale)
    skipped = {figure: reason for figure in chosen if (reason := _reason_to_skip(figure, runner))}
    figures = [figure for figure in chosen if figure not in skipped]
    results, has_succeeded = _run_rounds(figures, runner, arguments.rounds)
    _print_tables(figures, results)
    for figure, reason in skipped.items():
        print(f'\nSkipped "{figure.title}": {reason}.')
    if arguments.remove_above is not None:
        runner.remove_workloads_above(arguments.remove_above * 1e9)
    return 0 if has_succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
