"""The one description of a kernel's launches. The launcher stub, the full guards and the plans are all made from it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from kernelmacro.model.records import FrozenRecord, NamedTuple
from kernelmacro.model.signature import Autotune, Bindings, Options, Signature
from kernelmacro.model.types import ArrayType, Formula, Type, TypeVariable, VectorType, members, substitute
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards.formulas import names_in

if TYPE_CHECKING:
    from kernelmacro.model.cases import Case

Path: TypeAlias = tuple[str | int, ...]  # a parameter, then fields and item numbers


def path_text(path: Path) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)[1:]


class Length(NamedTuple):
    """The condition that an axis of an array has the declared length."""

    path: Path
    axis: int | None  # None for the length of a vector
    wanted: int | Formula


class Description(FrozenRecord):
    """A kernel as it was declared, or as `link` and `with_options` changed it. The rest follows from these fields."""

    name: str
    signature: Signature
    options: Options
    autotune: Autotune | None = None
    fixed: Bindings = {}  # by `link`  # noqa: RUF012
    namespace: dict[str, Any] = {}  # the globals of the kernel's module  # noqa: RUF012
    compound_types: Bindings = {}  # the type variables that a call binds to a struct, tuple or vector  # noqa: RUF012
    # If the kernel has optional parameters or a `*B`, a call gets the description of its own case, which has these.
    case: Case | None = None
    chosen: Bindings = {}  # its ranks, and what no argument decides  # noqa: RUF012
    declared_options: Options | None = None

    def changed(self, **changes: Any) -> Description:
        return Description(*(changes.get(field, getattr(self, field)) for field in self.__match_args__))

    @cached_property
    def cases(self) -> dict[Any, Description] | None:
        """The cases that calls have chosen so far, or None if the signature has only one."""
        return {} if self.signature.has_cases else None

    @cached_property
    def parameters(self) -> dict[str, Type]:
        """The types of the parameters that are passed at run time."""
        passed = (parameter for parameter in self.signature.parameters if parameter.role == "value")
        return {p.name: p.type for p in passed if p.type is not None and not isinstance(p.type, str)}

    @cached_property
    def extents(self) -> dict[str, str]:
        """The kind of each: "extent" or "comptime_extent"; or "axes", until a case is chosen."""
        return {generic.name: generic.kind for generic in self.signature.generics if generic.kind != "type"}

    @cached_property
    def parts(self) -> dict[Path, Type]:
        """The run-time parameters, each followed by its fields and items."""

        def walk(path: Path, declared: Type) -> Iterator[tuple[Path, Type]]:
            declared = substitute(declared, self.compound_types) if isinstance(declared, TypeVariable) else declared
            yield path, declared
            for key, member in members(declared):
                yield from walk((*path, key), member)

        return dict(part for name, declared in self.parameters.items() for part in walk((name,), declared))

    @cached_property
    def arrays(self) -> dict[Path, ArrayType]:
        return {path: declared for path, declared in self.parts.items() if isinstance(declared, ArrayType)}

    @cached_property
    def mutable(self) -> frozenset[Path]:
        return frozenset(path for path, array in self.arrays.items() if array.writable)

    @cached_property
    def lengths(self) -> tuple[Length, ...]:
        """Every length that the signature declares. The lanes of an array of vectors are its last axis."""
        found: list[Length] = []
        for path, declared in self.parts.items():
            if isinstance(declared, VectorType) and isinstance(declared.length, str):
                found.append(Length(path, None, declared.length))
            elif isinstance(declared, ArrayType):
                if isinstance(element := substitute(declared.element, self.compound_types), VectorType):
                    found.append(Length(path, len(declared.shape), element.length))
                found += (Length(path, axis, n) for axis, n in enumerate(declared.shape) if n is not None)
        return tuple(found)

    @cached_property
    def sources(self) -> dict[str, Length]:
        """For each extent, the first length that is written as its bare name. Other extents have to be solved for."""
        return {str(length.wanted): length for length in reversed(self.lengths) if length.wanted in self.extents}

    @cached_property
    def disjoint(self) -> tuple[tuple[Path, Path], ...]:
        """The pairs of arrays that may share no element. The first of each pair is mutable."""
        pairs: list[tuple[Path, Path]] = []
        unpaired = list(self.arrays)
        for path in self.arrays:
            if path in self.mutable and not self.options.may_alias:
                unpaired.remove(path)
                pairs += ((path, other) for other in unpaired)
        return tuple(pairs)

    @cached_property
    def names_read(self) -> frozenset[str]:
        """The parameters and extents that a guard or the launch shape depends on."""
        options = self.options
        written: list[Any] = [options.over, options.grid, options.block, options.requires, options.cluster]
        written += [self.autotune and self.autotune.key, *(array.shape for array in self.arrays.values())]
        formulas = [axis for option in written for axis in ((option,) if isinstance(option, str) else option or ())]
        return frozenset(self.fixed).union(*(names_in(formula) for formula in formulas if isinstance(formula, str)))

    def compiler_options(self) -> Options:
        """The options, with checks turned on if the environment asks for that."""
        options = self.declared_options or self.options
        if options.unchecked and os.environ.get("KERNELMACRO_CHECKS", "0") not in ("", "0"):
            return options._replace(unchecked=False)
        return options

    def refusal(self, path: Path, reason: object) -> ArgumentError:
        """The error for one argument, or for the whole call if the path is empty."""
        argument = f"argument `{path_text(path)}`: " if path else ""
        return ArgumentError(f"{self.name}(): {argument}{reason}")
