"""The twins and the examples, and mutants of them that each lack one barrier, one atomic or one initialisation."""

import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse

import kernelmacro as km

ROOT = Path(__file__).parents[4]
sys.path.append(str(ROOT))
from benchmarks.workloads import FOLDERS, WORKLOADS  # noqa: E402

PLAIN_ADD = "\n#[device]\ndef plain_add(a, index, v):\n    old = a[index]\n    a[index] = old + v\n"
# Large enough for several blocks, and for several turns of each loop over tiles.
SIDES = {"nbody": 150, "matmul": 40, "transpose": 40}


class Program(NamedTuple):
    name: str
    text: str
    run: Callable  # takes the module

    def finding(self):
        with warnings.catch_warnings(), km.backend("sanitize"):
            warnings.simplefilter("ignore", km.LintWarning)
            try:
                self.run(km.load_source(self.text, "program"))
            except km.RaceError as error:
                return str(error)
            except km.CompileError as error:
                if "threads race" not in error.diagnostics[0].message:
                    raise
                return f"data race that the compiler proved: {error}"
        return None


def _run_twin(name, module):
    work = WORKLOADS[name](SIDES.get(name, 32))
    getattr(module, name)(*work.arguments)
    work.check(name, work.result)


def twins():
    for folder in FOLDERS:
        head, *items = re.split(r"\n\n(?=#\[)", (folder / "twins.kpy").read_text(encoding="utf-8"))
        head += "".join(item for item in items if item.startswith("#[device"))
        for item in items:
            if item.startswith("#[kernel"):
                name = re.search(r"def (\w+)", item)[1]
                yield Program(f"twin {name}", head + item, partial(_run_twin, name))


def _floats(*shape, dtype="f4"):
    return np.random.default_rng(0).random(shape).astype(dtype)


def _halves(*shapes):
    return [_floats(*shape, dtype=km.bf16) for shape in shapes]


EXAMPLES = {
    "attention": lambda m: m.attention(*_halves((1, 2, 130, 8), (1, 1, 130, 8), (1, 1, 130, 8), (1, 2, 130, 8))),
    "conjugate_gradients": lambda m: m.solve(np.pad(_floats(3, 4, dtype="f8"), 1)),
    "cross_entropy": lambda m: m.loss_of_states(*_halves((70, 8), (9, 8)), np.ones(70, "i4"), _floats(70)),
    "half_precision": lambda m: m.norm_softmax(*(_floats(*s, 150, dtype="f2") for s in [(2,), (), (), (2,)])),
    "heat": lambda m: m.diffuse(_floats(9, 37), 2),
    "histogram": lambda m: m.histogram(_floats(600), 0, 1, np.zeros(8, "u4")),
    "linear": lambda m: m.linear(*_halves((130, 8), (9, 8)), _floats(9), *_halves((130, 9))),
    "mandelbrot": lambda m: m.draw(np.zeros((12, 16, 3), "u1"), -0.5, 0.25),
    "matmul": lambda m: m.matmul(_floats(17, 19), _floats(19, 5), _floats(17, 5)),
    "molecular_dynamics": lambda m: m.System(x := m.crystal(5)[0], 0 * x, m.crystal(5)[1]).run(1, 0.01),
    "monte_carlo": lambda m: m.prices(m.Option(dates=3), 40),
    "nbody": lambda m: m.simulate(*m.cloud(70), 2, 0.5),
    "pendulum": lambda m: m.swing(0.8, 0.3, _floats(3), _floats(3, 2)),
    "quantised": lambda m: m.matmul_4_bit(*_halves((70, 64)), *m.pack(_floats(64, 9)), *_halves((70, 9))),
    "ray_tracer": lambda m: m.render(m.scene(), (0.1, 1.7, -5.2), np.zeros((12, 18, 3), "u1")),
    "reduce_and_scan": lambda m: m.scan(m.add, np.arange(300)),
    "saxpy": lambda m: m.saxpy(2.0, _floats(300), _floats(300)),
    "sparse": lambda m: m.times(scipy.sparse.csr_array(_floats(6, 90)), _floats(90)),
}


def examples():
    for path in sorted((ROOT / "examples").glob("*.kpy")):
        yield Program(f"example {path.stem}", path.read_text(encoding="utf-8"), EXAMPLES[path.stem])


def _scratch_arrays(text):
    """The names of shared and local arrays: those bound to one, and `scratch`."""
    names = {"scratch"}
    for targets, values in re.findall(r"^ +([\w, ]+) = (.*km\.(?:shared|local)\(.*)", text, re.MULTILINE):
        names.update(targets.split(", ")[-len(re.findall(r"km\.(?:shared|local)\(", values)) :])
    return names


def _mutate(line, scratch_arrays):
    """The kind of mutation and the new line, or None."""
    code = line.lstrip()
    dropped = line.removesuffix(code) + "pass"
    if code.startswith(("km.sync_threads(", "km.sync_warp(")):
        return "barrier", dropped
    if "km.atomic_" in code:
        assert "km.atomic_add(" in code, f"there is no plain form of {code}"
        return "atomic", line.replace("km.atomic_add(", "plain_add(")
    store = re.match(r"(\w+)\[[^]]*\] = (.*)", code)
    if store and store[1] in scratch_arrays and f"{store[1]}[" not in store[2]:
        return "initialisation", dropped
    return None


def mutants(program):
    lines, scratch_arrays, counts = program.text.splitlines(), _scratch_arrays(program.text), Counter()
    for number, line in enumerate(lines):
        if mutation := _mutate(line, scratch_arrays):
            kind, changed = mutation
            counts[kind] += 1
            text = "\n".join([*lines[:number], changed, *lines[number + 1 :], PLAIN_ADD])
            yield program._replace(name=f"{program.name} without {kind} {counts[kind]}", text=text)


def main():
    programs = [*twins(), *examples()]
    alarms = [f"{program.name}: {finding}" for program in programs if (finding := program.finding())]
    print(f"{len(programs) - len(alarms)} of {len(programs)} programs are clean", *alarms, sep="\n")
    findings = {mutant.name: mutant.finding() for program in programs for mutant in mutants(program)}
    for name, finding in findings.items():
        print(f"{name}: {(finding or 'NOT CAUGHT').splitlines()[0]}")
    print(f"{sum(map(bool, findings.values()))} of {len(findings)} mutants were caught")
    return bool(alarms) or not all(findings.values())


if __name__ == "__main__":
    sys.exit(main())
