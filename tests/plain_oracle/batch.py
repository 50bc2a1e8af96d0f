"""Many programs in one kernel, so that they share a module and a run of the C++ compiler."""

import bisect
import itertools
import os
import re
import shlex
from unittest import mock

import numpy as np

import kernelmacro as km
from kernelmacro.toolchain import host
from plain_oracle.program import PARAMETERS, SHARED, empty_results

_module_names = (f"plain_oracle_{number}" for number in itertools.count())


def little_optimisation():
    """Puts `-O1` after the host compiler's own flags, which halves its time."""
    path, arguments = host.compiler()
    return mock.patch.dict(os.environ, CXX=shlex.join(["sh", "-c", 'exec "$@" -O1', "sh", path, *arguments]))


class Cases:
    """`refused` has the CompileError's message for each program that the compiler will not take."""

    def __init__(self, programs, shared, parameters, generics="", options="over=1"):
        lines, self._starts = shared.splitlines(), []
        for number, program in enumerate(programs):
            self._starts.append(len(lines) + 1)
            lines += ["#[device]", *program.definition(f"program{number}")]
        self._end = len(lines) + 1
        declared = ", ".join(f"{name}: {annotation}" for name, annotation in parameters.items())
        lines += [f"#[kernel({options})]", f"def run{generics}(case: int, {declared}, enabled: Comptime):"]
        for number, program in enumerate(programs):
            call = f"program{number}({', '.join(program.parameters)})"
            lines += [f"    if enabled[{number}]:", f"        if case == {number}:", f"            {call}"]
        self._module = km.load_source("\n".join(lines) + "\n", next(_module_names))
        self.refused = {}
        while True:
            self.kernel = self._module.run.link(enabled=tuple(n not in self.refused for n in range(len(programs))))
            try:
                self.kernel.compile()
                return
            except km.CompileError as error:
                found = {self._blamed(each): each.message for each in reversed(error.diagnostics)}
                if None in found or found.keys() <= self.refused.keys():
                    raise
                self.refused |= found

    def _blamed(self, diagnostic):
        """The program that holds the mistake, or that calls the shared function which does."""
        callers = (int(line) for note in diagnostic.notes for line in re.findall(r">:(\d+):", note))
        line = next((n for n in (diagnostic.span.line, *callers) if self._starts[0] <= n < self._end), None)
        return line and bisect.bisect(self._starts, line) - 1


class Batch(Cases):
    def __init__(self, programs):
        super().__init__(programs, SHARED, PARAMETERS)

    def run(self, number, inputs):
        """The results of one program. Raises what the launch does."""
        results = empty_results() | {"points": np.array(inputs["points"], self._module.Point.dtype)}
        self.kernel(number, **inputs | results)
        return results | {"points": results["points"].tolist()}
