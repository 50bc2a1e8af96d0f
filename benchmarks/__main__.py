"""Runs the benchmarks that need no GPU, each module in a process of its own. Exits 1 if a target is missed."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks import page, report
from benchmarks.harness import Row

HERE = Path(__file__).resolve().parent
MODULES = (
    "sass",
    "cpu",
    "arrays",
    "functions",
    "gradients",
    "monte_carlo",
    "cpu_tiles",
    "sanitize",
    "scratch",
    "launch",
    "foreign",
    "pure_calls",
    "startup",
    "cold",
    "tile_code",
    "tile_loops",
    "expansion",
)
ENVIRONMENT = dict(os.environ)  # importing one module may set variables, such as Numba's, that would spoil another


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help='run only those whose "module.function" holds one of these')
    parser.add_argument("--list", action="store_true", help="name the benchmarks and run none")
    parser.add_argument("--output", type=Path, metavar="FOLDER", help="also save the table, the samples and a chart")
    parser.add_argument(
        "--docs", action="store_true", help="also write the tables and the chart of docs/performance.md"
    )
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return _work(options.words, options.worker)

    chosen: dict[str, list[str]] = {}
    for module in MODULES:
        for function in importlib.import_module(f"benchmarks.{module}").BENCHMARKS:
            name = f"{module}.{function.__name__}"
            if not options.words or any(word in name for word in options.words):
                chosen.setdefault(module, []).append(name)
    if not chosen:
        parser.error("no benchmark matches; --list names them")
    if options.list:
        print("\n".join(name for names in chosen.values() for name in names))
        return 0

    results: dict[str, list[Row]] = {}
    failed = [module for module, names in chosen.items() if not _run(names, results)]
    rows = [row for each in results.values() for row in each]
    report.publish(report.machine(), rows, options.output)
    if options.docs:
        page.update(HERE.parent / "docs", report.machine(), results)
    if failed:
        print(f"did not finish: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed) or not all(row.passed for row in rows))


def _run(names: list[str], results: dict[str, list[Row]]) -> bool:
    """Adds the rows that one module's process gives, even if it then fails."""
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as file:
        command = [sys.executable, "-m", "benchmarks", "--worker", file.name, *names]
        status = subprocess.run(command, cwd=HERE.parent, env=ENVIRONMENT, stdout=sys.stderr, check=False).returncode
        for name, row in map(json.loads, file):
            results.setdefault(name, []).append(Row(**row))
    return status == 0


def _work(names: list[str], results: Path) -> int:
    with results.open("w", encoding="utf-8") as file:
        for name in names:
            start = time.monotonic()
            module, _, function = name.partition(".")
            for row in getattr(importlib.import_module(f"benchmarks.{module}"), function)():
                print(json.dumps([name, asdict(row)]), file=file, flush=True)
            print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
