"""Operators and scalar functions whose operands are arrays, or sequences that stand for them."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kernelmacro.compiler.lower.arrays import creation, elementwise, products
from kernelmacro.compiler.lower.calling.symbols import SYMBOL_OF, Function
from kernelmacro.compiler.lower.data.constants import fold, is_compile_time
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.values.kinds import (
    AnyArray,
    Series,
    Tuple,
    Value,
    Vector,
)
from kernelmacro.compiler.lower.values.numbers import (
    as_number,
)
from kernelmacro.compiler.lower.values.types import type_of
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import BOOL

# Arrays of `bool` have NumPy's operators, and a single `bool` has Python's.
_ON_BOOLS: dict[Function, Function] = {
    **{operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply, operator.pow: np.power},
    **{operator.floordiv: np.floor_divide, operator.mod: np.remainder, abs: np.absolute, operator.invert: np.invert},
    **{operator.lshift: np.left_shift, operator.rshift: np.right_shift, operator.neg: np.negative},
}
_FOR_ARRAYS = {"min": "minimum", "max": "maximum", "pow": "power"}


def applies(function: Function, given: Sequence[Value]) -> bool:
    if any(isinstance(value, AnyArray) for value in given):
        return True
    takes_sequences = function is operator.matmul or getattr(function, "__module__", "numpy") == "numpy"
    kinds = Tuple | Series | Vector if function is operator.matmul else Tuple | Series
    return takes_sequences and any(isinstance(value, kinds) for value in given)


@dataclass(frozen=True)
class _OnElements:
    apply: Callable[..., Value]
    function: Function
    keywords: tuple[str, ...]
    node: ast.AST | None = field(compare=False)

    def __call__(self, frame: Frame, numbers: Sequence[Value]) -> Value:
        count, function = len(numbers) - len(self.keywords), self.function
        if all(type_of(number) is BOOL for number in numbers):
            function = _ON_BOOLS.get(function, function)
        return self.apply(
            frame, function, numbers[:count], dict(zip(self.keywords, numbers[count:], strict=True)), self.node
        )


def mapped(
    frame: Frame,
    apply: Callable[..., Value],
    function: Function,
    name: str,
    operands: Sequence[Value],
    keywords: Mapping[str, Value],
    node: ast.AST | None,
) -> Value:
    """`apply` is `operators.apply`, which computes each element."""
    given = [*operands, *keywords.values()]
    module = getattr(function, "__module__", "numpy")
    if all(map(is_compile_time, given)) and not module.startswith("kernelmacro"):
        return fold(frame, function, operands, keywords)
    has_axes = any(not isinstance(value, AnyArray) or value.shape for value in filter(creation.is_sequence, given))
    if has_axes and module in ("math", "cmath", "builtins") and function not in (abs, divmod, pow):
        numpys = _FOR_ARRAYS.get(function.__name__, function.__name__)
        remedy = (
            f"use `np.{numpys}`" if hasattr(np, numpys) else f"write `np.vectorize({module}.{function.__name__})(a)`"
        )
        raise NotUsable(f"{name} takes single numbers, and not arrays", remedy.replace("builtins.", ""))
    given = [creation.as_array(frame, value) if creation.is_sequence(value) else value for value in given]
    if function is operator.matmul:
        return products.matmul(frame, creation.as_array(frame, given[0]), creation.as_array(frame, given[1]))
    for value in given if function in SYMBOL_OF else ():
        if not isinstance(value, AnyArray):
            as_number(value, name)
    return elementwise.mapped(frame, _OnElements(apply, function, tuple(keywords), node), given)
