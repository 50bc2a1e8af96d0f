"""Calls: finds out what is called, and hands it to the code for that kind."""

from __future__ import annotations

import ast
import enum
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kernelmacro import language
from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.ir import number_type
from kernelmacro.compiler.lower.arrays.creation import is_sequence
from kernelmacro.compiler.lower.arrays.elementwise import converted
from kernelmacro.compiler.lower.calling import duplicates, library, numpy_calls, operators
from kernelmacro.compiler.lower.calling.builtin_registry import CallSite, call_builtin, has_lowering
from kernelmacro.compiler.lower.calling.derivatives import with_rule
from kernelmacro.compiler.lower.calling.functions import call_extern, call_function, call_method
from kernelmacro.compiler.lower.data import bools, elements, named_tuples, structs
from kernelmacro.compiler.lower.data.arithmetic import any_of, as_int, compute
from kernelmacro.compiler.lower.data.constants import fold, is_compile_time
from kernelmacro.compiler.lower.flow import cells
from kernelmacro.compiler.lower.flow.mixed import for_each_type
from kernelmacro.compiler.lower.lints import precision, snapshots
from kernelmacro.compiler.lower.state import unsupported
from kernelmacro.compiler.lower.state.flow import Env
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved, decided_by_types, lowers
from kernelmacro.compiler.lower.storage import tensors
from kernelmacro.compiler.lower.syntax import attributes, closures, generators, text
from kernelmacro.compiler.lower.syntax.conditions import as_tuple, with_tuples
from kernelmacro.compiler.lower.syntax.expressions import listed
from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.kinds import (
    NONE,
    AnyArray,
    Closure,
    Mixed,
    Place,
    Static,
    Struct,
    Tuple,
    Value,
    Vector,
    is_none,
)
from kernelmacro.compiler.lower.values.numbers import as_number, is_number
from kernelmacro.compiler.lower.values.types import describe, named_type, type_of
from kernelmacro.frontend.items import ExternItem, FunctionItem, KernelItem, NotUsable, Vectorised
from kernelmacro.model.types import (
    BOOL,
    COMPLEX,
    ScalarType,
    StructType,
    TensorType,
    Type,
    VectorType,
    real_type,
    scalar_type,
)

_SEQUENCE_METHODS = {"sum": sum, "min": min, "max": max, "any": any, "all": all}
_BY_TYPE = (isinstance, np.generic.item, np.generic.astype, int.bit_length, int.bit_count, language.bitcast)
_PURE_BUILTINS = (str, repr, format, ord, chr, hex, bin, oct, sorted, issubclass, callable, hasattr, getattr)


def _arguments(frame: Frame, node: ast.Call, first: Value = NONE, callee: Any = None) -> tuple[Value, list[Value], Env]:
    """Evaluates the arguments after `first`, which they may alter."""
    names = [keyword.arg for keyword in node.keywords if keyword.arg is not None]
    if len(names) != len(node.keywords):
        raise NotUsable("a kernel cannot use `**` in a call", "name each argument")

    def evaluate(_: Frame, argument: ast.expr) -> Value:
        if not numpy_calls.takes_arrays(callee):
            return elements.value_of(frame, argument)
        return (elements.operand_of if numpy_calls.fuses(callee) else elements.value_of)(frame, with_tuples(argument))

    steps = [partial(evaluate, frame, keyword.value) for keyword in node.keywords]
    first, positional, *named = frame.in_order(
        [lambda: first, lambda: Tuple(tuple(listed(frame, node.args, evaluate))), *steps]
    )
    assert isinstance(positional, Tuple)
    return first, list(positional.items), dict(zip(names, named, strict=True))


@lowers(ast.Call)
def _call(frame: Frame, node: ast.Call) -> Value:
    try:
        if isinstance(node.func, ast.Attribute):
            if node.func.attr == "astype":
                precision.mark_converted(frame, node.func.value)
            receiver = frame.reference(node.func.value)
            with frame.at(node.func):
                method = _method(frame, receiver, node.func.attr)
                callee = attributes.attribute(frame, receiver, node.func.attr) if method is None else NONE
        else:
            method, callee = None, frame.reference(node.func)
    except Unresolved:
        _arguments(frame, node)  # they may hold mistakes of their own
        raise
    if isinstance(method, str):
        return named_tuples.call_method(frame, method, *_arguments(frame, node, receiver))
    if isinstance(callee, Closure):
        return _dispatch(frame, node, *_arguments(frame, node, callee, callee.function))
    if isinstance(method, FunctionItem):
        return _call_on(frame, node, receiver, method)
    if method is not None:
        receiver = (elements.as_operand if numpy_calls.fuses(method) else elements.read)(frame, receiver)
        receiver, arguments, keywords = _arguments(frame, node, receiver, method)
        return _dispatch(frame, node, Static(method), [receiver, *arguments], keywords)
    if isinstance(callee, Struct | Place) and (special := structs.method_of(frame, callee, "__call__")) is not None:
        return _call_on(frame, node, callee, special)
    if isinstance(callee, Static) and callee.value is print:
        text.lower_print(frame, node)
        return NONE
    if isinstance(callee, Static) and node.args and any(callee.value is known for known in generators.RECIPES):
        node = ast.copy_location(ast.Call(node.func, [as_tuple(node.args[0]), *node.args[1:]], node.keywords), node)
    if isinstance(callee, Static) and node.args and isinstance(node.args[0], ast.GeneratorExp):
        return _with_generator(frame, node, callee, node.args[0])
    if isinstance(callee, Static) and (callee.value is isinstance or callee.value is type):
        with decided_by_types():
            return _dispatch(frame, node, callee, *_arguments(frame, node)[1:])
    if isinstance(named_type(callee), ScalarType) and node.args:
        precision.mark_converted(frame, node.args[0])
    return _dispatch(frame, node, callee, *_arguments(frame, node, callee=getattr(callee, "value", None))[1:])


def _with_generator(frame: Frame, node: ast.Call, callee: Static, items: ast.GeneratorExp) -> Value:
    consumer, rest = callee.value, [*node.args[1:], *(keyword.value for keyword in node.keywords)]
    if consumer in (sum, math.prod) and len(rest) == 1 and all(keyword.arg == "start" for keyword in node.keywords):
        return generators.consume(frame, consumer, items, elements.value_of(frame, rest[0]))
    if not rest and any(consumer is known for known in generators.RECIPES):
        return generators.consume(frame, consumer, items)
    with frame.at(items):
        unsupported.refuse(frame, items)


def _method(frame: Frame, receiver: Value, name: str) -> Any:
    """A struct's method, or the function that a built-in method stands for, or the name of a named tuple's."""
    if named_tuples.has_method(receiver, name):
        return name
    struct = receiver.type if isinstance(receiver, Struct | Place) else named_type(receiver)
    if isinstance(struct, StructType):
        method = structs.named_method(frame.unit.struct_item(struct, frame.scope), name)
        return method if method is not None and method.binding != "property" else None
    known = type_of(receiver)
    if (
        name in ("conjugate", "conj")
        and isinstance(known, ScalarType | VectorType)
        and not isinstance(receiver, Static)
    ):
        return complex.conjugate
    if name in ("bit_length", "bit_count") and isinstance(known, ScalarType) and known.kind in "iub":
        return getattr(int, name)
    if name in ("item", "astype") and isinstance(known, ScalarType) and (not known.weak or isinstance(receiver, Mixed)):
        return getattr(np.generic, name)
    if name == "astype" and isinstance(receiver, ir.Expr) and bools.is_numpys(frame.unit, receiver):
        return np.generic.astype
    if isinstance(known, VectorType):
        return _SEQUENCE_METHODS.get(name)
    return numpy_calls.method(name) if isinstance(receiver, AnyArray) else None


def _call_on(frame: Frame, node: ast.Call, receiver: Value, method: FunctionItem) -> Value:
    return call_method(frame, method, *_arguments(frame, node, receiver))


def _dispatch(frame: Frame, node: ast.Call, callee: Value, arguments: list[Value], keywords: Env) -> Value:
    if isinstance(callee, Closure):
        if isinstance(callee.function, Vectorised):
            return _on_each(frame, node, callee.items[0], arguments, keywords, callee.function.result)
        return closures.call(frame, callee, arguments, keywords)
    if (special := structs.method_of(frame, callee, "__call__")) is not None:
        return call_method(frame, special, callee, arguments, keywords)
    if isinstance(callee, Static) and (cls := named_tuples.class_of(callee)):
        return named_tuples.construct(frame, cls, arguments, keywords)
    if isinstance(callee, Static) and callee.value is np.where and len(arguments) == 1 and not keywords:
        callee = Static(np.nonzero)
    function: Any = library.resolved(callee.value) if isinstance(callee, Static) else None
    if isinstance(function, KernelItem):
        raise unsupported.refusal_to_launch(function)
    written: Any = callee.value if isinstance(callee, Static) else None
    if numpy_calls.takes_arrays(written) and written is not np.ndarray.fill:
        arguments = [tensors.as_numbers(frame, argument) for argument in arguments]
        keywords = {name: tensors.as_numbers(frame, argument) for name, argument in keywords.items()}
    if numpy_calls.is_numpys(written) and (out := keywords.pop("out", NONE)) is not NONE and not is_none(out):
        return numpy_calls.stored(frame, out, _dispatch(frame, node, callee, arguments, keywords))
    is_counted = written is np.arange and frame.unit.in_tiles  # a tile computes these sooner than it reads a table
    if not is_counted and numpy_calls.folds(written, [*arguments, *keywords.values()]):
        return objects.fresh(fold(frame, written, arguments, keywords))
    if isinstance(function, Vectorised):
        return _on_each(frame, node, Static(function.function), arguments, keywords, function.result)
    if library.is_elementwise(function) and any(map(is_sequence, arguments)):
        return _on_each(frame, node, callee, arguments, keywords)
    if isinstance(function, FunctionItem | ExternItem):
        call: Any = call_function if isinstance(function, FunctionItem) else call_extern
        return with_rule(frame, function, arguments, keywords, lambda: call(frame, function, arguments, keywords))
    if arguments and isinstance(arguments[0], Mixed) and (function in _BY_TYPE or scalar_type(function)):
        rest = arguments[1:]
        return for_each_type(frame, arguments[0], lambda one: _dispatch(frame, node, callee, [one, *rest], keywords))
    if function is language.Vector and not keywords:
        return structs.make_vector(frame, arguments)
    if (named := named_type(callee)) is not None:
        return _make(frame, named, arguments, keywords)
    if not callable(function) or type(function).__hash__ is None:
        raise NotUsable(f"{describe(callee)} cannot be called", "index an array with square brackets")
    if has_lowering(function):
        return _builtin(CallSite(frame, node, function), arguments, keywords)
    if function in duplicates.FUNCTIONS:
        return duplicates.call(frame, function, arguments, keywords)
    if isinstance(function, np.ufunc) and "dtype" in keywords:
        arguments = numpy_calls.in_type(frame, arguments, keywords.pop("dtype"))
    if operations.supports(function):
        return operators.apply(frame, function, arguments, keywords, node)
    if isinstance(function, enum.EnumMeta) and len(arguments) == 1 and not is_compile_time(arguments[0]):
        return _member_at_run_time(frame, function, arguments[0])
    _require_foldable(node, function, [*arguments, *keywords.values()])
    return objects.fresh(fold(frame, function, arguments, keywords))


@dataclass(frozen=True)
class _EachCall:
    """Its last operand is the function."""

    node: ast.Call

    def __call__(self, frame: Frame, operands: Sequence[Value]) -> Value:
        return _dispatch(frame, self.node, operands[-1], list(operands[:-1]), {})


def _on_each(
    frame: Frame, node: ast.Call, callee: Value, arguments: list[Value], keywords: Env, result: ScalarType | None = None
) -> Value:
    return numpy_calls.on_each(frame, _EachCall(node), cells.frozen(frame, callee), arguments, keywords, result)


def _builtin(site: CallSite, arguments: list[Value], keywords: Env) -> Value:
    result = call_builtin(site, arguments, keywords)
    if site.function is language.store_vector:
        snapshots.note_store(site.frame, snapshots.identities_in(Tuple((*arguments, *keywords.values()))))
    # Python's built-ins return the objects that they are given. Those of `km`, such as a shuffle, make new ones.
    return (
        objects.fresh(result) if str(getattr(site.function, "__module__", "")).startswith(language.__name__) else result
    )


def _make(frame: Frame, wanted: Type, arguments: list[Value], keywords: Env) -> Value:
    if isinstance(wanted, StructType):
        return structs.construct(frame, wanted, arguments, keywords)
    if isinstance(wanted, TensorType):
        raise NotUsable(f"`{wanted}` only names a type", "make the array with NumPy, as in `np.zeros((3, 3))`")
    if isinstance(wanted, VectorType) and not keywords:
        return structs.make_vector(frame, arguments or [operations.constant(0)], wanted)
    if wanted is COMPLEX and keywords:
        return operators.apply(frame, complex, arguments, keywords)
    if not isinstance(wanted, ScalarType) or keywords or len(arguments) > (2 if wanted.kind == "c" else 1):
        raise NotUsable(f"`{wanted}(...)` converts one value", f"write `{wanted}(x)`")
    value = next(iter(arguments), operations.constant(0))
    if len(arguments) == 2 and all(is_number(part) and number_type(part).kind != "c" for part in arguments):
        parts = (operations.convert(frame, as_number(part), real_type(wanted), explicit=True) for part in arguments)
        value = operations.primitive("complex", *parts)
    elif len(arguments) == 2:
        value = operators.apply(frame, complex, arguments)
    special = {"f": "__float__", "c": "__complex__", "b": "__bool__"}.get(wanted.kind, "__int__")
    if (method := structs.method_of(frame, value, special)) is not None:
        value = call_method(frame, method, value)
    if isinstance(value, Static) and isinstance(value.value, str):
        return fold(frame, wanted.python_type, [value])
    if isinstance(value, AnyArray) and not wanted.weak:
        return converted(frame, value, wanted)
    if isinstance(value, Vector):
        return Vector(tuple(operations.convert(frame, as_number(lane), wanted, explicit=True) for lane in value.items))
    if wanted is BOOL:
        return bools.as_python(frame, operators.truth(frame, value))
    return operations.convert(frame, as_number(value, f"`{wanted}(...)`"), wanted, explicit=True)


def _member_at_run_time(frame: Frame, members: Any, value: Value) -> Value:
    if not issubclass(members, int):
        remedy = "derive it from `enum.IntEnum`"
        raise NotUsable(f"a member of `{members.__name__}` must be known at compile time", remedy)
    number = frame.reusable(as_int(frame, value, f"the value of a `{members.__name__}`"))
    if not issubclass(members, enum.Flag):
        is_member = any_of([compute(frame, operator.eq, number, int(member)) for member in members])
        frame.check(is_member, "value", "ValueError", f"{{0}} is not a valid {members.__name__}", (number,))
    return number


def _require_foldable(node: ast.Call, function: Any, arguments: list[Value]) -> None:
    name = ast.unparse(node.func)
    module = getattr(function, "__module__", None) or type(getattr(function, "__self__", function)).__module__
    if getattr(function, "is_comptime", False):
        remedy = "pass constants, or make it a `#[device]` function"
    elif module.startswith("kernelmacro") and not isinstance(function, enum.EnumMeta):
        remedy = "call it before the launch, and pass the result in"
        raise NotUsable(f"`{name}` runs on the host, not in a kernel", remedy)
    elif module.startswith("numpy.random"):
        remedy = "make `rng = km.random.Generator(seed, km.index())`, which has NumPy's methods, such as `rng.random()`"
        raise NotUsable(f"a kernel cannot call `{name}`", remedy)
    elif module in ("builtins", "io", "_io", "_sitebuiltins") and not _is_pure_builtin(function):
        remedy = "the language reference lists the built-in functions that it can"
        raise NotUsable(f"a kernel cannot call `{name}`", remedy)
    elif numpy_calls.is_numpys(function) and not all(map(is_compile_time, arguments)):
        raise library.refusal(name, function)
    elif name.rpartition(".")[2] in _SEQUENCE_METHODS:
        remedy = f"use the built-in `{name.rpartition('.')[2]}`"
    elif any(isinstance(argument, AnyArray) for argument in arguments):
        remedy = "write it as a loop over the elements"
    else:
        remedy = "write it with `math` and NumPy's ufuncs"
    for argument in arguments:
        if not is_compile_time(argument):
            message = f"`{name}` takes only compile-time values, and this {describe(argument)} is not one"
            raise NotUsable(message, remedy)


def _is_pure_builtin(function: Any) -> bool:
    return function in _PURE_BUILTINS or isinstance(getattr(function, "__self__", None), str | bytes | int | float)
