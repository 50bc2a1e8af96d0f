"""What every benchmark shares: results are checked first, contenders take turns, and figures are ratios.

A benchmark module lists its functions in `BENCHMARKS`. Each takes no arguments and yields `Row`s.
"""

from __future__ import annotations

import importlib.util
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

OURS = "kernelmacro"


class Ratio(NamedTuple):
    """The median of the rounds' ratios, and their quartiles."""

    median: float
    low: float
    high: float


@dataclass(frozen=True)
class Row:
    """One cost (lower is better), measured for each contender once in each round. The first contender is ours.

    `targets` gives, for some of the others, the highest ratio of our cost to theirs that passes.
    """

    title: str
    unit: str  # "s" is shown as ms, µs or ns
    samples: Mapping[str, list[float]]
    targets: Mapping[str, float] = field(default_factory=dict)
    in_chart: bool = True  # False for the details behind a summary

    @property
    def peers(self) -> list[str]:
        return list(self.samples)[1:]

    @property
    def passed(self) -> bool:
        return all(self.ratio(peer).median <= self.targets[peer] for peer in self.peers if peer in self.targets)

    def ratio(self, peer: str) -> Ratio:
        """Our cost over the peer's, round by round, so that a slow spell of the machine hits both alike."""
        ours = next(iter(self.samples.values()))
        ratios = [mine / theirs for mine, theirs in zip(ours, self.samples[peer], strict=False)]
        low, median, high = statistics.quantiles(ratios, method="inclusive") if ratios[1:] else ratios * 3
        return Ratio(median, low, high)


Benchmark: TypeAlias = Callable[[], Iterator[Row]]


def alternate(
    title: str,
    unit: str,
    measures: Mapping[str, Callable[[], float]],
    *,
    targets: Mapping[str, float] | None = None,
    rounds: int = 15,
    seconds: float = 10.0,
) -> Row:
    """Takes each contender's own measure in turn, with the order rotating, until `rounds` or `seconds` are up."""
    names = list(measures)
    samples: dict[str, list[float]] = {name: [] for name in names}
    deadline = time.monotonic() + seconds
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(measures[name]())
        if time.monotonic() > deadline:
            break
    return Row(title, unit, samples, targets or {})


def race(
    title: str,
    contenders: Mapping[str, Callable[[], Any]],
    check: Callable[[str, Any], object],
    *,
    targets: Mapping[str, float] | None = None,
    calls: int = 1,
    rounds: int = 15,
    seconds: float = 10.0,
) -> Row:
    """Times one call of each contender, as the mean of `calls` in a row.

    First each runs once, which warms it up, and `check(name, what it returned)` must raise if it was wrong.
    """
    for name, contender in contenders.items():
        check(name, contender())
    measures = {name: timer(contender, calls) for name, contender in contenders.items()}
    return alternate(title, "s", measures, targets=targets, rounds=rounds, seconds=seconds)


def timer(function: Callable[[], object], calls: int = 1) -> Callable[[], float]:
    """A measure for `alternate`: the seconds that a call takes."""

    def measure() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            function()
        return (time.perf_counter() - start) / calls

    return measure


def settled(launch: Callable[[], object]) -> float:
    """The seconds that a launch on several cores takes, once other contenders' workers have stopped spinning."""
    time.sleep(0.02)
    launch()
    return timer(launch, calls=3)()


def installed(module: str) -> bool:
    """Whether a peer can be imported. A missing one is named on stderr, and the caller leaves it out."""
    found = importlib.util.find_spec(module) is not None
    if not found:
        skip(f"{module} is not installed")
    return found


def skip(reason: str) -> None:
    """Says why something is not measured."""
    print(f"skipped: {reason}", file=sys.stderr)


def run_python(*arguments: str | Path, cwd: Path | None = None, python: str = sys.executable, **variables: str) -> str:
    """Runs a new interpreter, with bytecode caching on and more environment variables, and returns what it printed."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | variables
    done = subprocess.run([python, *arguments], cwd=cwd, env=environment, text=True, capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, arguments))} failed:\n{done.stderr}")
    return done.stdout
