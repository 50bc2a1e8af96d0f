"""The kernel's arguments that are numbers. Their derivatives are passed in arrays with no axes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.parameters import arguments_of
from kernelmacro.compiler.autodiff.storage import UNKNOWN, Storage, add_to
from kernelmacro.compiler.autodiff.terms import ALL_LANES, Term, Writer, apply, plain, position, wide
from kernelmacro.frontend.items import KernelItem
from kernelmacro.model.derivatives import Part, Path, leaf_types
from kernelmacro.model.types import INT, ScalarType


class Numbers:
    def __init__(self, item: KernelItem, kernel: ir.Kernel, storage: Storage) -> None:
        self._kernel, self._storage = kernel, storage
        self._slots = {path: each for (role, path, _), each in arguments_of(kernel, item).items() if role == "value"}
        self._types = leaf_types(item.signature, kernel.request.bindings)
        self.leaves: dict[ir.Expr, Path] = {}

    def of(self, path: Path) -> list[ir.Var]:
        """Its variable, or those of a complex number's parts. An array has none."""
        return [self._slots[each] for each in (path, (*path, "real"), (*path, "imag")) if each in self._slots]

    def _element(self, path: Path, part: Part) -> ir.Load:
        declared = self._types[path]
        number = declared.sized if isinstance(declared, ScalarType) else INT.sized
        number = wide(number) if part.element == "wide" else number
        self.leaves[first := self.of(path)[0]] = path
        pointer = self._storage.companion((part.purpose, first), first, number, part).pointer
        return ir.Load(pointer, plain(0, self._storage.address), (), number)

    def _loaded(self, writer: Writer, path: Path, part: Part) -> Iterator[tuple[ir.Var, Term]]:
        value, variables = writer.let(self._element(path, part)), self.of(path)
        return zip(variables, [apply("real", value), apply("imag", value)] if variables[1:] else [value], strict=True)

    def tangents(self, writer: Writer, paths: Iterable[Path]) -> Iterator[tuple[ir.Var, ir.Expr]]:
        for path in filter(self.of, paths):
            for variable, value in self._loaded(writer, path, Part((), (), "tangent", purpose="tangent")):
                yield variable, writer.let(value.to(wide(variable.type))).expr

    def add_gradients(self, writer: Writer, paths: Iterable[Path], adjoints: Mapping[ir.Var, Term]) -> None:
        """On a GPU, a warp adds up its own first, since every thread's goes to one address."""
        for path in paths:
            if any(each in adjoints for each in self.of(path)):
                parts = [adjoints.get(each) or Term(plain(0, wide(each.type))) for each in self.of(path)]
                total, is_chosen = apply("complex", *parts) if parts[1:] else parts[0], Term(ir.TRUE)
                if writer.on_gpu and not self._kernel.request.options.has_tiles:
                    total = writer.call("warp_sum", total, ALL_LANES)
                    is_chosen = apply("ffs", writer.call("lanes_present", ALL_LANES)).to(INT) - 1 == position("lane_id")
                with writer.only_if(is_chosen):
                    part = Part((), (), "zeros", gives="gradient", element="wide", purpose="adjoint")
                    add_to(writer, self._element(path, part), writer.cell("total", total), UNKNOWN)
