"""The memory that a derived kernel adds: *companions* of the kernel's arrays, and room for checkpoints."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import reduce

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.steps import Memory, element_type
from kernelmacro.compiler.autodiff.terms import Like, Term, Writer, plain
from kernelmacro.model.derivatives import Part, widened
from kernelmacro.model.types import I32, I64, INT, ScalarType, Type

ADD = "update_add"  # until dead code has gone, this intrinsic stands for any addition to an element
ALONE, UNKNOWN, ATOMIC = "alone", "unknown", "atomic"  # its constant: whether other threads add to the element too


def add_to(writer: Writer, place: ir.Load, value: Like, company: str | int) -> None:
    writer.emit(ir.Intrinsic(writer.span, (), ADD, (place, plain(value)), (company,)))


@dataclass(eq=False)
class Companion:
    """An array like one of the kernel's, with the same strides. Its variables are given values at the very end."""

    of: ir.Expr | None  # an array, or a number among the arguments; None for the rows of the tiles
    pointer: ir.Var
    part: Part  # whose `leaf` and `place` are yet to be filled in
    layer_size: ir.Var

    @property
    def like(self) -> ir.Buffer | None:
        """The buffer that it is like, unless the caller must supply it."""
        if self.of is not None and isinstance(of := self.of.type, ir.ArrayValue):
            return ir.Buffer("", ir.Pointer(of.element, writable=True), "local", of.count)
        return self.of if isinstance(self.of, ir.Buffer) else None

    def as_buffer(self) -> ir.Buffer:
        like, layers = self.like, self.part.layers
        assert like and isinstance(self.pointer.type, ir.Pointer)
        if layers:
            like = replace(like, count=like.count * layers, shape=like.shape and (plain(layers), *like.shape), row=0)
        return replace(like, name=self.pointer.name, type=self.pointer.type)


def size_of(buffer: ir.Buffer) -> Term:
    return (
        reduce(lambda total, length: total * length, buffer.shape, Term(plain(1)))
        if buffer.shape
        else Term(plain(buffer.count))
    )


class Storage:
    def __init__(self, address: ScalarType) -> None:
        self.address = address
        self.companions: dict[Hashable, Companion] = {}
        self.zeroed: dict[ir.Expr, None] = {}  # the kernel's own buffers that may be read before they are written
        self.of_points: set[ir.Expr] = set()  # the buffers that each point of a tile's sweep has for itself

    def local(self, name: str, number: ScalarType, count: int, *, is_of_points: bool) -> ir.Buffer:
        buffer = ir.Buffer(name, ir.Pointer(number, writable=True), "local", count)
        self.of_points.update([buffer] * is_of_points)
        return buffer

    def companion(self, key: Hashable, of: ir.Expr | None, element: Type, part: Part) -> Companion:
        if key not in self.companions:
            name = f"{getattr(of, 'name', 'tile')}_{part.purpose}"
            pointer, size = ir.Var(name, ir.Pointer(element, writable=True)), ir.Var(f"{name}_size", self.address)
            self.companions[key] = Companion(of, pointer, part, size)
        return self.companions[key]

    def derivative(self, of: ir.Expr, part: Part, number: ScalarType | None = None) -> ir.Var:
        """The adjoint or the tangent of an array, or of an argument that is a number of that type."""
        element = number or element_type(of)
        element = widened(element) if part.element == "wide" else element
        return self.companion(("derivative", of), of, element, part).pointer

    def scratch(
        self, key: Hashable, memory: Memory, purpose: str, number: ScalarType, *, zeroed: bool = False
    ) -> Companion:
        """An array with a number for each offset of that memory."""
        layers = memory.width * bool(memory.lanes)
        part = Part(
            (), (), "zeros" if zeroed else "anything", element=str(number.sized), layers=layers, purpose=purpose
        )
        return self.companion(key, memory.root, number.sized, part)

    def rows(self, number: ScalarType, count: int) -> tuple[Companion, int]:
        """Memory of which each tile has a row, and where in the row that many more numbers start."""
        rows = self.companion(
            ("rows", number), None, number, Part((), (), "anything", element=str(number), purpose="states")
        )
        start, rows.part = rows.part.layers, rows.part._replace(layers=rows.part.layers + math.ceil(count / 8) * 8)
        return rows, start


class Log:
    """Can undo the writes to a memory since any of several moments, which go by *levels*.

    A level holds an element's value from before its first write there. So it never outgrows the array, however many
    writes there are. Each thread chains the elements that it has noted: a link is 0 for none, and else the next offset
    plus 2.
    """

    def __init__(self, storage: Storage, memory: Memory) -> None:
        self._memory, self._address = memory, storage.address
        self._old = storage.scratch(("old", memory), memory, "old", memory.type)
        self._links = storage.scratch(
            ("links", memory), memory, "links", I64 if memory.space == "argument" else I32, zeroed=True
        )
        head = storage.local(memory.root.name, I64, 1, is_of_points=memory.root in storage.of_points)
        self._chains = storage.companion(("heads", memory), head, I64, Part((), (), "zeros", purpose="heads"))
        self._levels: dict[Hashable, int] = {}
        self._count = 0
        storage.zeroed[memory.root] = None

    def levels(self, key: Hashable, count: int) -> int:
        """The first of so many levels that are kept for this use."""
        if key not in self._levels:
            self._levels[key], self._count = self._count, self._count + count
            for each, width in ((self._old, self._memory.width), (self._links, self._memory.width), (self._chains, 1)):
                each.part = each.part._replace(layers=self._count * width)
        return self._levels[key]

    def _places(self, level: Term, offset: Like) -> list[ir.Load]:
        """Of the old value and the link. All the levels together may be too many for 32 bits."""
        starts = (level * (Term(each.layer_size).to(INT) * self._memory.width) for each in (self._old, self._links))
        pairs = zip((self._old, self._links), starts, strict=True)
        return [
            Memory(each.pointer).at(each.pointer, (start + Term(plain(offset)).to(INT)).expr) for each, start in pairs
        ]

    def _head(self, level: Term) -> ir.Load:
        return ir.Load(self._chains.pointer, level.expr, (), INT)

    def note(self, writer: Writer, level: Term, place: ir.Load) -> None:
        """Comes before each write."""
        (old, link), head = self._places(level, place.offset), self._head(level)
        with writer.only_if(Term(writer.cell("link", link)) == 0):
            writer.set(old, writer.cell("old", place))
            writer.set(link, (Term(head) + 1).to(link.type))
            writer.set(head, Term(place.offset).to(INT) + 1)

    def undo(self, writer: Writer, level: Term, root: ir.Expr) -> None:
        head = self._head(level)
        with writer.repeating(Term(head) > 0):
            offset = Term(writer.cell("at", Term(head) - 1))
            old, link = self._places(level, offset)
            writer.set(self._memory.at(root, offset.expr), old)
            writer.set(head, Term(writer.cell("link", link)).to(INT) - 1)
            writer.set(link, 0)
