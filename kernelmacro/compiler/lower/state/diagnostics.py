"""The errors and lints of one instance, and the evidence from which some of them are decided at the end."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from kernelmacro.compiler import ir
from kernelmacro.model.diagnostics import Diagnostic

Mark = tuple[int, int]


@dataclass
class Diagnostics:
    errors: list[Diagnostic] = field(default_factory=list)
    lints: list[tuple[str, Diagnostic]] = field(default_factory=list)  # each with its level

    def mark(self) -> Mark:
        return len(self.errors), len(self.lints)

    def since(self, mark: Mark) -> Diagnostics:
        return Diagnostics(self.errors[mark[0] :], self.lints[mark[1] :])

    def rewind(self, mark: Mark) -> None:
        """Drops what was found since the mark, because that code is lowered again or not kept."""
        del self.errors[mark[0] :], self.lints[mark[1] :]

    def repeat(self, earlier: Diagnostics, most: int) -> None:
        self.errors += earlier.errors[:most]
        self.lints += earlier.lints[:most]

    @contextmanager
    def without_lints(self) -> Iterator[None]:
        count = len(self.lints)
        try:
            yield
        finally:
            del self.lints[count:]


@dataclass
class Evidence:
    """What the modules of `lints/` collect while a kernel is lowered."""

    allowed: set[str] = field(default_factory=set)  # the lints that do not apply to this kernel after all
    converted: set[ast.AST] = field(default_factory=set)  # arithmetic whose result the user converts
    doubts: dict[ir.Var, Diagnostic] = field(default_factory=dict)  # what is wrong if the variable is ever used
    numpy_bools: set[ir.Expr] = field(default_factory=set)
    settled_bools: set[ir.Var] = field(default_factory=set)  # Python's or NumPy's, whatever they were copied from
