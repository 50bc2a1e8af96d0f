"""Draws kernels of threads: on their own, or in blocks that share memory."""

import random
from contextlib import contextmanager

from gradient_oracle.program import Program

_UNARY = ("math.sin({})", "math.tanh({})", "math.cos({})", "abs({})", "math.sqrt(1 + {0} * {0})", "-{}", "{} * 0.5")
_BINARY = (
    *("({} + {})", "({} - {})", "({} * {})", "math.sin({} * {})", "{} / (2 + math.cos({}))", "max({}, {})"),
    *("min({}, {})", "bent({}, {})", "(math.log({0}) if {0} > 0.5 else {1})"),
)
_ALONE = {
    **{"define": 2, "assign": 5, "swap": 1, "store": 5, "add": 1.5, "branch": 3, "loop": 3, "while_loop": 1},
    **{"leave": 1.5, "holder": 1.5, "call": 1, "sweep": 2, "view": 0.5, "ticket": 0.03},
}
_TOGETHER = {"alone": 4, "exchange": 4, "collective": 4, "rounds": 2, "tree": 0.7, "histogram": 0.7, "drop_out": 0.7}
_COLLECTIVES = (
    *("block_sum({})", "block_max({})", "block_min({})", "block_scan({})", "block_scan({}, True)", "warp_sum({})"),
    *("warp_max({})", "warp_scan({})", "warp_scan({}, True)", "shfl({}, 2)", "shfl({}, (t * 3 + 1) % 5)"),
    *("shfl_up({}, 1)", "shfl_down({}, 2)", "shfl_xor({}, 3)", "shfl_down({}, t % 3)", "warp_prod(math.cos({}))"),
)


def draw_threads(seed):
    drawing = _Drawing(seed)
    return drawing.program(drawing.alone, 3)


def draw_blocks(seed):
    drawing = _Drawing(seed)
    return drawing.program(drawing.together, 2 * (size := drawing.rng.choice([4] * 7 + [8] * 2 + [36])), size)


class _Drawing:
    def __init__(self, seed):
        self.seed, self.rng, self.lines, self.indent, self.count = seed, random.Random(seed), [], "", 0
        self.numbers, self.counters, self.rows, self.loops = [], [], [("s[i]", "M")], []
        self.members, self.size, self.is_together, self.may_be_refused = [], 0, False, False

    def program(self, statement, threads, size=0):
        self.size, self.is_together = size, bool(size)
        self.write("i = km.global_id.x" if size else "i = km.index()")
        if size:
            self.may_be_refused = self.rng.random() < 0.1  # the compiler cannot tell that these are apart
            self.write(f"t = {f'i % {size}' if self.may_be_refused else 'km.thread_idx.x'}")
            self.write(f"shared = km.shared(f64, (2, {size}))")
            self.write("shared[0, t], shared[1, t] = z[i], x[i, 0]")
            self.write("km.sync_threads()")
        self.define()
        self.define()
        for _ in range(self.rng.randint(2, 4)):
            statement()
        rows = [f"{row}[{self.rng.choice([0, 1, -1])}]" for row, _ in self.rows[1:]]
        self.write(f"y[i] {self.rng.choice(['=', '+=', '*='])} {' + '.join([*self.numbers, *self.members, *rows])}")
        extents = {"N": threads, "M": self.rng.choice([3, 4, 5]), "n": self.rng.choice([0, 1, 2, 3, 5, 7, 8])}
        return Program(self.seed, tuple(self.lines), extents, size, 0, self.may_be_refused)

    def write(self, line):
        self.lines.append(self.indent + line)

    def fresh(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    @contextmanager
    def block(self, head, counter=None, loop=None):
        self.write(head)
        outer = self.indent, self.numbers, self.counters, self.rows, self.loops, self.members
        self.indent, self.numbers, self.counters, self.rows, self.loops, self.members = (
            *(outer[0] + "    ", [*outer[1]], [*outer[2], *[counter] * bool(counter)]),
            *([*outer[3]], [*outer[4], *[loop] * bool(loop)], [*outer[5]]),
        )
        yield
        self.indent, self.numbers, self.counters, self.rows, self.loops, self.members = outer

    def index(self, length):
        choices = ["0", "1", "-1", f"n % {length}", f"(i + 1) % {length}"]
        for counter, stop in self.counters:
            choices += [counter] * 6 if stop == length else [f"{counter} % {length}"] * 4
            choices += [f"({counter} + 1) % {length}"] * 2
        return self.rng.choice(choices)

    def place(self):
        row, length = self.rng.choice(self.rows)
        usual = [f"{row}[{self.index(length)}]"] * 5
        others = ["y[i]", f"lanes[i][{self.index(3)}]", f"pairs[i].{self.rng.choice('uv')}"]
        return self.rng.choice([*usual, *self.members, *self.rng.sample(others, 2)])

    def leaf(self):
        if self.numbers and self.rng.random() < 0.5:
            return self.rng.choice(self.numbers)
        column = self.index("M")
        read = [f"x[i, {column}]"] * 3 + [f"w[{column}]", "a", "z[places[i]]", f"x[(i + 1) % N, {column}]", "z[i]"]
        return self.place() if self.rng.random() < 0.45 else self.rng.choice(read)

    def value(self, depth=2):
        if not depth or self.rng.random() < 0.15:
            return self.leaf()
        if self.rng.random() < 0.08:
            row, length = self.rng.choice(self.rows)
            forms = ["{}.sum()", "{}.max()", "np.sin({}).prod()", "first_above({}, 0.3)", "np.cumsum({})[-2]"]
            return self.rng.choice(forms[: 4 + (length == 3)]).format(self.rng.choice([row, self.row(length)]))
        if self.rng.random() < 0.3:
            return self.rng.choice(_UNARY).format(self.value(depth - 1))
        return self.rng.choice(_BINARY).format(self.value(depth - 1), self.value(depth - 1))

    def row(self, length):
        same = [row for row, other in self.rows if other == length] + {"M": ["x[i]", "w"], 3: ["m[i]"]}.get(length, [])
        forms = ["np.sin({0} * {1})", "({0} * {2})", "np.tanh({0} + {2})", "np.where({0} > 0, {1}, {0} * {0})"]
        forms += ["np.cos({0} - {1}.mean())", "np.maximum({0}, {1} * 0.5)"]
        return self.rng.choice(forms).format(self.rng.choice(same), self.rng.choice(same), self.leaf())

    def condition(self):
        integers = [f"{counter} % 2 == 0" for counter, _ in self.counters] + ["n > 2", "i % 3 == 1"]
        return (
            self.rng.choice(integers) if self.rng.random() < 0.3 else f"{self.value(1)} > {self.rng.choice([0.1, 0.6])}"
        )

    def _one_of(self, weights, nested):
        names = [name for name in weights if len(self.indent) < 8 or name not in nested]
        getattr(self, self.rng.choices(names, [weights[name] for name in names])[0])()

    def alone(self):
        outer, self.is_together = self.is_together, False
        self._one_of(_ALONE, ("branch", "loop", "while_loop"))
        self.is_together = outer

    def together(self):
        self._one_of(_TOGETHER, ("rounds",))

    def several(self):
        for _ in range(self.rng.choice([1, 2, 2, 3])):
            (self.together if self.is_together else self.alone)()

    def define(self):
        self.write(f"{(name := self.fresh('u'))} = {self.value()}")
        self.numbers.append(name)

    def update(self, target):
        operator = self.rng.choice(["=", "=", "+=", "-=", "*=", "*=", "/="])
        value = {"*=": "math.cos({})", "/=": "1.5 + math.sin({})"}.get(
            operator, self.rng.choice(["{}", "math.sin({})"])
        )
        self.write(f"{target} {operator} {value.format(self.value(self.rng.choice([1, 2])))}")

    def assign(self):
        self.update(self.rng.choice(self.numbers))

    def store(self):
        self.update(self.place())

    def swap(self):
        one, other = (self.rng.choice([*self.numbers, self.place()]) for _ in range(2))
        self.write(f"{one}, {other} = " + self.rng.choice(["{1}, {0}", "{1}, math.sin({0} * {1})"]).format(one, other))

    def add(self):
        form = self.rng.choice(["total[{}] += {}", "total[{}] -= {}", "km.atomic_add(total, {}, {})"])
        self.write(form.format(self.index(3), self.value(1)))

    def branch(self):
        with self.block(f"if {self.condition()}:"):
            self.several()
        if self.rng.random() < 0.4:
            with self.block("else:"):
                self.several()

    def loop(self):
        bounds = self.rng.choice(
            ["M", "M", "n", "n", "n", "3", "M - 1, -1, -1", "1, n, 2", "n, 0, -2", "i % 3, M", "70"]
        )
        bounds = "4" if bounds == "70" and (self.indent or self.size) else bounds
        counter, stop = self.fresh("j"), "M" if "M" in bounds else 3 if bounds == "3" else None
        with self.block(f"for {counter} in range({bounds}):", (counter, stop), "alone"):
            self.several()

    def while_loop(self):
        self.write(f"{(counter := self.fresh('j'))} = 0")
        with self.block(f"while {counter} < n and {self.value(1)} < 0.9:", (counter, None), "alone"):
            self.write(f"{counter} += 1")
            self.several()

    def leave(self):
        jumps = ["break", "continue"] * 2 * (self.loops[-1:] == ["alone"])
        with self.block(f"if {self.condition()}:"):
            if self.rng.random() < 0.5:
                self.update(self.rng.choice(["y[i]", *self.numbers]))
            self.write(self.rng.choice([*jumps, "return"]))

    def holder(self):
        name, kind, values = self.fresh("h"), self.rng.random(), [self.value(1) for _ in range(3)]
        if kind < 0.2:
            self.write(f"{name} = Pair(f64({values[0]}), f64({values[1]}))")
            self.write(f"{self.rng.choice(self.numbers)} *= {name}.mix({values[2]})")
            self.members += [f"{name}.u", f"{name}.v"]
        elif kind < 0.4:
            self.write(f"{name} = km.Vector({', '.join(f'f64({value})' for value in values)})")
            self.members += [f"{name}[0]", f"{name}[n % 3]", f"{name}[2]"]
        else:
            length = self.rng.choice([3, 3, 66]) if not self.indent else 3
            self.write(f"{name} = " + self.rng.choice(["km.local(f64, {})", "np.empty({})"]).format(length))
            self.write(f"{name}[:] = {values[0]}")
            self.rows.append((name, length))

    def call(self):
        if self.rng.random() < 0.5:
            self.write(f"{', '.join(self.rng.sample(self.numbers, 2))} = both({self.value(1)}, {self.value(1)})")
        else:
            self.write(f"scale({self.rng.choice([row for row in self.rows if row[1] != 66])[0]}, {self.value(1)})")

    def sweep(self):
        """On a row of run-time length, the right side must not read other elements of the target."""
        row, length = self.rng.choice(self.rows)
        self.write(f"{(by := self.fresh('u'))} = {self.value(1)}")
        others = {"M": ["x[i]", "w", "x[i, ::-1]"], 3: ["m[i]", f"{row}[::-1]"]}.get(length, [row])
        value = self.rng.choice(["np.sin({0} * {1} + {2})", "np.cos({1} * {2})", "np.where({0} > {2}, {1}, {0} * {0})"])
        value = value.format(row, self.rng.choice(others), by)
        self.write(f"{row}[:] {self.rng.choice(['=', '+=', '*='] if value[3] != 'w' else ['='])} {value}")

    def view(self):
        self.may_be_refused = True  # the compiler cannot tell whose elements it shows
        name, other = self.fresh("r"), self.rng.choice(["o[i, ::-1]", "s[i, :3]"])
        self.write(f"{name} = o[i] if {self.condition()} else {other}")
        self.members += [f"{name}[0]", f"{name}[n % 3]"]

    def ticket(self):
        """With any order of the threads, one of them adds this. So only a refusal is right."""
        self.may_be_refused = True
        with self.block("if km.atomic_add(tickets, 0, 1) == 0:"):
            self.write("total[0] += a * a")

    def other(self):
        return self.rng.choice(
            [f"(t + 1) % {self.size}", f"{self.size - 1} - t", "0", f"(t + n) % {self.size}", "t // 2"]
        )

    def exchange(self):
        row = self.rng.choice(["0", "1", *(f"{counter} % 2" for counter, _ in self.counters)])
        self.write(f"{(name := self.fresh('u'))} = shared[{row}, {self.other()}] * {self.value(1)}")
        self.numbers.append(name)
        self.write("km.sync_threads()")
        self.update(f"shared[{self.rng.choice([row, '0'])}, t]")
        self.write("km.sync_threads()")

    def collective(self):
        self.write(f"{(name := self.fresh('u'))} = km.{self.rng.choice(_COLLECTIVES).format(self.value(1))}")
        self.write(f"{self.rng.choice(self.numbers)} {self.rng.choice(['=', '+=', '*='])} math.sin({name})")

    def rounds(self):
        counter = self.fresh("j")
        heads = [f"for {counter} in range({stop}):" for stop in ("n", "n", "2", "M")] + ["if n > 2:"]
        with self.block(head := self.rng.choice(heads), (counter, None) if head[0] == "f" else None, "together"):
            self.several()

    def tree(self):
        self.write(f"{(half := self.fresh('j'))} = {self.size // 2}")
        with self.block(f"while {half} > 0:"):
            with self.block(f"if t < {half}:"):
                self.write(f"shared[0, t] {self.rng.choice(['+=', '*='])} math.sin(shared[0, t + {half}])")
            self.write("km.sync_threads()")
            self.write(f"{half} //= 2")
        self.write(f"{self.rng.choice(self.numbers)} += shared[0, 0]")
        self.write("km.sync_threads()")

    def histogram(self):
        """Undoing such sums in a loop is refused."""
        self.may_be_refused = True
        self.write(f"km.atomic_add(shared, (1, {self.other()}), {self.value(1)})")
        self.write("km.sync_threads()")
        self.write(f"{self.rng.choice(self.numbers)} *= math.cos(shared[1, t])")
        self.write("km.sync_threads()")

    def drop_out(self):
        with self.block(f"if {self.rng.choice([f't > {self.size - 2}', 't == 1', self.condition()])}:"):
            self.update("y[i]")
            self.write("return")
