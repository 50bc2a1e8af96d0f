"""Draws tile kernels. A value's axes are letters: `i` and `k` for tiles, `c` for 3 columns, and `m` for all the M."""

import random

from gradient_oracle.program import Program

_LOADS = {
    **{"i": ["z[i]", "x[i, 0]", "z[places[i]]"], "m": ["w"], "c": ["m[0]", "right[0]"], "k": ["right[k, 1]"]},
    **{"im": ["x[i]", "x[i, ::-1]"], "ic": ["m[i]", "m[places[i]]"], "ik": ["left[i, k]"], "kc": ["right[k]"]},
    **{"km": ["deep[k]"], "": ["a", "b", "w[1]"]},
}
_UNARY = ("np.sin({})", "np.tanh({})", "np.exp(-abs({}))", "({} * 0.5)", "np.clip({}, -0.7, 0.8)", "({0} * {0})")
_REARRANGED = (
    *("np.flip({}, {})", "np.vectorize(repeated)({}, n)"),
    *("np.cumsum({}, {})", "np.cumprod(np.cos({}), {})", "np.roll({}, 1, {})"),
)
_BINARY = (
    *("({} + {})", "({} - {})", "({} * {})", "({} * {})", "({} / (2 + np.cos({})))", "np.maximum({}, {})"),
    "np.where({0} > 0.2, np.sqrt({0}), {1})",
)


def draw_tiles(seed):
    return _Drawing(seed).program()


class _Drawing:
    def __init__(self, seed):
        self.seed, self.rng, self.lines, self.indent, self.named = seed, random.Random(seed), [], "", []
        self.axes, self.count = "icm", 0

    def program(self):
        self.write("i = km.index()")
        for _ in range(self.rng.randint(1, 3)):
            self.rng.choices([self.name, self.loop, self.branch, self.store], [2, 3, 1, 1])[0]()
        self.store(last=True)
        extents = {"N": self.rng.choice([3, 5, 6]), "M": self.rng.choice([2, 4]), "K": self.rng.choice([1, 4, 9, 11])}
        return Program(
            self.seed, tuple(self.lines), extents | {"n": self.rng.randint(0, 4)}, 0, self.rng.choice([1, 3, 4])
        )

    def write(self, line):
        self.lines.append(self.indent + line)

    def leaf(self, axes):
        if (named := [name for name, own in self.named if own == axes]) and self.rng.random() < 0.7:
            return self.rng.choice(named)
        if axes in _LOADS:
            return self.rng.choice(_LOADS[axes])
        return (
            f"{self.leaf(axes[::-1])}.T"
            if axes[::-1] in _LOADS
            else f"np.outer({self.leaf(axes[0])}, {self.leaf(axes[1])})"
        )

    def stretched(self, axes, depth):
        """A value that may lack some of the axes."""
        kept = self.rng.choice([axes, axes, axes[1:], axes[:-1], ""])
        return self.value(kept, depth) + "[:, None]" * (len(axes) == 2 and kept == axes[0])

    def value(self, axes, depth=2):
        kind, others = self.rng.random(), [axis for axis in self.axes if axis not in axes]
        if not depth or kind < 0.1:
            return self.leaf(axes)
        if kind < 0.35 and len(axes) == 2 and others:
            inner = self.rng.choice(others + ["k"] * 3 * ("k" in others))
            return f"({self.value(axes[0] + inner, depth - 1)} @ {self.value(inner + axes[1], depth - 1)})"
        if kind < 0.4 and len(axes) < 2:
            whole = self.rng.choice([axes + self.rng.choice(others), self.rng.choice(others) + axes])
            how, axis = (
                self.rng.choice(["sum", "sum", "sum", "max", "max", "mean", "min", "prod", "var"]),
                int(bool(axes) and whole[0] == axes),
            )
            return f"{self.value(whole, depth - 1)}.{how}(axis={axis})"
        if kind < 0.45 and axes:
            form = self.rng.choice(_REARRANGED if "m" not in axes else _REARRANGED[:2])
            return form.format(self.value(axes, depth - 1), self.rng.randrange(len(axes)))
        if kind < 0.6:
            return self.rng.choice(_UNARY).format(self.value(axes, depth - 1))
        return self.rng.choice(_BINARY).format(self.value(axes, depth - 1), self.stretched(axes, depth - 1))

    def name(self, axes=None):
        self.count += 1
        axes, name = self.rng.choice(["i", "ic", "ic", "im", "c", ""]) if axes is None else axes, f"t{self.count}"
        self.write(f"{name} = {self.value(axes)} * 0.9")
        if axes[-1:] == "c" and self.rng.random() < 0.25:
            self.write(
                self.rng.choice(
                    ["{0}[{0} < 0] = 0.5", "{0}[..., 0] = a", "{0}[..., ::2] *= b", "{0}[-1] = {0}[0] * a"]
                ).format(name)
            )
        self.named.append((name, axes))
        return name, axes

    def update(self, name, axes):
        forms = (
            ["{0}[..., 1] *= np.cos({0}[..., 2] + np.sum({1}))"] * (axes == "ic")
            + ["{0} += {1}"] * 3
            + ["{0} = np.maximum({0}, {1})", "{0} = np.sin({0}) * {1}", "{0} *= np.cos({1})"]
        )
        self.write(self.rng.choice(forms).format(name, self.value(axes)))

    def inside(self, head, axes, first=()):
        totals = [self.name(self.rng.choice(["ic", "ic", "i", ""])) for _ in range(self.rng.choice([1, 1, 2]))]
        self.write(head)
        outer = self.indent, self.named, self.axes
        self.indent, self.named, self.axes = outer[0] + "    ", [*outer[1]], axes
        for line in first:
            self.write(line)
        if self.rng.random() < 0.5:
            self.name("ik" if "k" in axes else "ic")
        for total in totals:
            self.update(*total)
        self.indent, self.named, self.axes = outer

    def loop(self):
        if self.rng.random() < 0.25:
            return self.inside("for _ in range(n):", self.axes)
        jump = ["if k.start == n:", f"    {self.rng.choice(['break', 'continue'])}"] * (self.rng.random() < 0.2)
        return self.inside(f"for k in km.tiles(K, {self.rng.choice([2, 3])}):", self.axes + "k", jump)

    def branch(self):
        self.inside(f"if {self.rng.choice(['n > 1', 'i.start > 0', f'{self.value(str(), 1)} > 0.1'])}:", self.axes)

    def store(self, last=False):
        targets = {"ic": "o[i]", "im": "s[i]", "i": "y[i]", "c": "total[:]", "m": "sums[:]"}
        axes = self.rng.choice(["ic", "ic", "im", "im", "i", "c", "m"])
        named = [f"np.sum({name})" if own != axes else name for name, own in self.named if last]
        operator = self.rng.choice(["=", "=", "+=", "*="]) if "i" in axes else "+="
        self.write(f"{targets[axes]} {operator} {' + '.join([self.value(axes), *named])}")
        if not last and axes in ("ic", "i"):
            self.count += 1
            self.write(f"t{self.count} = np.sin({targets[axes]})")
            self.named.append((f"t{self.count}", axes))
