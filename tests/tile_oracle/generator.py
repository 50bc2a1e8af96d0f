"""Draws whole tile kernels."""

import random
from contextlib import contextmanager

from tile_oracle.expressions import DATA, WORKING, Axis, Expressions, Value, converted, is_held
from tile_oracle.program import EXACT, PLACES, Program

# The tiles' sizes, what the extents are multiples of, and the share of the arrays that lie awkwardly.
PROFILES = (
    *[((1, 3, 7, 8, 16, 20, 24, 32, 33, 48), (1,), 0.5)] * 2,
    ((16, 24, 32, 40, 48, 64), (1, 8, 16), 0.2),
    *[((16, 32, 64, 64, 64, 64, 72, 128), (8, 16, 16), 0.0)] * 2,
)
_INEXACT = ("np.exp(-abs({0}) / 16)", "{0} / (1 + abs({0}))", "np.sqrt(abs({0}) + 1)", "{0} / (abs({0}).mean({1}) + 1)")


def draw(seed):
    return _Drawing(seed).program()


class _Drawing:
    def __init__(self, seed):
        self.seed, self.rng, self.lines, self.indent, self.count = seed, random.Random(seed), [], "", 0
        self.sizes, self.units, odd_share = self.rng.choice(PROFILES)
        self.over, self.runs = {}, ({PLACES: 5}, {PLACES: 5})
        if has_batch := self.rng.random() < 0.3:
            self.over["H"], self.runs[0]["H"], self.runs[1]["H"] = None, 2, 2
        self.tiles = []
        for name, extent in [("i", "M"), ("j", "N")][: self.rng.choice([1, 2, 2])]:
            size = self.rng.choice([s for s in self.sizes if is_held([*self.tiles, Axis("", "", s, "tile")])])
            self.over[extent] = size
            self.tiles.append(self.axis(name, extent, size))
        whole = [self.whole_axis(name) for name in "KL"[: 3 - len(self.tiles)]]
        self.draws = Expressions(self.rng, [*self.tiles, *whole], has_batch, odd_share)

    def lengths(self, size):
        """Two that choose the same variant: a long one, and a short one."""
        unit = self.rng.choice(self.units)
        wanted = self.rng.randint(size + 1, 5 * size // 2 + 1), self.rng.choice([1, size, self.rng.randint(1, size)])
        return [-(-n // 16) * 16 if unit == 16 else (n // unit | 1) * unit for n in wanted]

    def axis(self, name, extent, size):
        self.runs[0][extent], self.runs[1][extent] = self.lengths(size)
        return Axis(name, extent, size, "tile")

    def whole_axis(self, extent):
        if self.rng.random() < 0.4:
            size = self.rng.choice([size for size in self.sizes if size <= 64])
            return Axis(extent, str(size), size, "constant")
        lengths = [self.lengths(min(self.rng.choice(self.sizes), 64))[0], 0, self.lengths(400)[0]]
        (length,) = self.rng.choices(lengths, [12, 1, 2 * (extent == "K")])
        self.runs[0][extent] = self.runs[1][extent] = length
        return Axis(extent, extent, length, "run time")

    def program(self):
        self.write(f"{', '.join(['h'] * ('H' in self.over) + [axis.name for axis in self.tiles])} = km.index()")
        for _ in range(self.rng.choice([0, 1, 1, 2])):
            self.rng.choices([self.name, self.loop, self.branch, self.early_store], [4, 6, 1.5, 1.5])[0]()
        self.store(last=True)
        used = {extent for each in self.draws.parameters for extent in each.extents}
        if unused := [name for name in self.runs[0] if name not in used and name in "".join([*self.over, *self.lines])]:
            self.draws.parameter("data", "i8", unused)  # so that the launch knows them
        options = ["fast_math=('tf32',)"] * (self.rng.random() < 0.3)
        options += [f"block={self.rng.choice([32, 64, 96, 128, 256])}"] * (self.rng.random() < 0.15)
        return Program(self.seed, self.over, tuple(options), tuple(self.draws.parameters), tuple(self.lines), self.runs)

    def write(self, line):
        self.lines.append(self.indent + line)

    def fresh(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    @contextmanager
    def block(self, head, *axes):
        self.write(head)
        outer = self.indent, self.draws.named, self.draws.axes
        self.indent, self.draws.named, self.draws.axes = outer[0] + "    ", [*outer[1]], [*outer[2], *axes]
        yield
        self.indent, self.draws.named, self.draws.axes = outer

    def some_axes(self, *, held):
        """Mostly those of the tile, or of the tile and one more axis."""
        axes = (*self.tiles, *self.draws.free_axes(self.tiles))[:2]
        if self.rng.random() < 0.35:
            axes = tuple(self.rng.sample(self.draws.axes, self.rng.choice([0, 1, 1, 2, 2])))
        is_streamed = any(axis.kind == "run time" for axis in axes)
        return axes if is_held(axes) or (is_streamed and not held) else tuple(self.tiles)

    def name(self, axes=None):
        axes = self.some_axes(held=False) if axes is None else axes
        value, name = self.draws.value(axes, self.rng.choice(WORKING), self.rng.randint(1, 2)), self.fresh("t")
        if axes and is_held(axes) and self.rng.random() < 0.2:
            self.write(f"{name} = {value.text}.copy()")
            self.write(self.rng.choice(["{0}[{0} < 0] = 1", "{0}[0] = 1", "{0}[..., ::2] *= -1"]).format(name))
        else:
            self.write(f"{name} = {value.text}")
        self.draws.named.append(value._replace(text=name))

    def condition(self):
        name = self.rng.choice([axis for axis in self.draws.axes if axis.kind == "tile"]).name
        if self.rng.random() < 0.4:
            return f"{self.draws.value((), 'f32', 1).text} > 0"
        return self.rng.choice(["n > 1", f"{name}.start > 0", f"({name}.start + n) % 3 == 0", f"{name}.stop % 16 > 0"])

    def accumulator(self):
        axes, of = self.some_axes(held=True), self.rng.choice(["f32"] * 6 + ["i32", "f64"])
        total = Value(self.fresh("a"), axes, of, EXACT[of])
        shape = "".join(f"{axis.length}, " for axis in axes).rstrip()
        start = self.rng.choice([f"np.zeros(({shape}), {of})", f"np.full(({shape}), -2, {of})"]) if axes else f"{of}(1)"
        self.write(f"{total.text} = {start}")
        return total

    def update(self, total, times, inner=None):
        """Any of `times` updates keeps the total exact."""
        is_product = inner and total.axes and self.rng.random() < 0.75
        if is_product:
            term = self.draws.product(total.axes, total.type, 1, inner)
        else:
            term = self.draws.value(total.axes, total.type, self.rng.randint(1, 2))
        term = converted(term, total.type, EXACT[total.type] // (times + 1))
        forms = ["{0} += {1}"] * 4 + ["{0} = {0} + {1}", "{0} = {1} - {0}", "{0} = np.maximum({0}, {1})"]
        if total.axes and self.rng.random() < 0.2:  # as attention rescales its rows
            rows = self.draws.value(total.axes[:1], total.type, 1)
            forms = [f"{{0}} = {{0}} * np.sign({rows.spread(total.axes)}) + {{1}}"]
        self.write(self.rng.choice(forms).format(total.text, term.text))
        return total._replace(bound=term.bound * times + 2)

    def loop(self):
        totals = [self.accumulator() for _ in range(self.rng.choice([1, 1, 2]))]
        size, name = self.rng.choice([size for size in self.sizes if 3 <= size <= 64]), self.fresh("k")
        if self.rng.random() < 0.25:
            inner, bounds = Axis(name, "M", size, "tile"), self.rng.choice(["i.stop", "i.start", "i.start, M"])
        else:
            extent = next(letter for letter in "STUV" if letter not in self.runs[0])
            inner, bounds = self.axis(name, extent, size), self.rng.choice(["", "", "", "", "1, ", "n, "]) + extent
            self.runs[0][extent] += 32 * size * (self.rng.random() < 0.1)  # more turns than a pipeline has stages
        times = max(run[inner.extent] for run in self.runs) // size + 1
        with self.block(f"for {name} in km.tiles({bounds}, {size}):", inner):
            if self.rng.random() < 0.15:
                with self.block(f"if {self.condition()}:"):
                    self.write(self.rng.choice(["continue", "break"]))
            if self.rng.random() < 0.4:
                self.name((self.tiles[0], inner))
            totals = [self.update(total, times, inner) for total in totals]
            if self.rng.random() < 0.1:
                self.store()
        self.draws.named += totals

    def branch(self):
        if self.rng.random() < 0.25:
            with self.block(f"if {self.condition()}:"):
                self.write("return")
            return
        total, counter = self.accumulator(), self.fresh("c")
        if self.rng.random() < 0.5:
            with self.block(f"if {self.condition()}:"):
                first = self.update(total, 1)
            with self.block("else:"):
                total = max(first, self.update(total, 1), key=lambda value: value.bound)
        else:
            self.write(f"{counter} = n % 4")
            with self.block(f"while {counter} > 0:"):
                total = self.update(total, 3)
                self.write(f"{counter} -= 1")
        self.draws.named.append(total)

    def early_store(self):
        """Later statements read it back, in any thread."""
        stored, name = self.store(), self.fresh("t")
        if stored and is_held(stored.axes):
            self.write(f"{name} = {stored.text}{'[::-1]' * bool(stored.axes) * self.rng.randint(0, 1)} + 1")
            self.draws.named.append(stored._replace(text=name, bound=stored.bound + 1))

    def result(self, axes, of, *, last):
        """The last one takes in every name, so that nothing is computed in vain."""
        value = self.draws.value(
            axes, of, self.rng.randint(1, 2) if self.draws.named else self.rng.randint(2, 3), 1 << 20
        )
        for each in self.draws.named if last else ():
            if not any(each.text in text for text in (value.text, *self.lines[self.last_change(each) + 1 :])):
                each = converted(each, "f32", 1 << 8) if set(each.axes) - set(axes) else converted(each, "f32", 1 << 20)
                for at in reversed([at for at, axis in enumerate(each.axes) if axis not in axes]):
                    kept, bound = each.axes[:at] + each.axes[at + 1 :], each.bound * max(each.axes[at].longest, 1)
                    each = converted(Value(f"{each.text}.sum(axis={at})", kept, "f32", bound), "f32", 1 << 12)
                if each.axes == axes[::-1] != axes:
                    each = each._replace(text=f"{each.text}.T", axes=axes)
                text = f"({converted(value, 'f32').text} + {each.spread(axes)})"
                value = Value(text, axes, "f32", value.bound + each.bound)
        return value

    def last_change(self, value):
        return max(at for at, line in enumerate(self.lines) if line.lstrip().startswith(value.text))

    def store(self, *, last=False):
        """Returns what was stored, as it is read back, if no other tile touches that."""
        axes, of = self.some_axes(held=False), self.rng.choice(WORKING)
        value = self.result(axes, of, last=last)
        extents, indices = [axis.extent for axis in axes], [axis.index for axis in axes]
        if (kind := self.rng.random()) < 0.2:  # all tiles add to one array
            value = converted(value, self.rng.choice(["f32", "i32", "i64", "f64"]), 16)
            if kind < 0.1 and axes:
                places = self.draws.load(axes[:1], "i32", "places").text
                name = self.draws.parameter("output", value.type, [PLACES, *extents[1:]])
                key = places if set(indices[1:]) <= {":"} else f"({places}, {indices[1]})"
                self.write(f"np.add.at({name}, {key}, {value.text})")
            else:
                name = self.draws.parameter("output", value.type, extents or ["1"])
                self.write(f"{name}[{', '.join(indices) or 0}] += {value.text}")
            return None
        for axis in (axis for axis in self.tiles if axis not in axes):
            extents.insert(0, f"km.ceil_div({axis.extent}, {axis.longest})")
            indices.insert(0, f"{axis.name}.start // {axis.longest}")
        if "H" in self.over:
            extents, indices = ["H", *extents], ["h", *indices]
        if last and axes and kind < 0.35:
            self.write(f"last = {converted(value, 'f32').text}")
            name, reduced = self.draws.parameter("rounded", "f32", extents), "axis=-1, keepdims=True"
            self.write(f"{name}[{', '.join(indices)}] = {self.rng.choice(_INEXACT).format('last', reduced)}")
            return None
        operator = self.rng.choice(["=", "=", "=", "+="])
        is_rounded = last and operator == "=" and of == "bf16"  # by the store, in the one way that NumPy rounds
        value = converted(value, "f32") if is_rounded else converted(value, of, EXACT[of] // 2 if last else 100)
        target = f"{self.draws.parameter('output', of, extents)}[{', '.join(indices)}]"
        if operator == "+=" and self.indent:
            operator = "="  # a loop would add too much
        self.write(f"{target} {operator} {value.text}")
        return Value(target, axes, of, value.bound + DATA)
