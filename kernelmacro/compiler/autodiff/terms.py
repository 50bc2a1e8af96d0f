"""Writing IR as one writes formulas: a `Term` is an expression with operators, and a `Writer` takes statements."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.compiler.operations import equals
from kernelmacro.compiler.operations.table import any_of, both, typed
from kernelmacro.model.diagnostics import CompileError, Diagnostic, Span
from kernelmacro.model.types import F32, I32, INT, U32, ScalarType

Like: TypeAlias = "Term | ir.Expr | float"
ALL_LANES = typed(-1, U32)
ASSUMPTION = "assume"  # the kind of a Check that stands for an Assume until the derived kernel is complete


def refusal(span: Span, message: str, remedy: str) -> CompileError:
    return CompileError([Diagnostic(span, message, remedy)])


def wide(of: ir.ValueType) -> ScalarType:
    """The type of the derivatives of a number, or of an array's elements."""
    number = of.element if isinstance(of, ir.ArrayValue) else of
    assert isinstance(number, ScalarType)
    return F32 if number.is_narrow_float else number.sized


def is_inexact(of: ir.ValueType) -> bool:
    number = of.element if isinstance(of, ir.ArrayValue) else of
    return isinstance(number, ScalarType) and number.kind in "fc"


def blank(of: ir.ValueType) -> ir.Expr:
    """What a variable holds on a path where nothing reads it."""
    return typed(0, of) if isinstance(of, ScalarType) else ir.Op("undefined", (), of)


def _operator(name: str, *, is_reflected: bool = False) -> Callable[[Any, Any], Term]:
    return lambda one, other: apply(name, other, one) if is_reflected else apply(name, one, other)


class Term:
    """A Python number takes the type of the other operand. Arithmetic on integers is promised not to wrap."""

    def __init__(self, expr: ir.Expr) -> None:
        self.expr = expr

    @property
    def type(self) -> ScalarType:
        return ir.number_type(self.expr)

    __add__, __radd__ = _operator("add"), _operator("add", is_reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", is_reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", is_reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    def __neg__(self) -> Term:
        return apply("negative", self)

    def __and__(self, other: Like) -> Term:
        return Term(both(self.expr, plain(other)))

    def __or__(self, other: Like) -> Term:
        return Term(any_of(self.expr, plain(other)))

    def __invert__(self) -> Term:
        return Term(ir.negation(self.expr))

    def to(self, of: ScalarType) -> Term:
        """A complex number becomes a real one by losing its imaginary part."""
        value = apply("real", self) if self.type.kind == "c" != of.kind else self
        return Term(operations.cast(value.expr, of))


def plain(value: Like, of: ScalarType = INT) -> ir.Expr:
    return value.expr if isinstance(value, Term) else value if isinstance(value, ir.Expr) else typed(value, of)


def _alike(operands: Sequence[Like]) -> list[ir.Expr]:
    types = [ir.number_type(plain(each)) for each in operands if isinstance(each, Term | ir.Expr)] or [INT]
    of = next((each for each in types if each.kind == "c"), types[0])
    values = [plain(each, of) for each in operands]
    return [operations.cast(each, of) for each in values] if of.kind == "c" else values


def apply(name: str, *operands: Like) -> Term:
    values = _alike(operands)
    if name not in ("add", "subtract", "multiply") or not ir.number_type(values[0]).is_integer:
        return Term(operations.primitive(name, *values))
    left, right = values
    neutral = name == "multiply"
    if equals(right, neutral) or (neutral and equals(left, 0)):
        return Term(left)
    if (name != "subtract" and equals(left, neutral)) or (neutral and equals(right, 0)):
        return Term(right)
    result = operations.primitive(name, left, right)
    return Term(ir.Op(name, (left, right), result.type, exact=True) if isinstance(result, ir.Op) else result)


def where(condition: Like, if_true: Like, if_false: Like) -> Term:
    return Term(operations.select(plain(condition), *_alike((if_true, if_false))))


def position(register: ir.Register, axis: int = 0) -> Term:
    return Term(ir.Position(register, axis, I32)).to(INT)


def thread_in_block() -> tuple[Term, Term]:
    """The thread's number in its block, and the number of threads."""
    (x, y, z), (width, height, depth) = ([position(name, axis) for axis in range(3)] for name in _BLOCK)
    return (z * height + y) * width + x, width * height * depth


_BLOCK: tuple[ir.Register, ...] = ("thread_idx", "block_dim")


def element_of(array: ir.Expr, indices: Sequence[Like], address: ScalarType) -> ir.Load:
    """An element of an array value. There are no indices for its axes of length 1."""
    of, offset, stride = array.type, Term(typed(0, address)), 1
    assert isinstance(of, ir.ArrayValue)
    for index, length in zip(reversed(indices), (n for n in reversed(of.shape) if n != 1), strict=True):
        offset, stride = Term(plain(index)).to(address) * stride + offset, stride * length
    return ir.Load(array, offset.expr, (), of.element)


class Writer(Builder):
    def __init__(self, span: Span, address: ScalarType, *, on_gpu: bool = False) -> None:
        super().__init__(span, [])
        self.address, self.on_gpu = address, on_gpu

    def take_for_granted(self, *facts: Term) -> None:
        self.extend([ir.Check(self.span, fact.expr, ASSUMPTION, "", "") for fact in facts])

    def copy(self, value: Like, name: str = "t") -> ir.Var:
        """A variable that has the value as it is now, and keeps it."""
        value = plain(value)
        variable = ir.Var(name, value.type, temporary=not isinstance(value.type, ir.ArrayValue))
        self.emit(ir.Assign(self.span, variable, value))
        return variable

    def let(self, value: Like, name: str = "t") -> Term:
        value = plain(value)
        return Term(value if isinstance(value, ir.Var | ir.Const) else self.copy(value, name))

    def cell(self, name: str, value: Like) -> ir.Var:
        """A variable to be assigned again. No pass moves its first value to where it is used."""
        self.set(variable := ir.Var(name, plain(value).type), value)
        return variable

    def set(self, target: ir.Var | ir.Load, value: Like) -> None:
        given = plain(value, target.type if isinstance(target.type, ScalarType) else INT)
        if isinstance(target, ir.Var):
            self.emit(ir.Assign(self.span, target, given))
        else:
            self.emit(ir.Store(self.span, target, given))

    def call(self, name: str, *operands: Like, gives: ScalarType | None = None, flag: bool | None = None) -> Term:
        """An intrinsic with one result, which has the type of the first operand unless that is given."""
        values = [plain(each) for each in operands]
        result = gives or ir.number_type(values[0])
        return Term(self.intrinsic(name, values, [result], () if flag is None else (flag,))[0])

    @contextmanager
    def only_if(self, condition: Like) -> Iterator[None]:
        if plain(condition) == ir.TRUE:
            yield
        else:
            with self.when(plain(condition)):
                yield

    @contextmanager
    def looping(self, start: Like, stop: Like, step: Like = 1, direction: int = 1) -> Iterator[Term]:
        bounds = plain(start), self.let(stop, "stop").expr, plain(step)
        self.emit(loop := ir.For(self.span, ir.Var("k", INT), *bounds, [], direction, exact=True))
        with self.writing(loop.body):
            yield Term(loop.counter)

    @contextmanager
    def repeating(self, condition: Like) -> Iterator[None]:
        self.emit(loop := ir.While(self.span, plain(condition), []))
        with self.writing(loop.body):
            yield

    @contextmanager
    def each(self, axes: Sequence[ir.Axis]) -> Iterator[None]:
        if not axes:
            yield
            return
        self.emit(sweep := ir.Each(self.span, tuple(axes), []))
        with self.writing(sweep.body):
            yield

    @contextmanager
    def each_element(self, of: ir.ValueType) -> Iterator[list[ir.Var]]:
        """For the whole of an array value, with any padding."""
        assert isinstance(of, ir.ArrayValue)
        axes = [ir.Axis(ir.Var("k", INT), ir.Const(length, INT), length) for length in of.shape if length != 1]
        with self.each(axes):
            yield [axis.counter for axis in axes]

    def zeros(self, name: str, like: ir.ValueType) -> ir.Var:
        """An array for the derivatives of one of that type."""
        assert isinstance(like, ir.ArrayValue)
        array = self.cell(name, blank(ir.ArrayValue(wide(like), shape=like.shape)))
        with self.each_element(like) as at:
            self.set(element_of(array, at, self.address), 0)
        return array
