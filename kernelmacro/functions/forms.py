"""A pure launch, as every library sees it: a flat list of operands in, and a flat list of new arrays out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernelmacro.functions.trees import Node, rebuild
from kernelmacro.model.instance import Instance
from kernelmacro.model.signature import Bindings
from kernelmacro.model.targets import CUDA, Target
from kernelmacro.model.types import Type
from kernelmacro.model.variants import FIRST
from kernelmacro.runtime.guards.description import Path
from kernelmacro.runtime.memory import Shape

if TYPE_CHECKING:
    from kernelmacro.runtime.kernel import Kernel


class Spec(NamedTuple):
    """All that a function's guards read of an array. A framework's lengths may be symbolic."""

    shape: Shape
    dtype: np.dtype[Any]


class Operand(NamedTuple):
    path: Path
    type: Type  # a number's, or that of an array's elements
    is_array: bool
    is_mutable: bool  # so it is copied first, and the copy is a result


class Rule(NamedTuple):
    """The `vjp=` of a function, and the parameters that the call gave, by position and by keyword."""

    pull_back: Callable[..., Any]
    positional: tuple[str, ...]
    named: tuple[str, ...]


class Origin(NamedTuple):
    """What a derived kernel's form is the derivative of."""

    primal: Form
    mode: str
    inputs: tuple[Path, ...]
    outputs: tuple[Path, ...]
    unset: frozenset[Path]  # the arrays that it makes whose first contents do not matter


@dataclass(frozen=True, eq=False)
class Form:
    """What the calls that differ only in their leaves and lengths have in common."""

    kernel: Kernel
    arguments: tuple[Node, ...]  # one for each of the kernel's parameters
    operands: tuple[Operand, ...]
    made: dict[Path, np.dtype[Any]]  # the arrays that start as zeros
    returned: tuple[Path | None, ...]  # None stands for an optional MutArray that was left out
    bindings: Bindings | None  # None if autotuning has yet to choose some
    rule: Rule | None = None
    origin: Origin | None = None
    memo: dict[Any, Any] = field(default_factory=dict, repr=False)  # for what other files work out from it

    @cached_property
    def paths(self) -> tuple[Path, ...]:
        return tuple(operand.path for operand in self.operands)

    @cached_property
    def results(self) -> tuple[Path, ...]:
        return tuple(path for path in self.returned if path is not None)

    @cached_property
    def places(self) -> tuple[Path, ...]:
        """The operands and then the arrays that are made. The next three give positions among these."""
        return *self.paths, *self.made

    @cached_property
    def copied(self) -> list[int]:
        return [at for at, operand in enumerate(self.operands) if operand.is_mutable]

    @cached_property
    def numbers(self) -> list[int]:
        return [at for at, operand in enumerate(self.operands) if not operand.is_array]

    @cached_property
    def result_places(self) -> list[int]:
        return list(map(self.places.index, self.results))

    @cached_property
    def flat_launch(self) -> Callable[[list[Any]], None] | None:
        """Launches with a value for each place, if no argument has to be put together."""
        if any(node.kind not in ("array", "number", "constant") for node in self.arguments):
            return None
        constants = {node.path: node.tag for node in self.arguments if node.kind == "constant"}
        order, start = [[*self.places, *constants].index(node.path) for node in self.arguments], self.start
        return lambda values: start(*map([*values, *constants.values()].__getitem__, order))

    def present(self, results: Sequence[Any]) -> Any:
        """The results as the caller gets them: a single one bare."""
        if len(results) != len(self.returned):
            found = dict(zip(self.results, results, strict=True))
            results = [path and found[path] for path in self.returned]
        return results[0] if len(results) == 1 else tuple(results)

    def given(self, values: Mapping[Path, Any]) -> dict[str, Any]:
        """The kernel's arguments, by name."""
        return {str(node.path[0]): rebuild(node, values) for node in self.arguments}

    def launch(self, values: Mapping[Path, Any]) -> None:
        self.start(*[rebuild(node, values) for node in self.arguments])

    @cached_property
    def start(self) -> Callable[..., None]:
        """The kernel, taking every parameter by position."""
        launch = self.kernel.__call__
        named = [parameter.name for parameter in self.kernel.signature.parameters if parameter.passing == "keyword"]
        if not (count := len(named)):
            return launch
        return lambda *values: launch(*values[:-count], **dict(zip(named, values[-count:], strict=True)))

    def instance(self, target: Target | None) -> Instance | None:
        """What the compiler says of the kernel, unless that depends on autotuning."""
        if self.bindings is None:
            return None
        options = self.kernel._description.compiler_options()
        return self.kernel._family.instance(self.bindings, options, FIRST, target or CUDA)

    def zeroed(self, target: Target | None) -> list[bool]:
        """For each array in `made`, whether the kernel may leave or read one of the zeros that it starts with."""
        if (key := ("zeroed", target)) not in self.memo:
            instance = self.instance(target) if self.made and not self.origin else None
            unset = self.origin.unset if self.origin else [(name,) for name in instance.overwritten] if instance else ()
            self.memo[key] = [path not in unset for path in self.made]
        return self.memo[key]  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return Form, tuple(getattr(self, name) for name in self.__match_args__[:-1])


@dataclass(frozen=True, eq=False)
class Step:
    """A form, with the shapes of the arrays that it makes."""

    form: Form
    shapes: tuple[Shape, ...]
    memo: dict[Any, Any] = field(default_factory=dict)

    def specs(self, operands: Sequence[Any]) -> list[Spec]:
        """Those of the results, given those of the operands that are arrays."""
        form = self.form
        found = dict(zip(form.paths, operands, strict=True))
        found |= {path: Spec(shape, form.made[path]) for path, shape in zip(form.made, self.shapes, strict=True)}
        return [found[path] for path in form.results]

    def __repr__(self) -> str:
        return self.form.kernel.__name__
