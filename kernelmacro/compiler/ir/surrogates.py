"""Two operations that tell `autodiff` a value's derivative. Lowering writes them only for a derived kernel."""

from __future__ import annotations

from kernelmacro.compiler import ir

DERIVED_AS = "derived_as"
NO_DERIVATIVE = "no_derivative: "  # and then what has none


def derived_as(value: ir.Expr, surrogate: ir.Expr) -> ir.Expr:
    """The value, with the derivative of a *surrogate*, which is never computed itself."""
    return ir.Op(DERIVED_AS, (value, surrogate), value.type) if ir.number_type(value).kind in "fc" else value


def constant(value: ir.Expr) -> ir.Expr:
    return value if isinstance(value, ir.Const) else derived_as(value, ir.FALSE)


def refused(source: ir.Expr, subject: str) -> ir.Expr:
    """A surrogate that is an error wherever the source matters."""
    return ir.Op(NO_DERIVATIVE + subject, (source,), source.type) if ir.number_type(source).kind in "fc" else ir.FALSE
