"""A kernel as a pure function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from kernelmacro.functions.binding import Binder
from kernelmacro.functions.forms import Rule, Step
from kernelmacro.functions.keys import key_maker
from kernelmacro.functions.libraries import Library, library_of
from kernelmacro.functions.trees import Leaves
from kernelmacro.model.diagnostics import did_you_mean
from kernelmacro.model.types import ArrayType
from kernelmacro.runtime.device.current import current_device
from kernelmacro.runtime.device.frameworks import traced_by_dynamo
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards import derive, frozen
from kernelmacro.runtime.kernel import TUNED, Kernel

Values: TypeAlias = tuple[Any, ...]  # one for each of a function's parameters
Plan: TypeAlias = Callable[[Values], Any]

_MOST_PLANS = 1024
_UNUSUAL = (TypeError, AttributeError, RuntimeError, ValueError)  # from an argument that cannot be part of a key


class Function:
    """What `kernel.function("y", ...)` gives. It changes no argument, and returns the kernel's `MutArray`s."""

    def __init__(self, kernel: Kernel, outputs: tuple[str, ...], vjp: Callable[..., Any] | None = None) -> None:
        _check_outputs(kernel, outputs)
        if vjp is not None and not callable(vjp):
            raise ArgumentError(f"{kernel.__name__}.function(): vjp= takes a function h(cotangents, results, *args)")
        self.kernel, self.outputs, self.vjp = kernel, outputs, vjp
        self.__name__ = self.__qualname__ = kernel.__name__
        self.__doc__ = kernel.__doc__
        self._binder = binder = Binder(kernel, outputs)
        parameters = binder.description.signature.parameters
        self._names = tuple(parameter.name for parameter in parameters)
        self._arity = len(parameters) if all(parameter.passing != "keyword" for parameter in parameters) else -1
        self._generics = {generic.name for generic in kernel.signature.generics}.difference(self._names)
        self._arrange = _arranger(self)
        by_kind = binder.description.parameters.keys() - binder.by_value
        self._key = key_maker([name in by_kind for name in self._names])
        self._plans: dict[Any, Plan] = {}

    @traced_by_dynamo
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values, manner = args, None
        if kwargs or len(args) != self._arity:
            values, generics = self._arranged(args, kwargs)
            manner = len(args), *kwargs, frozen.key(tuple(generics.values()))
        try:
            plan = self._plans.get(key := self._key(manner, *values))
        except _UNUSUAL:
            plan = key = None
        if plan is not None and (found := plan(values)) is not NotImplemented:
            return found
        step, library, leaves, is_as_given = self.bind(args, kwargs)
        results = library.apply(step, list(leaves.values()))
        if key is not None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[key] = self._plan(step, library, leaves, is_as_given)
        return step.form.present(results)

    def bind(self, args: Values, kwargs: Mapping[str, Any]) -> tuple[Step, Library, Leaves, bool]:
        """A call's step, library and operands, and whether those are the leaves that it gave."""
        values, generics = self._arranged(args, kwargs)
        binder, rule = self._binder, None
        nodes, leaves = binder.take_apart(dict(zip(self._names, values, strict=True)))
        library = library_of(leaves.values())
        adjusted = library.adjusted(leaves, binder.description)
        if self.vjp is not None:
            rule = Rule(self.vjp, self.positional(args, kwargs), tuple(name for name in self._names if name in kwargs))
        leaves = adjusted or leaves
        return binder.step(nodes, leaves, generics, library, rule), library, leaves, adjusted is None

    def positional(self, args: Values, kwargs: Mapping[str, Any]) -> tuple[str, ...]:
        """The parameter that each of these arguments is for. A call may skip those that `link` has fixed."""
        markers = [object() for _ in args]
        values, _ = self._arranged(markers, kwargs)
        names = {id(value): name for name, value in zip(self._names, values, strict=True)}
        return tuple(names[id(marker)] for marker in markers)

    def _arranged(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Values, dict[str, Any]]:
        generics = {name: value for name, value in kwargs.items() if name in self._generics and value is not None}
        rest = {name: value for name, value in kwargs.items() if name not in self._generics}
        return self._arrange(self, *args, **rest), generics

    def _plan(self, step: Step, library: Library, leaves: Leaves, is_as_given: bool) -> Plan:
        """Repeats a call for arguments of the same kinds. The launch still makes all its own checks."""
        form, names, take_apart = step.form, self._names, self._binder.take_apart
        nodes = {str(node.path[0]): node for node in form.arguments}
        is_nested = any(nodes[name].members for name in names)

        def taken_apart(values: Any) -> Sequence[Any]:
            return list(take_apart(dict(zip(names, values, strict=True)))[1].values())

        operands = taken_apart if is_nested else _picker([names.index(str(path[0])) for path in form.paths])

        def applied(values: Values) -> Any:
            return form.present(library.apply(step, operands(values)))

        if not is_as_given:
            description, dtypes = self._binder.description, _dtypes(leaves)

            def adjusted(values: Values) -> Any:
                found = library.adjusted(dict(zip(form.paths, operands(values), strict=True)), description)
                is_alike = found is not None and _dtypes(found) == dtypes
                return form.present(library.apply(step, [*found.values()])) if found and is_alike else NotImplemented

            return adjusted
        is_plain = library.is_plain(list(leaves.values()))
        held = (path for path, _, is_array, _ in form.operands if not is_array and _is_array(leaves[path]))
        copied = [path for path, _, _, is_mutable in form.operands if is_mutable]
        if is_plain is None or any(held) or any(len(path) > 1 for path in copied):
            return applied
        made = zip(step.shapes, form.made.values(), form.zeroed(current_device().target), strict=True)
        makers, copy, start = [library.maker(*each) for each in made], library.copy, form.start
        pooled = [(name,) for name in names] + list(form.made) + [None]
        copied_at = [pooled.index(path) for path in copied]
        arguments = _picker([pooled.index(node.path) for node in form.arguments])
        results = itemgetter(*map(pooled.index, form.returned)) if form.returned else _picker([])

        def launched(values: Values) -> Any:
            if not is_plain():
                return applied(values)
            pool = [*values]
            for make in makers:
                pool.append(make())
            pool.append(None)
            try:
                for at in copied_at:
                    pool[at] = copy(pool[at])
                start(*arguments(pool))
            except ArgumentError:  # the library may have a remedy, as for a lazily conjugated tensor
                return applied(values)
            return results(pool)

        return launched

    @property
    def __signature__(self) -> inspect.Signature:
        whole = self.kernel.__signature__
        kept = [parameter for name, parameter in whole.parameters.items() if name not in self.outputs]
        kept += (inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None) for n in self._binder.undecided)
        return whole.replace(parameters=kept, return_annotation=whole.empty)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(self.kernel.function, vjp=self.vjp), self.outputs

    def __deepcopy__(self, memo: object) -> Function:
        return self

    def __repr__(self) -> str:
        return f"<function of {self.kernel!r}{' that makes ' * bool(self.outputs)}{', '.join(self.outputs)}>"


def _check_outputs(kernel: Kernel, outputs: tuple[str, ...]) -> None:
    declared = kernel._description.parameters
    known = {name: of for name, of in declared.items() if isinstance(of, ArrayType) and of.writable}
    for name in outputs:
        if not isinstance(name, str):
            reason = f'expected the names of MutArrays, as in function("y"), but got {type(name).__name__}'
        elif name not in known:
            remedy = did_you_mean(name, known) or f"choose from: {', '.join(known) or 'nothing'}"
            reason = f"`{name}` is not a MutArray parameter; {remedy}"
        elif outputs.count(name) > 1:
            reason = f"`{name}` is named twice"
        elif None in known[name].shape:
            reason = f"`{name}` is a {known[name]}, whose shape is open; name each length, as in MutArray[f32, N]"
        else:
            continue
        raise ArgumentError(f"{kernel.__name__}.function(): {reason}")


def _arranger(function: Function) -> Callable[..., Any]:
    """Gives a call's value for each parameter, with Python's own errors and the launcher stub's defaults."""
    kernel, signature = function.kernel, function._binder.description.signature
    spelled: dict[str, list[str]] = {"positional": [], "either": [], "keyword": []}
    for parameter in signature.parameters:
        spelled[parameter.passing].append(parameter.name)
    starred = ["*", *spelled["keyword"]] if spelled["keyword"] else []
    written = ", ".join(["_km_function", *spelled["positional"], "/", *spelled["either"], *starred])
    stub = eval(f"lambda {written}: ({''.join(f'{name}, ' for name in function._names)})", {})
    stub.__name__ = stub.__qualname__ = kernel.__name__
    declared = inspect.signature(type(kernel).launcher).parameters.values()
    defaults = {each.name: each.default for each in declared if each.default is not each.empty}
    defaults |= {name: TUNED for name, _ in kernel.autotune.candidates} if kernel.autotune else {}
    kept = {name: value for name, value in (defaults | kernel._defaults).items() if name in function._names}
    return derive.with_defaults(stub, signature, kept)


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _dtypes(leaves: Leaves) -> list[Any]:
    return [getattr(leaf, "dtype", None) for leaf in leaves.values()]


def _is_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and not isinstance(leaf, np.generic)
