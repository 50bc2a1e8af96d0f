"""Derives a kernel's backward and forward kernels."""

from __future__ import annotations

from kernelmacro import frontend
from kernelmacro.model.derivatives import Derivation
from kernelmacro.model.diagnostics import CompileError, Diagnostic
from kernelmacro.model.instance import Request


def plan_derivative(request: Request) -> Derivation:
    raise CompileError([Diagnostic(frontend.find_item(request.kernel).span, "this kernel has no derivative")])


def uses_float_atomics(request: Request) -> bool:
    raise NotImplementedError
