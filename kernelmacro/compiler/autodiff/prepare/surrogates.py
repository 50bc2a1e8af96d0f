"""Gives each extreme or product over many values the derivative of a sum, which is all that both modes need know."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.rewriting import rewritten, substituted
from kernelmacro.compiler.autodiff.terms import Term, Writer, blank, is_inexact, where, wide
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Derivative
from kernelmacro.compiler.ir.surrogates import constant, derived_as
from kernelmacro.model.types import F32, F64, INT

_EXTREMES = ("minimum", "maximum", "fmin", "fmax")


def with_surrogates(body: ir.Block) -> ir.Block:
    writes = Counter(target for each in walk.statements(body) for target in walk.targets(each))

    def changed(statement: ir.Statement) -> ir.Block:
        writer = Writer(statement.span, INT)
        match statement:
            case ir.Reduce(_, target, operation, body=[*_, ir.Give()]) if operation in _EXTREMES and is_inexact(
                target.type
            ):
                _extreme_of_array(writer, statement, writes)
            case ir.Intrinsic(_, [result]) if is_inexact(result.type) and statement.spec.derivative in _OF_THREADS:
                _of_threads(writer, statement)
        return writer.block or [statement]

    return rewritten(body, changed)


_OF_THREADS = (Derivative.EXTREME, Derivative.PRODUCT)


def _unfused(expr: ir.Expr) -> ir.Expr:
    expr = walk.map_children(expr, _unfused)
    is_product = isinstance(expr, ir.Op) and expr.name == "multiply" and ir.number_type(expr).sized in (F32, F64)
    return replace(expr, name="strict_multiply") if isinstance(expr, ir.Op) and is_product else expr


def _extreme_of_array(writer: Writer, sweep: ir.Reduce, writes: Counter[ir.Var]) -> None:
    """The elements that tie share the derivative evenly. To be found again, each must be rounded in the same way."""
    exact = walk.map_statements(sweep.body, lambda each: walk.map_operands(each, _unfused))
    inner = Counter(target for each in walk.statements(exact) for target in walk.targets(each))
    own = [*(axis.counter for axis in sweep.axes), *(each for each, count in inner.items() if count >= writes[each])]
    best, of = replace(sweep.target), wide(sweep.target.type)
    writer.emit(replace(sweep, target=best, body=exact))

    def over_ties(*, counts: bool) -> Term:
        total = ir.Var("t", of, temporary=True)
        (again,) = substituted([replace(sweep, body=exact)], {each: replace(each) for each in own})
        assert isinstance(again, ir.Reduce)
        (given,) = walk.operands(again.body.pop())
        with writer.writing(again.body):
            term = writer.let(Term(given).to(of))
            writer.emit(ir.Give(sweep.span, where(term == Term(best), Term(blank(of)) + 1 if counts else term, 0).expr))
        writer.emit(replace(again, target=total, operation="add", identity=blank(of)))  # type: ignore[arg-type]
        return Term(total)

    share = over_ties(counts=False) / over_ties(counts=True)
    writer.set(sweep.target, derived_as(best, share.expr))


def _of_threads(writer: Writer, call: ir.Intrinsic) -> None:
    (result,), (given, *mask), of = call.results, call.arguments, wide(call.results[0].type)
    given, mask = writer.copy(given), [writer.let(each).expr for each in mask]
    combined, value, one = writer.call(call.name, given, *mask), writer.let(Term(given).to(of)), Term(blank(of)) + 1

    def total(term: Term) -> Term:
        return writer.call(f"{call.name.partition('_')[0]}_sum", term, *mask)

    if call.spec.derivative is Derivative.EXTREME:
        is_tied = writer.let(Term(given) == combined)
        surrogate = total(where(is_tied, value, 0)) / total(where(is_tied, one, 0))
    else:
        is_zero = writer.let(value == 0)
        factor = writer.let(where(is_zero, one, value))
        others = writer.call(call.name, factor, *mask) / factor
        is_alone = total(where(is_zero, 1, 0)) == where(is_zero, 1, 0)
        surrogate = total(Term(constant(where(is_alone, others, 0).expr)) * value)
    writer.set(result, derived_as(combined.expr, surrogate.expr))
