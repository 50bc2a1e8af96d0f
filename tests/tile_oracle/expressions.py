"""Draws expressions that have given axes and a given type, and whose elements are whole numbers."""

import math
from typing import NamedTuple

from tile_oracle.program import EXACT, FORMS, PLACES, Parameter

WORKING = ("f32", "f32", "f32", "i32", "f64", "bf16", "f16", "i64")  # the types of arithmetic
# The operands' types, the result's, and whether `dtype=` must ask for that.
PRODUCTS = (
    *[("bf16", "bf16", "f32", False)] * 6,
    *[("f16", "f16", "f32", True), ("i8", "i8", "i32", True)] * 2,
    ("f16", "f16", "f16", False),
    ("f8e4m3", "f8e4m3", "f32", True),
    ("f8e5m2", "f8e4m3", "f32", True),
    ("f8e5m2", "f8e5m2", "f32", False),
    ("u8", "i8", "i32", True),
    ("f64", "f64", "f64", False),
    ("f32", "f32", "f32", False),
    ("bf16", "f32", "f32", False),
    ("i32", "i32", "i32", False),
)
MOST_ELEMENTS = 128 * 64  # of a value that may be held
DATA = 3  # the largest size of an input


class Axis(NamedTuple):
    name: str
    extent: str
    longest: int
    kind: str  # "tile" if its name is a slice; else it is used whole, and is "constant" or "run time"

    @property
    def index(self):
        return self.name if self.kind == "tile" else ":"

    @property
    def length(self):
        return f"{self.name}.stop - {self.name}.start" if self.kind == "tile" else self.extent

    @property
    def positions(self):
        return f"np.arange({self.name}.start, {self.name}.stop)" if self.kind == "tile" else f"np.arange({self.extent})"


class Value(NamedTuple):
    text: str
    axes: tuple[Axis, ...]
    type: str
    bound: int  # no element is larger in size

    def spread(self, axes):
        """Its text, for broadcasting to these axes."""
        if self.axes == axes[len(axes) - len(self.axes) :]:
            return self.text
        return f"{self.text}[{', '.join(':' if axis in self.axes else 'None' for axis in axes)}]"


def is_held(axes):
    return all(axis.kind != "run time" for axis in axes) and math.prod(axis.longest for axis in axes) <= MOST_ELEMENTS


def converted(value, to, bound=None):
    """The value in another type. If it might not fit that or the bound, only its low bits are kept."""
    if value.bound > min(EXACT[to], bound or EXACT[to]) or (to == "u8" and value.type != "u8"):
        low = f"({converted(value, 'i32').text} & 7)"
        value = Value(low, value.axes, "i32", 7) if to == "u8" else Value(f"({low} - 3)", value.axes, "i32", 4)
    return value if value.type == to else value._replace(text=f"{value.text}.astype({to})", type=to)


class Expressions:
    """`axes` and `named` are what is in scope."""

    def __init__(self, rng, axes, has_batch, odd_share):
        self.rng, self.axes, self.has_batch, self.odd_share = rng, axes, has_batch, odd_share
        self.named, self.parameters = [], []

    def parameter(self, role, of, extents):
        form = self.rng.choice(FORMS[2:] if self.rng.random() < self.odd_share else (FORMS[0], *FORMS[:2]))
        self.parameters.append(Parameter(f"{role[0]}{len(self.parameters)}", of, tuple(extents), role, form))
        return self.parameters[-1].name

    def load(self, axes, of, role="data", indices=None):
        if len(axes) == 2 and not indices and self.rng.random() < 0.35:
            return Value(f"{self.load(axes[::-1], of, role, [a.index for a in axes[::-1]]).text}.T", axes, of, DATA)
        extents, indices = [axis.extent for axis in axes], indices or [axis.index for axis in axes]
        if not axes:
            extents, indices = ["4"], [self.rng.choice(["0", "-1", "n % 4"])]
        if self.has_batch and self.rng.random() < 0.5:
            extents, indices = ["H", *extents], ["h", *indices]
        same = [each.name for each in self.parameters if each[1:4] == (of, tuple(extents), role)]
        name = self.rng.choice(same) if same and self.rng.random() < 0.3 else self.parameter(role, of, extents)
        while indices and indices[-1] == ":":
            indices = indices[:-1]
        return Value(f"{name}[{', '.join(indices)}]" if indices else name, axes, of, DATA)

    def value(self, axes, of, depth, bound=None):
        if known := [each for each in self.named if set(each.axes) == set(axes) and self.rng.random() < 0.6]:
            found = self.rng.choice(known)
            return converted(found if found.axes == axes else Value(f"{found.text}.T", axes, *found[2:]), of, bound)
        if depth <= 0:
            return self.load(axes, of)
        weights = {self.arithmetic: 5, self.choice: 2, self.gather: 1, self.other: 2, self.reduction: 0.4}
        weights |= {self.product: 5} if len(axes) == 2 else {self.reduction: 6, self.product: len(axes)}
        (form,) = self.rng.choices(list(weights), list(weights.values()))
        return converted(form(axes, of if of in WORKING else "f32", depth - 1), of, bound)

    def free_axes(self, axes):
        return [axis for axis in self.axes if axis not in axes]

    def part(self, axes):
        return axes if self.rng.random() < 0.4 else tuple(axis for axis in axes if self.rng.random() < 0.5)

    def arithmetic(self, axes, of, depth):
        limit = math.isqrt(EXACT[of])
        first = self.value(axes, of, depth, EXACT[of] // limit)
        if self.rng.random() < 0.3:  # this makes padding other than zero
            return Value(f"({first.text} {self.rng.choice('+-')} 1)", axes, of, first.bound + 1)
        second = self.value(self.part(axes), of, depth - 1, limit)
        forms = ["({} + {})", "({} - {})", "({} * {})", "np.maximum({}, {})", "np.minimum({}, {})", "larger({}, {})"]
        form = self.rng.choice(forms if axes else forms[:-1])
        bound = first.bound * second.bound if "*" in form else first.bound + second.bound
        return Value(form.format(first.text, second.spread(axes)), axes, of, bound)

    def condition(self, axes, depth):
        comparison = self.rng.choice(["<", "<=", ">", ">=", "!="])
        if len(axes) == 2 and self.rng.random() < 0.6:
            return f"{axes[1].positions} {comparison} {axes[0].positions}[:, None]"
        return f"{self.value(self.part(axes), 'f32', depth).spread(axes)} {comparison} {self.rng.randint(-1, 1)}"

    def choice(self, axes, of, depth):
        if not axes:
            return self.arithmetic(axes, of, depth)
        kept, other = self.value(axes, of, depth), self.value(self.part(axes), of, 0)
        text = f"np.where({self.condition(axes, depth - 1)}, {kept.text}, {other.spread(axes)})"
        return Value(text, axes, of, max(kept.bound, other.bound))

    def product(self, axes, of, depth, inner=None):
        if not (inner := inner or self.rng.choice(self.free_axes(axes) or [None])):
            return self.load(axes, of)
        if not is_held(axes):  # then each element is computed alone, wherever it is used, so this must stay cheap
            if math.prod(axis.longest for axis in (*axes, inner)) > 16 * MOST_ELEMENTS:
                return self.load(axes, of)
            depth = 0
        left_type, right_type, made, is_asked = self.rng.choice(PRODUCTS)
        limit = min(64, math.isqrt(EXACT[made] // max(inner.longest, 1)))
        if limit < 4:
            made, is_asked, limit = "f32", True, 64
        left, right = (
            self.value(own, own_type, depth if self.rng.random() < 0.4 else 0, limit)
            for own, own_type in (((*axes[:1], inner), left_type), ((inner, *axes[1:]), right_type))
        )
        text = f"np.matmul({left.text}, {right.text}, dtype={made})" if is_asked else f"({left.text} @ {right.text})"
        return Value(text, axes, made, left.bound * right.bound * max(inner.longest, 1))

    def reduction(self, axes, of, depth):
        free = self.free_axes(axes)
        self.rng.shuffle(free)
        gone = free[: 2 if not axes and self.rng.random() < 0.5 else 1]
        at = self.rng.randint(0, len(axes))
        whole = (*axes[:at], *gone, *axes[at:])
        if not gone or (len(whole) > 2 and not is_held(whole)):
            return self.load(axes, of)
        count = max(math.prod(axis.longest for axis in gone), 1)
        of = of if EXACT[of] > 2048 else "f32"  # NumPy rounds a narrow sum at each step
        terms, axis = self.value(whole, of, depth, EXACT[of] // count), f"axis={at}" * bool(axes)
        match self.rng.choice(["sum", "sum", "sum", "max", "max", "min", "argmax", "any"]):
            case "sum":
                return Value(f"{terms.text}.sum({axis})", axes, "i64" if of == "i32" else of, terms.bound * count)
            case "argmax":
                return Value(f"{terms.text}.argmax({axis})", axes, "i64", count)
            case "any":
                return Value(f"({terms.text} > 2).any({axis}).astype(i32)", axes, "i32", 1)
            case name:
                return Value(f"{terms.text}.{name}({axis})", axes, of, terms.bound)

    def gather(self, axes, of, depth):
        table = Axis("", PLACES, 0, "run time")
        if len(axes) == 2 and self.rng.random() < 0.6:
            rows = self.load(axes[:1], "i32", "places").text
            if self.rng.random() < 0.7:
                name = self.parameter("data", of, [PLACES, axes[1].extent])
                return Value(f"{name}[{rows}, {axes[1].index}]", axes, of, DATA)
            columns = self.load(axes[1:], "i32", "places").text
            return Value(f"{self.parameter('data', of, [PLACES] * 2)}[{rows}[:, None], {columns}]", axes, of, DATA)
        places = self.load(axes, self.rng.choice(["i32", "i64"]), "places").text
        return self.load((table,), of, indices=[places])._replace(axes=axes)

    def other(self, axes, of, depth):
        forms = ["negative", "division", "vectorize", "row"] + ["cumsum", "flip", "either"] * is_held(axes)
        if (form := self.rng.choice(forms if axes else forms[:2])) == "division":
            return Value(f"(12 // {self.load(axes, 'i32', 'divisors').text})", axes, "i32", 12)
        if form == "vectorize":
            return Value(
                f"np.vectorize(halvings, otypes=[i32])({self.value(axes, 'i32', depth).text})", axes, "i32", 64
            )
        if form == "row" and len(axes) == 1 and (tiles := [a for a in self.free_axes(axes) if a.kind == "tile"]):
            whole = self.value((self.rng.choice(tiles), *axes), of, depth)
            return whole._replace(text=f"{whole.text}[{self.rng.choice([0, -1])}]", axes=axes)
        if form == "cumsum":
            at = self.rng.randrange(len(axes))
            terms = self.value(axes, "f32", depth, EXACT["f32"] // axes[at].longest)
            return terms._replace(text=f"{terms.text}.cumsum(axis={at})", bound=terms.bound * axes[at].longest)
        first = self.value(axes, of, depth)
        if form == "either":
            second = self.value(axes, of, 0)
            return Value(f"either(n > 1, {first.text}, {second.text})", axes, of, max(first.bound, second.bound))
        text = f"{first.text}[{self.rng.choice(['::-1', '..., ::-1'])}]" if form == "flip" else f"(-{first.text})"
        return first._replace(text=text)
