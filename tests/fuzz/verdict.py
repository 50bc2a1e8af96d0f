"""What every input must give: a module whose Python and C++ compile, or a SyntaxError with a place."""

import signal
import subprocess
import warnings
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from unittest import mock

from fuzz.mutants import OPTIONAL

from kernelmacro import frontend
from kernelmacro.compiler import specialise
from kernelmacro.frontend import limits
from kernelmacro.macro.expansion import expand
from kernelmacro.model.diagnostics import CompileError
from kernelmacro.model.targets import Target
from kernelmacro.model.variants import FIRST, GENERAL
from kernelmacro.toolchain import gpu, host

_HANG_SECONDS = 30
_MOST_TRIES = 5


class Hang(BaseException):
    """No handler of Exception may swallow it."""


@contextmanager
def _watched():
    def interrupt(*_):
        raise Hang(f"no answer within {_HANG_SECONDS} seconds of processor time")

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, _HANG_SECONDS)
    try:
        # Many mutants loop for ever at compile time.
        with mock.patch.object(limits, "MAX_COMPTIME_SECONDS", 0.2), redirect_stdout(StringIO()):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def outcome_of(content, path):
    """The expansion, or the CompileError if the file is properly refused. Anything else is raised."""
    path.write_bytes(content)
    with _watched(), warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            expansion = expand(frontend.read_module(path, path.stem, [str(path.parent)]))
        except CompileError as error:
            assert error.filename == str(path), "the error names another file"
            for diagnostic in error.diagnostics:
                assert 1 <= diagnostic.span.line <= len(content.splitlines()) + 1, "the line is outside the file"
                assert diagnostic.message, "the error says nothing"
            return error
        expansion.code()
        compile(expansion.text, "<expansion>", "exec")
        return expansion


def expansion_of(content, path):
    """The expansion, if there is one once the refused lines are left out. Each try is judged as an input."""
    for _ in range(_MOST_TRIES):
        outcome = outcome_of(content, path)
        if not isinstance(outcome, CompileError):
            return outcome
        lines = content.split(b"\n")
        refused = {diagnostic.span.line - 1 for diagnostic in outcome.diagnostics}
        if not any(line.endswith(OPTIONAL.encode()) for at, line in enumerate(lines) if at in refused):
            break
        content = b"\n".join(
            line for at, line in enumerate(lines) if at not in refused or OPTIONAL.encode() not in line
        )
    return None


def check_cpp(expansion, random, targets=("cpu", "cpu", "sanitize")):
    """Passes one instance, in one of its forms, to a C++ compiler. False if the module has none."""
    if not expansion.linked:
        return False
    target = random.choice(targets)
    request = random.choice(expansion.linked).request._replace(
        target=Target(target), variant=(FIRST, GENERAL)[random.randrange(2)]
    )
    with _watched():
        instance = specialise(request)
    if target == "cuda":
        return bool(gpu.ptx(instance, "sm_90"))
    path, arguments = host.compiler()
    command = [path, *arguments, "-std=c++17", "-fsyntax-only", "-w", "-x", "c++", "-"]
    done = subprocess.run(command, input=instance.source, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, next((line for line in done.stderr.split("\n") if "error" in line), done.stderr)
    return True
