"""Works out what a call of a function returns, from dtypes, shapes and scalars alone."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from kernelmacro.functions.forms import Form, Operand, Rule, Spec, Step
from kernelmacro.functions.libraries import Library
from kernelmacro.functions.trees import Leaves, Node, constant, flatten, leaf_nodes, rebuild
from kernelmacro.model.cases import Case, names_used
from kernelmacro.model.layout import layout
from kernelmacro.model.types import ArrayType, Type, substitute
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards import derive, formulas, frozen
from kernelmacro.runtime.guards.binding import Bound, bind, length_of
from kernelmacro.runtime.guards.description import Description, Path
from kernelmacro.runtime.guards.scalars import shown
from kernelmacro.runtime.kernel import TUNED, Kernel
from kernelmacro.runtime.memory import Shape

_MOST_FORMS = 1024


class Binder:
    """For a kernel whose parameters in `outputs` are made by the call."""

    def __init__(self, kernel: Kernel, outputs: tuple[str, ...]) -> None:
        self.kernel, self.outputs = kernel, outputs
        self._whole = whole = kernel._description
        kept = tuple(parameter for parameter in whole.signature.parameters if parameter.name not in outputs)
        self.description = whole.changed(signature=whole.signature._replace(parameters=kept))
        self.by_value = _read_by_value(whole)
        self._forms: dict[Any, Form] = {}

    def take_apart(self, given: Mapping[str, Any]) -> tuple[dict[str, Node], Leaves]:
        description, leaves = self.description, Leaves()
        passed = description.parameters
        nodes = {}
        for name, value in given.items():
            if name in passed:
                nodes[name] = flatten(value, passed[name], (name,), leaves)
            else:
                nodes[name] = Node("constant", (name,), constant(value))
        return nodes, leaves

    def step(
        self,
        nodes: Mapping[str, Node],
        leaves: Leaves,
        generics: Mapping[str, Any],
        library: Library,
        rule: Rule | None = None,
    ) -> Step:
        """`generics` are the extents and types that were passed by keyword."""
        bound, is_tuned = self._bound(nodes, leaves, generics, library)
        bindings = {name: value for name, value in bound.bindings.items() if name not in self._unfixed(generics)}
        # The launch finds each extent in the shapes again, unless it is only part of a length.
        hidden = {name: int(generics[name]) for name in generics.keys() & self._hidden_extents}
        kernel = self.kernel.link(**hidden) if hidden else self.kernel
        bindings |= hidden
        case = Case(self._whole.signature, bindings)
        made: dict[Path, Any] = {(name,): self._output(name, case, bound) for name in self.outputs}
        key = _identity(tuple(nodes.values())), frozen.key(tuple(bindings.items())), rule
        if (form := self._forms.get(key)) is None:
            if len(self._forms) >= _MOST_FORMS:
                self._forms.clear()
            every = {**nodes, **{name: Node("array", (name,)) for name in self.outputs}}
            arguments = tuple(every[parameter.name] for parameter in self._whole.signature.parameters)
            operands = tuple(_operand(path, bound) for path in leaves)
            dtypes = {path: dtype for path, (_, dtype) in made.items()}
            returned = self._returned(arguments, {*made, *bound.description.mutable})
            known = None if is_tuned else bindings
            form = self._forms[key] = Form(kernel, arguments, operands, dtypes, returned, known, rule)
        return Step(form, tuple(shape for shape, _ in made.values()))

    @cached_property
    def _hidden_extents(self) -> set[str]:
        whole = self._whole
        return {name for name, kind in whole.extents.items() if kind != "axes" and name not in whole.sources}

    def _unfixed(self, generics: Mapping[str, Any]) -> set[str]:
        """The run-time extents that keywords gave, which are no part of the instance."""
        extents = self._whole.extents
        axes = Case(self._whole.signature, {n: len(v) for n, v in generics.items() if extents.get(n) == "axes"}).axes
        spread = {axis for names in axes.values() for axis in names}
        return spread | {name for name in generics if extents.get(name) == "extent"} - self._whole.fixed.keys()

    def _bound(
        self, nodes: Mapping[str, Node], leaves: Leaves, generics: Mapping[str, Any], library: Library
    ) -> tuple[Bound, bool]:
        description, given = self.description, _shown_to_guards(nodes.values(), leaves, library, self.by_value)
        tuned = _first_candidates(description, given)
        if generics:
            description = description.changed(fixed=description.fixed | self._fixed_by(generics))
        try:
            bound = bind(description, given | tuned, library.spec)
        except ArgumentError as error:
            if missing := [name for name in self._output_generics if f"decides {name};" in str(error)]:
                raise self._missing(missing[0]) from None
            raise
        except NameError as error:
            raise description.refusal((), f"an argument's declared length reads that of a result: {error}") from None
        if bound.description.case:
            decided = {*description.fixed, *self._used_by(name for name in given if given[name] is not None)}
            if missing := [name for name in self._output_generics if name not in decided]:
                raise self._missing(missing[0])
        return bound, bool(tuned)

    def _used_by(self, parameters: Any) -> set[str]:
        declared = {parameter.name: parameter.type for parameter in self._whole.signature.parameters}
        return {name for each in parameters if isinstance(of := declared[each], Type) for name in names_used(of)}

    @cached_property
    def _output_generics(self) -> list[str]:
        used = self._used_by(self.outputs)
        return [generic.name for generic in self._whole.signature.generics if generic.name in used]

    @property
    def undecided(self) -> list[str]:
        """The generics that only keywords can give."""
        decided = {*self._whole.fixed, *self._used_by(p.name for p in self.description.signature.parameters)}
        return [name for name in self._output_generics if name not in decided]

    def _missing(self, name: str) -> ArgumentError:
        return self.description.refusal((), f"no argument decides {name}; pass it by keyword, as in {name}=...")

    def _fixed_by(self, generics: Mapping[str, Any]) -> dict[str, Any]:
        whole = self._whole
        types = {name: value for name, value in generics.items() if name not in whole.extents}
        fixed = derive.link(whole.name, whole.signature, whole.fixed, types)
        for name in generics.keys() & whole.extents.keys():
            lengths = {name: generics[name]}
            if whole.extents[name] == "axes":
                shape = generics[name] if isinstance(generics[name], tuple | list) else (generics[name],)
                fixed[name] = len(shape)
                lengths = dict(zip(Case(whole.signature, fixed).axes[name], shape, strict=True))
            for extent, length in lengths.items():
                if isinstance(length, bool) or not hasattr(length, "__index__") or length < 0:
                    raise whole.refusal((name,), f"expected a length, but got {shown(length)}")
                if whole.fixed.get(extent, length) != length:
                    raise whole.refusal((name,), f"expected {fixed[extent]}, which link() fixed, but got {length}")
                is_symbolic = type(length).__name__ == "SymInt" and whole.extents[name] != "comptime_extent"
                fixed[extent] = length if is_symbolic else operator.index(length)
        return fixed

    def _output(self, name: str, case: Case, bound: Bound) -> tuple[Shape, Any]:
        declared = substitute(case.type(self._whole.parameters[name]), bound.bindings)
        assert isinstance(declared, ArrayType)
        try:
            shape = tuple(length_of(n, bound.names, bound.bindings) for n in declared.shape if n is not None)
            dtype = layout(declared.element)
        except (ArithmeticError, ValueError, TypeError, IndexError) as error:
            raise self._whole.refusal((name,), f"its declared shape cannot be worked out: {error}") from None
        if any(isinstance(length, float) or length < 0 for length in shape):
            raise self._whole.refusal((name,), f"{declared} would have the shape {shape}")
        return shape + dtype.shape, dtype.base

    def _returned(self, arguments: tuple[Node, ...], mutable: set[Path]) -> tuple[Path | None, ...]:
        found: list[Path | None] = []
        for node in arguments:
            if node.kind == "constant":
                found += [None for path in self._whole.mutable if path[0] == node.path[0]]
            found += [leaf.path for leaf in leaf_nodes(node) if leaf.path in mutable]
        return tuple(found)


def bind_form(step: Step, library: Library, leaves: Leaves, *, for_launch: bool = False) -> Bound:
    """The step's call of the whole kernel. `for_launch` also reads the numbers that its launch shape depends on."""
    form, description = step.form, step.form.kernel._description
    made = {path: Spec(shape, dtype) for (path, dtype), shape in zip(form.made.items(), step.shapes, strict=True)}
    by_value = description.names_read if for_launch else _read_by_value(description)
    given = _shown_to_guards(form.arguments, leaves | made, library, by_value)
    return bind(description, given | _first_candidates(description, given), library.spec)


def _read_by_value(description: Description) -> frozenset[str]:
    """The names that `link` has fixed, or that an array's declared length reads."""
    written = (length.wanted for length in description.lengths if isinstance(length.wanted, str))
    return frozenset(description.fixed).union(*(formulas.names_in(formula) for formula in written))


def _shown_to_guards(nodes: Collection[Node], leaves: Leaves, library: Library, by_value: Collection[str]) -> Any:
    values = dict(leaves)
    for leaf in (leaf for node in nodes for leaf in leaf_nodes(node) if leaf.kind == "number"):
        values[leaf.path] = (library.host_value if leaf.path[0] in by_value else library.stand_in)(values[leaf.path])
    return {node.path[0]: rebuild(node, values) for node in nodes}


def _first_candidates(description: Description, given: Mapping[str, Any]) -> dict[str, Any]:
    """Values for the parameters that are left to autotuning."""
    candidates = description.autotune.candidates if description.autotune else ()
    return {name: frozen.thaw(each[0], description.namespace) for name, each in candidates if given[name] is TUNED}


def _operand(path: Path, bound: Bound) -> Operand:
    if path in bound.scalars:
        return Operand(path, bound.scalars[path].type, False, False)
    declared = substitute(bound.description.arrays[path], bound.bindings)
    assert isinstance(declared, ArrayType)
    return Operand(path, declared.element, True, declared.writable)


def _identity(nodes: tuple[Node, ...]) -> Any:
    """Equal for arguments that differ only in their leaves."""
    return tuple(
        [(kind, frozen.key(type(tag) if kind == "struct" else tag), _identity(n)) for kind, _, tag, n in nodes]
    )
