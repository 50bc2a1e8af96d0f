"""Writes into each pointer's type the arrays that it may point into, and its alignment.

Lowering cannot, since it shares a function among the calls that pass it different arrays.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.model.layout import layout

# What holds a pointer: a function's variable, or its result of that number.
_Holder = tuple[ir.Function, ir.Var | int]


def resolve_pointers(kernel: ir.Kernel) -> ir.Kernel:
    resolver = _Resolver(kernel)
    function = resolver.rewritten[kernel.function]
    arguments, shared = function.parameters[: len(kernel.arguments)], tuple(map(resolver.buffer, kernel.shared))
    return replace(kernel, function=function, arguments=arguments, shared=shared)


class _Resolver:
    """A variable has one type throughout, which covers every value that it is given."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self._numbers: dict[ir.Allocation, int] = {}
        self._starts: dict[ir.Expr, ir.Pointer] = {}  # of the arrays as wholes
        self._types: dict[_Holder, ir.Pointer] = {}
        for argument in filter(_is_pointer, kernel.arguments):
            self._types[kernel.function, argument] = self._start(argument, argument.name, "argument")
        functions = walk.functions(kernel.function)
        flows = [flow for function in reversed(functions) for flow in self._flows(function)]
        while sum(self._widen(*flow) for flow in flows):
            pass
        self._variables: dict[_Holder, ir.Var] = {}
        self._buffers: dict[ir.Buffer, ir.Buffer] = {}
        self.rewritten: dict[ir.Function, ir.Function] = {}
        for function in functions:
            self.rewritten[function] = replace(
                function,
                parameters=tuple(self._variable(function, each) for each in function.parameters),
                results=tuple(self._types.get((function, number), of) for number, of in enumerate(function.results)),
                body=walk.map_statements(function.body, partial(self._statement, function)),
            )

    def buffer(self, buffer: ir.Buffer) -> ir.Buffer:
        return self._buffers.setdefault(buffer, replace(buffer, type=self._start(buffer, buffer.name, buffer.space)))

    def _start(self, whole: ir.Expr, name: str, space: ir.Space) -> ir.Pointer:
        if whole not in self._starts:
            assert isinstance(whole.type, ir.Pointer)
            array = ir.Allocation(name, space, whole.type.writable)
            self._numbers[array] = len(self._numbers)
            shared = whole.alignment if isinstance(whole, ir.Buffer) and space == "shared" else 0
            alignment = max(shared, layout(whole.type.element).alignment)
            self._starts[whole] = replace(whole.type, arrays=(array,), alignment=alignment)
        return self._starts[whole]

    def _flows(self, function: ir.Function) -> Iterator[tuple[_Holder, ir.ValueType, ir.Function, ir.Expr | int]]:
        """Each holder with its type, and a function with the expression or result of it that the holder is given."""
        if not any(isinstance(each, ir.Return) for each in walk.statements(function.body)):
            for number, of in enumerate(function.results):  # it always faults, but its callers' code goes on
                if isinstance(of, ir.Pointer):
                    yield (function, number), of, function, ir.Buffer("unreached", of, "local", 1)
        for statement in walk.statements(function.body):
            match statement:
                case ir.Assign(_, target, value) if _is_pointer(target):
                    yield (function, target), target.type, function, value
                case ir.Call(_, results, ir.Function() as callee, arguments):
                    passed = zip(callee.parameters, arguments, strict=True)
                    yield from (((callee, to), to.type, function, value) for to, value in passed if _is_pointer(to))
                    yield from (((function, to), to.type, callee, n) for n, to in enumerate(results) if _is_pointer(to))
                case ir.Return(_, values):
                    returned = ((number, value) for number, value in enumerate(values) if _is_pointer(value))
                    yield from (((function, n), function.results[n], function, value) for n, value in returned)

    def _widen(self, holder: _Holder, declared: ir.ValueType, function: ir.Function, value: ir.Expr | int) -> bool:
        """Returns whether the holder's type has changed."""
        old = self._types.get(holder)
        new = self._types[holder] = self._joined(declared, old, self._type(function, value))
        return old is None or (new.arrays, new.alignment) != (old.arrays, old.alignment)

    def _joined(self, declared: ir.ValueType, *given: ir.Pointer | None) -> ir.Pointer:
        assert isinstance(declared, ir.Pointer)
        known = [each for each in given if each]
        arrays = sorted({array for each in known for array in each.arrays}, key=self._numbers.__getitem__)
        return replace(declared, arrays=tuple(arrays), alignment=math.gcd(*(each.alignment for each in known)))

    def _type(self, function: ir.Function, pointer: ir.Expr | int) -> ir.Pointer | None:
        match pointer:
            case ir.Var() | int():
                return self._types.get((function, pointer))
            case ir.Buffer():
                return self._start(pointer, pointer.name, pointer.space)
            case ir.Op("element_address", (base, offset), ir.Pointer(element)):
                start, step = self._type(function, base), layout(element).itemsize * _known_factor(offset)
                return start and replace(start, alignment=start.alignment and math.gcd(start.alignment, step))
            case ir.Op("member_address", (base, _), ir.Pointer(element) as member):
                start = self._type(function, base)
                return start and replace(member, arrays=start.arrays, alignment=layout(element).alignment)
        arms = (self._type(function, arm) for arm in walk.children(pointer) if _is_pointer(arm))
        return self._joined(pointer.type, *arms)

    def _variable(self, function: ir.Function, variable: ir.Var) -> ir.Var:
        if (key := (function, variable)) in self._types and key not in self._variables:
            self._variables[key] = replace(variable, type=self._types[key])
        return self._variables.get(key, variable)

    def _expression(self, function: ir.Function, expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Var):
            return self._variable(function, expr) if _is_pointer(expr) else expr
        if isinstance(expr, ir.Buffer):
            return self.buffer(expr)
        changed = walk.map_children(expr, partial(self._expression, function))
        if not _is_pointer(expr):
            return changed
        return replace(changed, type=self._type(function, expr) or expr.type)  # type: ignore[arg-type]

    def _statement(self, function: ir.Function, statement: ir.Statement) -> ir.Statement:
        statement = walk.map_operands(statement, partial(self._expression, function))
        if isinstance(statement, ir.Assign) and _is_pointer(statement.target):
            return replace(statement, target=self._variable(function, statement.target))
        if isinstance(statement, ir.Call) and isinstance(callee := statement.function, ir.Function):
            results = tuple(self._variable(function, each) for each in statement.results)
            return replace(statement, results=results, function=self.rewritten[callee])
        return statement


def _is_pointer(value: ir.Expr) -> bool:
    return isinstance(value.type, ir.Pointer)


def _known_factor(offset: ir.Expr) -> int:
    """A factor of the offset. Its powers of two survive wrapping, and only those matter."""
    match offset:
        case ir.Const(value):
            return int(value)
        case ir.Op("multiply", operands):
            return math.prod(map(_known_factor, operands))
        case ir.Op("add" | "subtract", operands):
            return math.gcd(*map(_known_factor, operands))
    return 1
