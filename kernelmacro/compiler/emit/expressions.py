"""The C++ for the expressions of one function. Each has exactly the type of its IR."""

from __future__ import annotations

from collections.abc import Iterable

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.cpp import Code, Precedence
from kernelmacro.compiler.emit.names import Names
from kernelmacro.compiler.emit.program import Program
from kernelmacro.compiler.ir.members import member_path
from kernelmacro.model.diagnostics import Span
from kernelmacro.model.types import F32, I32, ScalarType, real_type

_BUILT_INS = {"thread_idx": "threadIdx", "block_idx": "blockIdx", "block_dim": "blockDim", "grid_dim": "gridDim"}


class Expressions:
    def __init__(self, program: Program, names: Names, span: Span) -> None:
        self.program = program
        self.names = names
        self.span = span  # of the statement being written
        self._given: dict[ir.Var | ir.Buffer | ir.Label, str] = {}

    def name(self, named: ir.Var | ir.Buffer | ir.Label) -> str:
        if isinstance(named, ir.Buffer) and named.space != "local":
            return self.program.buffers[named]
        if named not in self._given:
            self._given[named] = self.names.new(named.name, numbered=isinstance(named, ir.Var) and named.temporary)
        return self._given[named]

    def text(self, expr: ir.Expr) -> str:
        return self.code(expr).text

    def texts(self, exprs: Iterable[ir.Expr]) -> list[str]:
        return list(map(self.text, exprs))

    def code(self, expr: ir.Expr) -> Code:
        match expr:
            case ir.Const():
                return operations.spell_constant(expr)
            case ir.Buffer() if self.program.row_length(expr):
                return Code(f"({self.program.type_name(expr.type)}){self.name(expr)}", Precedence.UNARY)
            case ir.Var() | ir.Buffer():
                return Code(self.name(expr))
            case ir.Position():
                return position(expr, self.program.kernel.block)
            case ir.Load() if self.program.target.traces:
                return Code(f"km::load({self.place(expr)}, {self.program.site(self.span, 'access')})")
            case ir.Load():
                return Code(self.place(expr))
            case ir.Select(condition, if_true, if_false):
                test, taken = (self.code(part).at_least(Precedence.OR) for part in (condition, if_true))
                return Code(f"{test} ? {taken} : {self.text(if_false)}", Precedence.CONDITIONAL)
            case ir.Logical(operator, left, right):
                symbol, precedence = ("&&", Precedence.AND) if operator == "and" else ("||", Precedence.OR)
                sides = (self.code(left), self.code(right))
                texts = (
                    side.text if side.precedence is precedence else side.at_least(Precedence.COMPARISON)
                    for side in sides
                )
                return Code(f" {symbol} ".join(texts), precedence)
            case ir.Op("read_atomically", (ir.Load() as place,)):
                read = f"km::read_atomically({self.place(place)})"
                is_traced = self.program.target.traces
                return Code(f"(km::at({self.program.site(self.span, 'access')}), {read})" if is_traced else read)
            case ir.Op("element_address", (pointer, offset)):
                base = self.code(pointer).at_least(Precedence.SUM)
                return Code(f"{base} + {self._offset(offset).at_least(Precedence.PRODUCT)}", Precedence.SUM)
            case ir.Op("member_address", (pointer, _)) if isinstance(pointer.type, ir.Pointer):
                member = self.program.member_path(pointer.type.element, member_path(expr)[-1:])
                return Code(f"&{self.code(pointer).at_least(Precedence.ATOM)}->{member[1:]}", Precedence.UNARY)
            case ir.Op("reinterpret", (pointer,)):
                base = self.code(pointer).at_least(Precedence.UNARY)
                return Code(f"({self.program.type_name(expr.type)}){base}", Precedence.UNARY)
            case ir.Op("dynamic_shared", (offset,)):
                start = f"km::dynamic_shared() + {self._offset(offset).at_least(Precedence.PRODUCT)}"
                return Code(f"({self.program.type_name(expr.type)})({start.removesuffix(' + 0')})", Precedence.UNARY)
        assert isinstance(expr, ir.Op)
        return operations.spell(expr, [self.code(operand) for operand in expr.operands])

    def place(self, load: ir.Load) -> str:
        assert isinstance(load.pointer.type, ir.Pointer)
        path = self.program.member_path(load.pointer.type.element, load.path)
        match load.offset:  # nvcc shares more of the address arithmetic when it sees the rows
            case ir.Op("add", (ir.Op("multiply", (row, ir.Const(length)), exact=True), column), exact=True):
                if isinstance(load.pointer, ir.Buffer) and self.program.row_length(load.pointer) == length > 0:
                    return f"{self.name(load.pointer)}[{self.text(row)}][{self._offset(column).text}]{path}"
        return f"{self.code(load.pointer).at_least(Precedence.ATOM)}[{self._offset(load.offset).text}]{path}"

    def _offset(self, offset: ir.Expr) -> Code:
        is_small = isinstance(offset, ir.Const) and 0 <= offset.value < 1 << 31
        return Code(str(offset.value)) if isinstance(offset, ir.Const) and is_small else self.code(offset)

    def reported(self, values: Iterable[ir.Expr]) -> list[str]:
        """The values as `km::fail` and `km::print` take them: integers, floats and doubles."""
        plain: list[ir.Expr] = []
        for value in values:
            assert isinstance(value.type, ScalarType)
            if value.type.kind == "c":
                plain += (ir.Op(part, (value,), real_type(value.type)) for part in ("real", "imag"))
            else:
                plain.append(ir.Op("convert", (value,), F32) if value.type.is_narrow_float else value)
        return self.texts(plain)


def position(where: ir.Position, block: tuple[int, int, int] | None) -> Code:
    axis = "xyz"[where.axis]
    if where.register in _BUILT_INS:
        return Code(f"(int){_BUILT_INS[where.register]}.{axis}", Precedence.UNARY)
    if where.register == "lane_id":
        return Code("km::lane_id()")
    if where.register == "cluster_idx":
        return Code(f"km::cluster_idx({where.axis})")
    threads = block[where.axis] if block else f"blockDim.{axis}"
    is_id = where.register == "global_id"
    text = f"blockIdx.{axis} * {threads} + threadIdx.{axis}" if is_id else f"gridDim.{axis} * {threads}"
    return Code(f"(int)({text})", Precedence.UNARY) if where.type is I32 else Code(f"(long long){text}", Precedence.SUM)
