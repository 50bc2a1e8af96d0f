"""The IR as text, for `expand --emit ir`.

A `!` marks an operation or a loop that is known not to wrap, and a collective that every thread is known to reach.
`{0..9}` is a claim of the range analysis. The statements of an After stand before the statement that holds it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ranges.ranged import Ranged
from kernelmacro.model.types import ScalarType


def show(kernel: ir.Kernel) -> str:
    printer = _Printer()
    lines = [line for function in walk.functions(kernel.function) for line in printer.function(function)]
    over = f" over ({printer.listed(kernel.over)})" if kernel.over else ""
    lints = (f"{level}({lint.lint}): {lint.message}" for level, lint in kernel.lints)
    return "\n".join([*lines, f"kernel {printer.name(kernel.function)}{over}", *lints, ""])


def _type(of: ir.ValueType) -> str:
    if not isinstance(of, ir.Pointer):
        return str(of)
    if isinstance(of, ir.ArrayValue):
        return f"{of.element}{list(of.shape)}"
    arrays = " | ".join(array.name for array in of.arrays)
    return f"*{'mut ' * of.writable}{of.element}" + (
        arrays and f" in {of.space or 'any'} {arrays} align {of.alignment}"
    )


class _Printer:
    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self._counts: dict[str, int] = {}

    def name(self, named: ir.Var | ir.Function | ir.Buffer | ir.Label | ir.After) -> str:
        if named not in self._names:
            stem = "after" if isinstance(named, ir.After) else named.name
            count = self._counts[stem] = self._counts.get(stem, 0) + 1
            self._names[named] = stem if count == 1 else f"{stem}.{count}"
        return self._names[named]

    def listed(self, values: Iterable[ir.Expr]) -> str:
        return ", ".join(map(self._expression, values))

    def _declared(self, variables: Iterable[ir.Var]) -> str:
        return ", ".join(f"{self.name(variable)}: {_type(variable.type)}" for variable in variables)

    def function(self, function: ir.Function) -> Iterator[str]:
        results = f" -> {', '.join(map(_type, function.results))}" if function.results else ""
        yield f"function {self.name(function)}({self._declared(function.parameters)}){results}:"
        yield from self._block(function.body, "    ")
        yield ""

    def _block(self, block: ir.Block, indent: str) -> Iterator[str]:
        for statement in block:
            for after in (after for operand in walk.operands(statement) for after in walk.afters(operand)):
                yield f"{indent}{self.name(after)}:"
                yield from self._block(after.statements, indent + "    ")
            yield f"{indent}{self._statement(statement)}  # line {statement.span.line}"
            for position, inner in enumerate(walk.blocks(statement)):
                yield from [f"{indent}{'else' if isinstance(statement, ir.If) else 'times'}:"] * bool(
                    position and inner
                )
                yield from self._block(inner, indent + "    ")

    def _statement(self, statement: ir.Statement) -> str:
        operands, targets = self.listed(walk.operands(statement)), self._declared(walk.targets(statement))
        assigned = targets and f"{targets} = "
        match statement:
            case ir.Assign():
                return assigned + operands
            case ir.Store(_, target, value):
                return f"{self._expression(target)} = {self._expression(value)}"
            case ir.Check():
                return f"check {self._expression(statement.condition)} else {statement.error}"
            case ir.For():
                return f"for {targets} in range{'!' * statement.exact}({operands}):"
            case ir.Each() | ir.Reduce() | ir.Product():
                word = f"{statement.operation} over" if isinstance(statement, ir.Reduce) else type(statement).__name__
                result = "" if isinstance(statement, ir.Each) else f"{self._declared([statement.target])} = "
                return f"{result}{word.lower()} {', '.join(map(self._axis, statement.axes))}:"
            case ir.Labelled(_, label):
                return f"block {self.name(label)}:"
            case ir.Leave(_, label):
                return f"leave {self.name(label)}"
            case ir.Call(function=callee):
                return (
                    f"{assigned}{self.name(callee) if isinstance(callee, ir.Function) else callee.symbol}({operands})"
                )
            case ir.Intrinsic(name=name, constants=constants, converged=converged):
                return f"{assigned}{name}{'!' * converged}{list(constants) or ''}({operands})"
        return f"{type(statement).__name__.lower()} {operands}".rstrip() + ":" * bool(walk.blocks(statement))

    def _axis(self, axis: ir.Axis) -> str:
        is_plain = axis.capacity is None or isinstance(axis.length, ir.Const)
        return f"{self.name(axis.counter)} < {self._expression(axis.length)}" + f" <= {axis.capacity}" * (not is_plain)

    def _expression(self, node: ir.Expr) -> str:
        match node:
            case ir.Const(value, of):
                return str(value) if of.weak else f"{value}{of}"
            case ir.Var() | ir.Buffer():
                return self.name(node)
            case ir.Position(register, axis):
                return f"{register}.{'xyz'[axis]}"
            case ir.Load(pointer, offset, path):
                return f"{self._expression(pointer)}[{self._expression(offset)}]" + "".join(f".{key}" for key in path)
            case ir.After(_, value):
                return f"{self.name(node)}({self._expression(value)})"
            case Ranged(type=ScalarType(limits=limits), interval=(low, high)):
                return self._expression(node.inner) + f"{{{low}..{high}}}" * ((low, high) != limits)
            case ir.Op(name, operands, of, exact):
                return f"{_type(of) if name == 'convert' else name}{'!' * exact}({self.listed(operands)})"
        word = node.operator if isinstance(node, ir.Logical) else "select"
        return f"{word}({self.listed(walk.children(node))})"
