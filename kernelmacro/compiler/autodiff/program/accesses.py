"""Which memory a statement of prepared IR touches, and what is known of its contents while steps are built."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.steps import BARRIER, Memory, Root, element_type
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.compiler.ir.members import member_path
from kernelmacro.frontend.items import ExternItem
from kernelmacro.model.derivatives import Path
from kernelmacro.model.types import ArrayType, ScalarType


def memory_of(base: ir.Expr, path: Path = ()) -> Memory:
    if isinstance(base, ir.Var | ir.Buffer):
        return Memory(base, path)
    lanes = element_type(base)
    assert isinstance(lanes, ScalarType)
    return Memory(memory_of(walk.children(base)[0]).root, (), lanes)


def addressed(address: ir.Expr) -> tuple[Memory, ir.Expr]:
    """What an intrinsic's or an extern's operand points to."""
    path = member_path(address)
    for _ in path:
        address = walk.children(address)[0]
    base, offset = walk.children(address)
    return memory_of(base, path), offset


def touched(call: ir.Intrinsic | ir.Call) -> tuple[tuple[Root, ...], tuple[Root, ...]]:
    """The arrays that it may read, and those that it may write."""
    if isinstance(call, ir.Intrinsic):
        effects = call.spec.effects
        roots = (addressed(call.arguments[0])[0].root,) if effects & (Effect.READS | Effect.WRITES) else ()
        return roots, roots if Effect.WRITES in effects else ()
    assert isinstance(call.function, ExternItem)
    passed = zip(call.arguments, call.function.signature.parameters, strict=True)
    arrays = [(addressed(value)[0].root, each.type) for value, each in passed if isinstance(value.type, ir.Pointer)]
    written = (root for root, of in arrays if ir.is_writable(root) and (not isinstance(of, ArrayType) or of.writable))
    return tuple(root for root, _ in arrays), tuple(written)


def written_by(block: ir.Block) -> set[ir.Expr]:
    found: set[ir.Expr] = set()
    for statement in walk.statements(block):
        if isinstance(statement, ir.Store):
            found.add(memory_of(statement.target.pointer).root)
        elif isinstance(statement, ir.Intrinsic | ir.Call):
            found.update(touched(statement)[1])
    return found


class Contents:
    """The elements whose values are in variables. It relies on the kernel having no race."""

    def __init__(self, block: ir.Block) -> None:
        self._common = {root for root in written_by(block) if memory_of(root).is_common}
        self._known: dict[ir.Expr, dict[tuple[Memory, ir.Expr], ir.Expr]] = {}
        self._copies: dict[ir.Expr, ir.Var] = {}  # array values that still equal another
        self._before: dict[ir.Expr, ir.Var] = {}  # the same, at the start of the open sweep

    def known(self, memory: Memory, offset: ir.Expr) -> ir.Expr | None:
        return self._known.get(memory.root, {}).get((memory, offset))

    def note(self, memory: Memory, offset: ir.Expr, value: ir.Expr) -> None:
        self._known.setdefault(memory.root, {})[memory, offset] = value

    def copy(self, array: ir.Var, source: ir.Expr) -> None:
        if isinstance(source, ir.Var):
            self._copies[array] = source

    def source(self, memory: Memory) -> Memory:
        """Where to read an element. An array that is changed in a copy is read in the original, which keeps it."""
        original = self._copies.get(memory.root) or self._before.get(memory.root)
        return memory if original is None else Memory(original)

    def change(self, root: ir.Expr) -> None:
        self._known.pop(root, None)
        self._copies = {array: source for array, source in self._copies.items() if root not in (array, source)}
        self._before.pop(root, None)

    def forget(self, block: ir.Block, values: Mapping[ir.Var, ir.Expr]) -> None:
        """For statements that have run, or are about to repeat."""
        calls = (each for each in walk.statements(block) if isinstance(each, ir.Intrinsic | ir.Call))
        meets = any(isinstance(call, ir.Call) or call.spec.effects & (BARRIER | Effect.FENCE) for call in calls)
        for root in written_by(block) | (self._common if meets else set()):
            self.change(values.get(root, root) if isinstance(root, ir.Var) else root)

    @contextmanager
    def on_a_path(self) -> Iterator[None]:
        outer = {root: dict(known) for root, known in self._known.items()}, dict(self._copies), dict(self._before)
        yield
        self._known, self._copies, self._before = outer

    @contextmanager
    def sweeping(self, sweep: ir.Sweep, values: Mapping[ir.Var, ir.Expr]) -> Iterator[None]:
        """A point reads nothing that another has written."""
        copies = self._before | self._copies
        self.forget([sweep], values)
        outer, self._before = self._before, copies
        yield
        self._before = outer
