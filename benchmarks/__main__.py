"""Measure, and print the table of docs/performance.md. Exits 1 if a figure misses its goal."""

import argparse
import functools
import importlib
import os
import pkgutil
import sys
import tempfile
from pathlib import Path

import benchmarks
from benchmarks.figures import Figure
from benchmarks.source import three_ways


def amount(value: float, unit: str) -> str:
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def row(figure: Figure) -> str:
    goals = []
    if figure.at_most is not None:
        goals.append(f"at most {amount(figure.at_most, figure.unit)}")
    if figure.at_least is not None:
        goals.append(f"at least {amount(figure.at_least, figure.unit)}")
    measured = amount(round(figure.value, 2), figure.unit)
    if not figure.met:
        measured += " (missed)"
    return f"| {figure.name} | {measured} | {', '.join(goals)} | {figure.baseline} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--source", type=Path)
    parser.add_argument("--define", action="append", default=[])
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    topics = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
    if options.only not in ("", *topics):
        parser.error(f"--only takes one of {', '.join(topics)}")
    chosen = []
    for topic in topics:
        if options.only not in ("", topic):
            continue
        module = importlib.import_module(f"benchmarks.{topic}")
        if options.only or not getattr(module, "ONLY_WHEN_NAMED", False):
            chosen += getattr(module, "BENCHMARKS", ())
    if options.source:
        chosen.append(functools.partial(three_ways, source=options.source.absolute(), defines=options.define))

    print("| Figure | Measured | Goal | Baseline |\n|---|---|---|---|")
    figures = []
    for benchmark in chosen:
        with tempfile.TemporaryDirectory(prefix="edgebuild-bench-") as scratch:
            os.environ["EDGEBUILD_CACHE"] = str(Path(scratch, "cache"))
            for figure in benchmark(Path(scratch)):
                print(row(figure), flush=True)
                figures.append(figure)
    return 0 if all(figure.met for figure in figures) else 1


if __name__ == "__main__":
    sys.exit(main())
