"""The state of lowering one instance of a kernel, shared by all the functions that it reaches."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis.definitions import Definitions
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.lower.state.diagnostics import Diagnostics, Evidence
from kernelmacro.compiler.lower.state.lengths import Lengths
from kernelmacro.compiler.lower.state.liveness import Liveness
from kernelmacro.compiler.lower.state.specialisations import Specialisation
from kernelmacro.compiler.lower.values.kinds import Value
from kernelmacro.frontend.items import FunctionItem, KernelItem, Scope, StructItem
from kernelmacro.frontend.limits import MAX_STATEMENTS
from kernelmacro.model.diagnostics import CompileError, Diagnostic, Span
from kernelmacro.model.instance import Request
from kernelmacro.model.signature import Options
from kernelmacro.model.snapshot import ItemRef
from kernelmacro.model.types import I32, I64, INT, ArrayType, ScalarType, StructType, Type, members


@dataclass(eq=False, kw_only=True)
class NestedItem(FunctionItem):
    homes: dict[str, int | None]  # of the enclosing names that it reads, as their Cells give them


@dataclass
class Unit:
    kernel: KernelItem
    request: Request
    builtins_scope: Scope  # of the built-in functions that are written in the kernel language
    block: tuple[int, int, int] | None = None
    index: Value | None = None  # what km.index() gives
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    evidence: Evidence = field(default_factory=Evidence)
    definitions: Definitions = field(default_factory=Definitions)  # of the statements so far
    lengths: Lengths = field(default_factory=Lengths)
    loop_variables: set[ir.Var] = field(default_factory=set)  # carried by unfinished loops, which may yet assign them
    statement_count: int = 0
    recursive_calls: list[Span] = field(default_factory=list)
    specialisations: dict[Hashable, Specialisation | None] = field(default_factory=dict)  # None while unfinished
    specialisations_in_rules: dict[Hashable, Specialisation | None] = field(default_factory=dict)
    buffers: dict[Hashable, ir.Buffer] = field(default_factory=dict)
    tables: dict[Hashable, ir.Buffer] = field(default_factory=dict)
    keep_alive: list[object] = field(default_factory=list)  # objects whose `id` is a key above
    shared_uses: list[Span] = field(default_factory=list)
    _liveness: dict[FunctionItem, Liveness] = field(default_factory=dict)
    _struct_scopes: dict[ItemRef, Scope] = field(default_factory=dict)

    @property
    def options(self) -> Options:
        return self.request.options

    @property
    def in_tiles(self) -> bool:
        return self.options.tile is not None

    def is_ambient(self, leaf: ir.Expr) -> bool:
        """Whether it is a length or a position of a tile kernel's own, which means the same in every function."""
        if not self.in_tiles or leaf.type is not INT or len(nodes := walk.nodes(leaf)) > 3:
            return False
        return all(node.ambient if isinstance(node, ir.Var) else isinstance(node, ir.Op | ir.Const) for node in nodes)

    @property
    def address_type(self) -> ScalarType:
        return I64 if self.request.wide else I32

    def set_launch(self, block: tuple[int, int, int] | None, index: Value | None) -> None:
        self.block, self.index = block, index

    @contextmanager
    def carrying(self, variables: set[ir.Var]) -> Iterator[None]:
        """For the time in which a loop with these variables at its head is lowered."""
        outer, self.loop_variables = self.loop_variables, self.loop_variables | variables
        try:
            yield
        finally:
            self.loop_variables = outer

    @contextmanager
    def in_a_rule(self) -> Iterator[None]:
        """No `#[derivative]` applies inside another, so one may call the function that it belongs to."""
        outer = self.request, self.specialisations
        self.request = self.request._replace(options=self.options._replace(derived=None))
        self.specialisations = self.specialisations_in_rules
        try:
            yield
        finally:
            self.request, self.specialisations = outer

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that drops the diagnostics and the statements that have been counted since."""
        mark, count = self.diagnostics.mark(), self.statement_count

        def rewind() -> None:
            self.diagnostics.rewind(mark)
            self.statement_count = count

        return rewind

    def liveness(self, item: FunctionItem) -> Liveness:
        if item not in self._liveness:
            parameters = [part.arg for part in ast.iter_child_nodes(item.node.args) if isinstance(part, ast.arg)]
            parameters += item.homes if isinstance(item, NestedItem) else ()
            self._liveness[item] = Liveness(item.node.body, parameters)
        return self._liveness[item]

    def count_statement(self, span: Span) -> None:
        self.reserve_statements(1, span)
        self.statement_count += 1

    def reserve_statements(self, count: int, span: Span) -> None:
        """Stops the compilation if so many more statements would be too many."""
        if self.statement_count + count > MAX_STATEMENTS:
            message = f"this kernel is past the limit of {MAX_STATEMENTS:,} statements after unrolling"
            remedy = "unroll by a factor, as in `#[unroll(4)]`, or split the kernel"
            raise CompileError([*self.diagnostics.errors, Diagnostic(span, message, remedy)])

    def struct_item(self, struct: StructType, scope: Scope) -> StructItem:
        users_scope = self.kernel.scope if scope is self.builtins_scope else scope
        item: Any = self._struct_scopes.get(struct.item, users_scope).thaw(struct.item)
        assert isinstance(item, StructItem)
        self._struct_scopes[struct.item] = item.scope
        self._note_structs(item.type, item.scope)
        return item

    def _note_structs(self, known: Type, scope: Scope) -> None:
        """A field's struct may be known only to the module that declares the field."""
        if isinstance(known, StructType):
            self._struct_scopes.setdefault(known.item, scope)
        for inner in [known.element] if isinstance(known, ArrayType) else [member for _, member in members(known)]:
            self._note_structs(inner, scope)
