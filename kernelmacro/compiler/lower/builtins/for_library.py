"""The built-in functions that only the library calls."""

from __future__ import annotations

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.arrays import broadcasting
from kernelmacro.compiler.lower.arrays.creation import as_array, is_sequence, shape_argument
from kernelmacro.compiler.lower.calling import operators
from kernelmacro.compiler.lower.calling.builtin_registry import CallSite, builtin
from kernelmacro.compiler.lower.calling.functions import call_function
from kernelmacro.compiler.lower.data.constants import is_compile_time, lift, unlift
from kernelmacro.compiler.lower.data.rearranging import lazy, operand_array, with_lengths
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.state.lengths import Unclipped
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.values.kinds import NONE, AnyArray, Lazy, Tuple, Unknown, Value
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.frontend.items import FunctionItem, NotUsable
from kernelmacro.language import for_library
from kernelmacro.model.types import BOOL


@builtin(for_library.require)
def _require(site: CallSite, condition: Value, problem: Value, remedy: Value) -> Value:
    holds = operators.truth(site.frame, condition)
    if holds == ir.FALSE:
        site.frame.add_return(Unknown())  # what follows would only report the same mistake in other words
        raise NotUsable(unlift(problem), unlift(remedy))
    site.frame.check(holds, "value", "ValueError", unlift(problem))
    return NONE


@builtin(for_library.is_constant)
def _is_constant(site: CallSite, value: Value) -> Value:
    return ir.Const(is_compile_time(value), BOOL)


@builtin(for_library.capacities)
def _capacities(site: CallSite, array: Value) -> Value:
    lengths = sweeps.lengths_of(site.frame, as_array(site.frame, array))
    return lift(site.frame, tuple(None if count.capacity is None else int(count.capacity) for count in lengths))


@builtin(for_library.unclipped)
def _unclipped(site: CallSite, array: AnyArray) -> Value:
    frame, problem = site.frame, "a slice of length {1} was clipped to the length {0}"
    lengths = [
        broadcasting.agreed(frame, count, sweeps.fixed(int(count.capacity)), problem)
        if count.constant is None and isinstance(count.capacity, Unclipped)
        else count
        for count in sweeps.lengths_of(frame, array)
    ]
    return with_lengths(array, lengths)


@builtin(for_library.with_shape)
def _with_shape(site: CallSite, array: AnyArray, shape: Tuple, problem: Value) -> Value:
    frame = site.frame
    pairs = zip(sweeps.lengths_of(frame, array), shape_argument(frame, shape), strict=True)
    return with_lengths(array, [broadcasting.agreed(frame, *pair, unlift(problem)) for pair in pairs])


@builtin(for_library.for_each)
def _for_each(site: CallSite, function: Value, values: Value, *whole: Value) -> Value:
    frame, item = site.frame, unlift(function)
    if not is_sequence(values):
        return call_function(frame, item, [values, *whole])
    array = as_array(frame, values)
    with frame.writing([]):
        sample = call_function(frame, item, [ir.Var("element", sweeps.element_type(array)), *whole])
    of = ir.number_type(as_number(sample)).sized
    return lazy(frame, _result_for, item, [array, *whole], sweeps.lengths_of(frame, array), of)


def _result_for(frame: Frame, results: Lazy, indices: sweeps.Indices) -> ir.Expr:
    assert isinstance(results.settings, FunctionItem)
    arguments = [sweeps.element(frame, operand_array(results), indices), *results.operands[1:]]
    return operations.convert(frame, as_number(call_function(frame, results.settings, arguments)), results.element)
