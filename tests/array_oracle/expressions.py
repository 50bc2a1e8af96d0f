"""Draws expressions, and tries each on NumPy's values, so that its shapes and types fit together."""

import numpy as np

from array_oracle.program import ARRAYS, NAMES, TYPES

_COMMON_TYPES = (*TYPES, *("f32", "f64", "i32") * 4)
_BOUNDS = ("", "", "", "1", "2", "3", "n", "m", "n + 2", "-1", "-2", "-m", "9")
_SLICES = (":", "::-1", "1:", ":-1", ":3", ":2", "n:n + 2", "m:m + 1", ":m", "::2", "n:")
_ATTEMPTS = 12


def draw_type(random):
    return random.choice(_COMMON_TYPES)


def kind_of(value):
    kind = np.asarray(value).dtype.kind
    return "f" if kind == "V" else kind


def is_exact(value):
    """Whether it is so small that sums of such values are exact, even in `bf16`."""
    array = np.asarray(value)
    if array.ndim > 3 or array.dtype == object:
        return False
    return kind_of(array) in "biu" or not (np.abs(array.astype(complex)) > (20 if array.itemsize < 4 else 500)).any()


class Unfit(Exception):
    """The draw is no good."""


class Expressions:
    """`values` has the present value of each name."""

    def __init__(self, random, values):
        self.random, self.values, self.names = random, values, []

    def value(self, text):
        return eval(text, self.values)

    def attempt(self, draw, accept=lambda value: True):
        for _ in range(_ATTEMPTS):
            try:
                if is_exact(value := self.value(text := draw())) and accept(value):
                    return text
            except (ValueError, TypeError, IndexError, OverflowError, Unfit):
                pass
        raise Unfit

    def pick(self, *choices):
        return self.random.choice(choices)

    def name(self):
        return self.random.choice(self.names if self.names and self.random.random() < 0.6 else list(ARRAYS))

    def array(self, depth, accept=lambda value: True):
        def draw():
            if depth <= 0:
                return self.view(self.name()) if self.random.random() < 0.5 else self.name()
            forms = [self._arithmetic] * 4 + [self._function, self._reduction, self._view] * 2
            return self.pick(*forms, self._creation, self._gather, self._product, self._call)(depth - 1)

        return self.attempt(draw, lambda value: np.ndim(value) > 0 and accept(value))

    def number(self, depth):
        if self.random.random() < 0.6:
            return self.pick("1", "2", "3", "m", "n", "2.0", "(-1.0)", "f32(2)", "i16(3)", "f64(1)")
        if depth > 0:
            return self.attempt(lambda: self._reduction(depth - 1), lambda value: not np.ndim(value))
        name = self.name()
        return f"{name}[{', '.join(self.pick('0', '0', '1', '-1', 'n') for _ in self.values[name].shape)}]"

    def operand(self, depth, shape=None):
        """A number, or an array that broadcasts with the shape."""
        if self.random.random() < 0.25:
            return self.number(depth)
        return self.array(self.random.randint(0, depth), lambda x: np.broadcast_shapes(x.shape, shape or ()) != ())

    def slice(self):
        if self.random.random() < 0.75:
            return self.pick(*_SLICES)
        return f"{self.pick(*_BOUNDS)}:{self.pick(*_BOUNDS)}{self.pick('', '', ':2', ':-1', ':m', ':-2')}"

    def key(self, rank):
        parts = [self.slice() if self.random.random() < 0.7 else self.pick("0", "1", "-1", "m") for _ in range(rank)]
        parts = parts[: self.random.randint(1, rank)]
        for extra in "None", "...":
            if self.random.random() < 0.15:
                parts.insert(self.random.randint(0, len(parts)), extra)
        return ", ".join(parts)

    def fancy_key(self, x):
        mask = f"{x} {self.pick('>', '<', '!=')} {self.pick(0, 1, 2)}"
        positions = self.pick("places", "places[:2]", "[1, 0, 1]", "np.arange(m)", "places[:, None]", "-places - 1")
        keys = [mask, positions, f"..., {positions}", f"{self.name()} > 0", f"{positions}, {self.slice()}"]
        keys += [f"{positions}, places", f"0, {positions}", f"{positions}, ..., m", f":, {self.pick('b', 'v')} > 0"]
        return self.pick(*keys)

    def axis(self, x):
        rank = self.value(x).ndim
        return self.random.randrange(-rank, rank)

    def view(self, x):
        shape = self.value(x).shape
        if self.random.random() < 0.6:
            return f"{x}[{self.key(len(shape))}]"
        lengths = self.pick("-1", "-1, 1", "2, -1", "-1, 2", "1, -1", f"*{x}.shape[::-1]" if x.isidentifier() else "-1")
        return self.pick(
            *(f"{x}.T", f"{x}.T", f"{x}.reshape({lengths})", f"{x}.reshape({lengths})", f"{x}.ravel()"),
            *(f"np.flip({x}, {self.axis(x)})", f"np.swapaxes({x}, 0, -1)", f"np.expand_dims({x}, {self.axis(x)})"),
            *(f"{x}.diagonal({self.pick(0, 1, -1)}).copy()", f"{x}[slice(1, None)]", f"{x}[...]"),
        )

    def _view(self, depth):
        return self.view(self.array(depth))

    def _gather(self, depth):
        x = self.array(depth) if self.random.random() < 0.3 else self.name()
        return f"{x}[{self.fancy_key(x)}]"

    def _pair(self, depth):
        x = self.array(depth)
        pair = [x, self.operand(depth, self.value(x).shape)]
        self.random.shuffle(pair)
        return pair

    def _arithmetic(self, depth):
        x, y = self._pair(depth)
        symbol = self.pick(*"+-*" * 4, "&", "|", "^", "<", ">=", "==", "!=", "//", "%", "**", ">>")
        if symbol in ("//", "%") and self.random.random() < 0.9:
            y = self._divisor(y)
        return f"({x} {symbol} {self.pick('2', '3') if symbol in ('**', '>>') else y})"

    def _divisor(self, x):
        """In a kernel, `abs` of a single `bool` is Python's."""
        return f"({x} + 1)" if kind_of(self.value(x)) == "b" else f"(abs({x}) + 1)"

    def conversion(self, x):
        """A type to which NumPy defines the conversion of every value."""
        name = draw_type(self.random)
        source, target = kind_of(self.value(x)), kind_of(NAMES[name](0))
        if (source == "c" and target != "c") or (source == "f" and target in "iu"):
            raise Unfit
        return name

    def _function(self, depth):
        x = self.array(depth)
        y, z = (self.operand(0, self.value(x).shape) for _ in range(2))
        return self.pick(
            lambda: self.pick(f"(-{x})", f"abs({x}.real)", f"(~{x})", f"{x}.copy()", f"np.isnan({x})", f"{x}.imag"),
            lambda: f"np.{self.pick('sign', 'square', 'logical_not', 'floor', 'conj')}({x}.real)",
            lambda: f"np.{self.pick('maximum', 'minimum', 'fmax', 'add', 'logical_and', 'multiply')}({x}, {y})",
            lambda: f"np.where({x} > 0, {y}, {z})",
            lambda: f"np.where({y} > 0, {x}, {z})",
            lambda: f"np.clip({x}, {self.pick('0', y, 'None')}, {self.pick('2', z)})",
            lambda: f"{x}.astype({self.conversion(x)})",
            lambda: f"{x}.astype({self.conversion(x)})",
            lambda: f"np.fmin(abs({x}.real), 9).astype({draw_type(self.random)})",
        )()

    def _reduction(
        self, depth, names=("sum",) * 4 + ("prod", "min", "max", "argmin", "argmax", "any", "all", "cumsum")
    ):
        x, name, options = self.array(depth), self.pick(*names), []
        if self.random.random() < 0.7:
            options.append(f"axis={self.axis(x) if self.random.random() < 0.85 else '(0, -1)'}")
        if self.random.random() < 0.3:
            options.append("keepdims=True")
        if name in ("sum", "prod", "cumsum") and self.random.random() < 0.25:
            options.append(f"dtype={self.conversion(x)}")
        if name in ("sum", "min", "max") and self.random.random() < 0.1:
            options.append("initial=1")
        if name in ("var", "std") and self.random.random() < 0.3:
            options.append("ddof=1")
        return self.pick(f"{x}.{name}({', '.join(options)})", f"np.{name}({', '.join([x, *options])})")

    def _product(self, depth):
        x = self.array(depth)
        return f"({x} @ {self.array(self.random.randint(0, depth), lambda y: (self.value(x) @ y) is not None)})"

    def _creation(self, depth):
        x, of = self.array(depth), draw_type(self.random)
        shape = self.pick("3", "4", "(3, 4)", "(2, 1)", "m", "len(b)", "a.shape", "0")

        def partner():
            return self.array(0, lambda y: y.shape == self.value(x).shape)

        return self.pick(
            lambda: f"np.{self.pick('zeros', 'ones')}({shape}, {of})",
            lambda: f"np.full({shape}, {self.number(0)})",
            lambda: self.pick(f"np.zeros_like({x})", f"np.full_like({x}, 2)", f"np.ones_like({x}, dtype={of})"),
            lambda: f"np.arange({self.pick('3', '4', 'n', 'len(b)', 'n, n + 4', '3, -1, -1', '0.0, 3.0')})",
            lambda: f"np.array([{', '.join(self.number(0) for _ in range(self.pick(1, 3, 4)))}])",
            lambda: f"np.array([{x}, {partner()}])",
            lambda: f"np.stack(({x}, {partner()}), axis={self.axis(x)})",
            lambda: f"np.concatenate(({x}, {partner()}), axis={self.axis(x)})",
        )()

    def twin(self, x, depth):
        """An array that a name may hold in place of this one."""
        model = self.value(x)

        def draw():
            return self.pick(
                lambda: self.array(depth),
                lambda: self.view(self.name()),
                lambda: self.view(x),
                lambda: f"{x} {self.pick('+', '*', '-')} {self.operand(0, model.shape)}",
            )()

        is_strict = self.random.random() < 0.85
        return self.attempt(
            draw,
            lambda y: y.dtype == model.dtype and y.ndim == model.ndim and (y.shape == model.shape or not is_strict),
        )

    def _call(self, depth):
        x = self.array(depth)
        return self.pick(
            lambda: f"{self.pick('same', 'backwards')}({x})",
            lambda: f"either(flag, {x}, {self.twin(x, 0)})",
            lambda: f"({x} if n > 1 else ({self.twin(x, 0)}))",
            lambda: f"larger({x}, {self.operand(0, self.value(x).shape)})",
        )()

    def inexact(self, depth):
        """Nothing more is computed from such a value, since a rounding might then decide a branch."""

        def draw():
            x, y = self._pair(depth)
            average = self._reduction(depth, ("mean", "var", "std"))
            return self.pick(average, average, f"{x} / {self._divisor(y)}", f"np.sqrt(abs({x})) * {y}", f"np.tanh({x})")

        return self.attempt(draw)
