"""Writes the polynomials and tables of the special functions and of the `cpu` back end's elementary functions.

Run it with `python scripts/fit_functions.py`. Each fit is a Chebyshev series, cut where its error is small enough.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp, mpf

PACKAGE = Path(__file__).resolve().parents[1] / "kernelmacro"
NOTICE = "Written by scripts/fit_functions.py, which says what each one stands for."
NODES = 40
mp.dps = 50


class Fit(NamedTuple):
    """A polynomial in `x - centre`. The function may be wrong by `slack` times the type's precision."""

    function: Callable[[Any], Any]
    low: float
    high: float
    slack: float
    centre: float = 0.0
    weight: Callable[[Any], Any] | None = None  # by which the error counts


def chebyshev(points: Iterable[Any], count: int) -> list[list[Any]]:
    """A row of the first Chebyshev polynomials' values for each point."""
    rows = [[mpf(1), point] for point in points]
    for row in rows:
        while len(row) < count:
            row.append(2 * row[1] * row[-1] - row[-2])
    return rows


def series(fit: Fit, tolerance: Any) -> list[Any]:
    """The shortest Chebyshev series that is good enough."""
    nodes = [mp.cospi((k + mpf(0.5)) / NODES) for k in range(NODES)]
    points = [(mpf(fit.low) * (1 - node) + mpf(fit.high) * (1 + node)) / 2 for node in nodes]
    values, rows = list(map(fit.function, points)), chebyshev(nodes, NODES)
    weights = [fit.weight(point) if fit.weight else 1 for point in points]
    # Least squares, by orthogonalising each weighted polynomial against those before it.
    rest, found, basis = [value * weight for value, weight in zip(values, weights, strict=True)], [], []
    for degree in range(NODES - 4):
        column = np.array([row[degree] * weight for row, weight in zip(rows, weights, strict=True)])
        terms = np.array([mpf(k == degree) for k in range(NODES)])
        for earlier, its_terms in basis:
            share = mp.fdot(column, earlier)
            column, terms = column - earlier * share, terms - its_terms * share
        length = mp.norm(list(column))
        basis.append((column / length, terms / length))
        share = mp.fdot(rest, basis[-1][0])
        rest = rest - basis[-1][0] * share
        found.append(basis[-1][1] * share)
        if max(map(abs, rest)) < tolerance:
            return list(sum(found)[: degree + 1])
    raise ArithmeticError(f"no polynomial fits from {fit.low} to {fit.high}")


def coefficients(fit: Fit, bits: int) -> list[float]:
    """With the lowest power first."""
    terms = series(fit, fit.slack * mpf(2) ** -bits)
    width = mpf(fit.high) - fit.low
    node = np.polynomial.Polynomial([(2 * mpf(fit.centre) - fit.low - fit.high) / width, 2 / width])
    before, current, total = node, node**0, 0 * node
    for term in terms:
        before, current, total = current, 2 * node * current - before, total + current * term
    return list(map(float, total.coef))


def of_square(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda z: function(mp.sqrt(z))


def erfcx(x: Any) -> Any:
    return mp.exp(x * x) * mp.erfc(x)


def scaled_erfc(q: Any) -> Any:
    x = 4 * (1 + q) / (1 - q)
    return (1 + 2 * x) * erfcx(x) - 1


def erfinv_of_logarithm(w: Any) -> Any:
    """erfinv(x), for w = -log(1 - x²)."""
    rest = mp.exp(-w) / (1 + mp.sqrt(-mp.expm1(-w)))
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / rest), mp.sqrt(w))


def wave(order: int, x: Any) -> Any:
    """P + iQ of Hankel's expansion, over √π."""
    return mp.sqrt(x / 2) * mp.hankel1(order, x) * mp.expj(mp.pi * (2 * order + 1) / 4 - x)


def without_logarithm(order: int, x: Any) -> Any:
    return (mp.bessely(order, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(order, x) - order / x)) / x**order


def growth(order: int, x: Any) -> Any:
    return mp.besseli(order, x) * mp.sqrt(x) / mp.exp(x)


ELEMENTARY = {
    "exp": Fit(lambda x: (mp.expm1(x) - x) / x**2, -0.3467, 0.3467, 0.1, weight=lambda x: x * x + 0.01),
    "log": Fit(of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3), 0, 0.02944, 0.1, weight=lambda z: z + 0.002),
    "tanh": Fit(of_square(lambda x: (mp.tanh(x) - x) / x**3), 0, 0.390625, 0.15, weight=lambda z: z + 0.02),
    "erf": Fit(of_square(lambda x: mp.erf(x) / x - 1), 0, 1, 0.15),
    "log_erfc": Fit(lambda u: mp.log(mp.erfc(1 + u)), 0, 5, 0.15, weight=lambda u: mp.erfc(1 + u)),
    "scaled_erfc": Fit(scaled_erfc, -7 / 9, 0.75, 0.3),
}
SINES = {  # these are computed in double precision, and need so many bits
    "sin": (Fit(of_square(lambda x: (mp.sin(x) - x) / x**3), 0, 0.617, 0.1, weight=lambda z: z + 0.02), 53),
    "cos": (Fit(of_square(lambda x: (mp.cos(x) - 1 + x * x / 2) / x**4), 0, 0.617, 0.05), 53),
    "sinpi": (Fit(of_square(lambda x: mp.sinpi(x) / x), 0, 0.2502, 0.03), 24),
}
SPECIAL = {
    "ERFCX_FAR": Fit(of_square(lambda u: erfcx(1 / u) / u), 0, 1 / 64, 0.1),
    "ERFINV_NEAR": Fit(lambda w: erfinv_of_logarithm(w) / mp.sqrt(-mp.expm1(-w)), 0, 4, 0.25, 1.0),
    "ERFINV_MIDDLE": Fit(lambda root: erfinv_of_logarithm(root**2) / root, 2, 5, 0.25, 3.5),
    "ERFINV_FAR": Fit(lambda v: erfinv_of_logarithm(mp.exp(v)) / mp.exp(v / 2), 3.21, 6.62, 0.25, 5.0),
    "J0_NEAR": Fit(of_square(lambda x: (mp.j0(x) - 1) / x**2), 0, 25, 0.01, 12.0),
    "J1_NEAR": Fit(of_square(lambda x: (mp.j1(x) / x - 0.5) / x**2), 0, 25, 0.002, 12.0),
    "Y0_NEAR": Fit(of_square(lambda x: without_logarithm(0, x)), 0, 25, 0.2, 12.0),
    "Y1_NEAR": Fit(of_square(lambda x: without_logarithm(1, x)), 0, 25, 0.05, 12.0),
    "P0": Fit(of_square(lambda u: wave(0, 1 / u).real), 0, 0.04, 0.2),
    "Q0": Fit(of_square(lambda u: wave(0, 1 / u).imag / u), 0, 0.04, 1),
    "P1": Fit(of_square(lambda u: wave(1, 1 / u).real), 0, 0.04, 0.2),
    "Q1": Fit(of_square(lambda u: wave(1, 1 / u).imag / u), 0, 0.04, 1),
    "I0_NEAR": Fit(of_square(lambda x: (mp.besseli(0, x) - 1) / x**2), 0, 100, 0.02),
    "I1_NEAR": Fit(of_square(lambda x: (mp.besseli(1, x) / x - 0.5) / x**2), 0, 100, 0.01),
    "I0_FAR": Fit(lambda u: growth(0, 1 / u), 0, 0.1, 0.15, 0.046875),
    "I1_FAR": Fit(lambda u: growth(1, 1 / u), 0, 0.1, 0.15, 0.046875),
}


def listed(numbers: Iterable[float], bits: int, indent: str, suffix: str = "") -> str:
    texts = (str(np.float32(number)) + suffix if bits == 24 else repr(number) for number in numbers)
    return textwrap.fill(", ".join(texts), 118, initial_indent=indent, subsequent_indent=indent)


def pieces(value: Any, *widths: int) -> list[float]:
    """Floats with so many bits each, whose sum is nearest to the value."""
    found = []
    for bits in widths:
        with mp.workprec(bits):
            piece = +value
        found.append(float(piece))
        value -= piece
    return found


def reduced(value: Any, modulus: Any) -> Any:
    return value - modulus * mp.nint(value / modulus)


@mp.workprec(1500)
def reduction_tables() -> str:
    """The leading bits of 2/π add only whole turns to a large argument, so each row leaves out those for its size."""
    doubles = [[float(2 / mp.pi), *pieces(mp.pi / 2, 53, 33, 53)]]
    for exponent in range(20, 1024, 32):
        doubles.append(pieces(reduced(2 / mp.pi, mpf(2) ** (2 + 52 - exponent)) * 2**128, 53, 53, 53, 53))
    floats = [[0.0, *pieces(1 / mp.pi, 53, 53)]]
    floats += [pieces(reduced(1 / mp.pi, mpf(2) ** (1 + 23 - exponent)), 29, 53, 53) for exponent in (40, 70, 100)]
    tables = []
    for name, rows in ("QUARTER_TURNS", doubles), ("HALF_TURNS", floats):
        lines = "".join(f"    {', '.join(map(repr, row))},\n" for row in rows)
        tables.append(f"// helper: {name}\nconstexpr double {name}[] = {{\n{lines}}};\n")
    return "\n".join(tables)


def header() -> str:
    def function(name: str, fit: Fit, bits: int, stored: int) -> str:
        of, numbers = "float" if stored == 24 else "double", listed(coefficients(fit, bits), stored, " " * 8, "f")
        return f"__forceinline__ {of} {name}_fit({of} x) {{\n    return km::polynomial(x,\n{numbers});\n}}\n"

    bodies = {name: function(name, fit, 24, 24) + function(name, fit, 53, 53) for name, fit in ELEMENTARY.items()}
    bodies |= {name: function(name, fit, bits, 53) for name, (fit, bits) in SINES.items()}
    helpers = [f"// helper: {name}_fit\n{body}" for name, body in bodies.items()]
    return "\n".join([f"// The polynomials and tables of elementary.h. {NOTICE}\n", *helpers, reduction_tables()])


def module() -> str:
    text = f'"""Arguments for `reals.polynomial`. {NOTICE}"""\n\n'
    for name, fit in SPECIAL.items():
        single, double = (listed(coefficients(fit, bits)[::-1], bits, "    ") for bits in (24, 53))
        text += f"{name} = {fit.centre}, (\n{single}\n), (\n{double}\n)\n"
    return text


if __name__ == "__main__":
    (PACKAGE / "native/cpu/fits.h").write_text(header(), encoding="utf-8")
    (PACKAGE / "library/special/fits.kpy").write_text(module(), encoding="utf-8")
