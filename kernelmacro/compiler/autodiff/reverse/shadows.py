"""The adjoints of arrays in memory. Each is an array like its own, which the backward kernel reads and adds to."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.coverage import covering_reads
from kernelmacro.compiler.autodiff.program.needs import Needs
from kernelmacro.compiler.autodiff.program.steps import Memory, Read, Write
from kernelmacro.compiler.autodiff.reverse.stencils import stencil_of
from kernelmacro.compiler.autodiff.storage import Storage
from kernelmacro.compiler.autodiff.terms import Term, Writer, apply, plain
from kernelmacro.compiler.ir.members import member_address
from kernelmacro.model.derivatives import Part, Source
from kernelmacro.model.types import real_type


class Shadows:
    def __init__(
        self, needs: Needs, storage: Storage, inputs: Collection[ir.Expr], outputs: Collection[ir.Expr]
    ) -> None:
        self._needs, self._storage, self._inputs, self._outputs = needs, storage, inputs, outputs
        self.stored: set[Read] = set()  # whose adjoints are the first of their elements, and are not added
        self.pointer, self._is_apart = cache(self._pointer), cache(self._are_stores_apart)
        stores = (each for each in needs.activity.steps if isinstance(each, Write) and not each.adds)
        self.stencil = stencil_of(
            needs, [x for x in inputs if x not in outputs], lambda: any(map(self._changes, stores))
        )
        for root in inputs:
            if root in outputs:
                self.pointer(root)

    def _pointer(self, root: ir.Expr) -> ir.Var:
        program, active = self._needs.program, self._needs.activity.steps
        reads = [
            each for each in program.steps if isinstance(each, Read) and each.memory.root is root and each in active
        ]
        writes = [each for memory, found in program.writes.items() if memory.root is root for each in found]
        source: Source = "cotangent" if root in self._outputs else "zeros"
        is_summed = True
        if root in self._outputs:
            stores = (each for each in writes if each in active and not each.adds)
            is_summed = root in self._inputs or bool(reads) or any(map(self._changes, stores))
        elif any(each in self.stencil.neighbours for each in reads):
            source, is_summed = "anything" if self.stencil.covers(root, self._needs.places) else "zeros", False
        elif root in self._inputs and not writes and (covering := covering_reads(self._needs.places, reads)):
            self.stored.update(covering)
            source, is_summed = "anything", len(covering) < len(reads)
        gives = "gradient" if root in self._inputs else ""
        part = Part((), (), source, gives=gives, element="wide" * is_summed, purpose="adjoint")  # type: ignore[arg-type]
        return self._storage.derivative(root, part)

    def _are_stores_apart(self, memory: Memory) -> bool:
        stores = [each for each in self._needs.program.writes[memory] if not each.adds]
        return not memory.is_common or self._needs.places.are_apart(stores, at_once=True)

    def _hides(self, store: Write) -> bool:
        """Whether it may overwrite an active value, whose adjoint must then be zero."""
        if store.memory.space != "argument" or store.memory.root in self._inputs:
            return True
        earlier = (each for each in self._needs.program.writes[store.memory] if each.value in self._needs.activity)
        return any(self._needs.places.may_precede(each, store) for each in earlier)

    def _changes(self, store: Write) -> bool:
        return self._hides(store) or (store.value in self._needs.activity and not self._is_apart(store.memory))

    def take(self, writer: Writer, store: Write, place: ir.Load) -> Term:
        """The adjoint of what a store wrote. Where threads write one value to one element, only one of them gets it."""
        if not self._changes(store):
            return writer.let(place)
        if self._is_apart(store.memory):
            taken = writer.cell("adjoint", place) if store.memory.is_common else writer.copy(place, "adjoint")
            writer.set(place, 0)
            return Term(taken)
        address = member_address(
            ir.Op("element_address", (place.pointer, place.offset), place.pointer.type), place.path
        )
        if place.type.kind != "c":
            return writer.call("atomic_exch", address, plain(0, place.type), gives=place.type)
        real = real_type(place.type)
        first = ir.Op("reinterpret", (address,), ir.Pointer(real, writable=True))
        parts = (first, ir.Op("element_address", (first, plain(1)), first.type))
        return apply("complex", *(writer.call("atomic_exch", each, plain(0, real), gives=real) for each in parts))

    def is_hidden(self, write: Write) -> bool:
        """Whether a later store may overwrite it."""
        stores = (each for each in self._needs.program.writes[write.memory] if not each.adds)
        return any(self._needs.places.may_precede(write, each) for each in stores)
