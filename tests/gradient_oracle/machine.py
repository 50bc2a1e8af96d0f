"""Runs the first IR of a derived kernel, by writing it as Python. All its floats are `f64`.

It finds reads of what is undefined, accesses out of bounds, races, false assumptions, and sweeps that need an order.
"""

import itertools
import math
from collections import defaultdict

import numpy as np

from gradient_oracle.threads import Meeting, run_block
from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis.addresses import member_offset
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.members import member_path
from kernelmacro.model.layout import layout

_CLASSES = {"f": "F", "b": "bool"}
_TEXTS = {
    **{"add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "divide": "{} / {}", "negative": "-{}"},
    **{"less": "{} < {}", "less_equal": "{} <= {}", "greater": "{} > {}", "greater_equal": "{} >= {}"},
    **{"equal": "{} == {}", "not_equal": "{} != {}", "logical_not": "not {}", "in_range": "0 <= {} < {}"},
    **{"floor_divide": "{} // {}", "remainder": "{} % {}", "ceil_div": "-(-{} // {})", "ratio": "F({}) / {}"},
    **{"bitwise_and": "{} & {}", "left_shift": "({} << {}) & 0xFFFFFFFF", "right_shift": "{} >> {}"},
    **{"ffs": "({0} & -{0}).bit_length()", "min": "min({}, {})", "max": "max({}, {})", "reinterpret": "{}"},
    **{"bitwise_or": "{} | {}", "bitwise_xor": "{} ^ {}", "popc": "{}.bit_count()", "clz": "32 - {}.bit_length()"},
    "bitcast": "int({}.view('i8'))",
    **{"atan": "np.arctan({})", "as_base": "{}", "fma": "{} * {} + {}", "invert": "~{} & 0xFFFFFFFF"},
}


class Memory(dict):
    """The numbers by their addresses in bytes. `now` is the running thread, its block and its count of barriers."""

    now = None

    def __init__(self, name, numbers=(), size=None):
        super().__init__(numbers)
        self.name, self.size, self.seen = name, size, defaultdict(dict)

    def __missing__(self, at):
        assert 0 <= at < self.size, f"`{self.name}` is reached out of its bounds"
        return np.float64(np.nan)

    def _note(self, at, kind):
        thread, block, phase = Memory.now
        for (other, its_block, its_kind), its_phase in self.seen[at].items():
            is_at_once = its_block != block or (other != thread and its_phase == phase)
            assert not is_at_once or kind == its_kind != "write", f"a race on `{self.name}`: {its_kind}, {kind}"
        self.seen[at][thread, block, kind] = phase

    def read(self, at):
        self._note(at, "read")
        return self[at]

    def write(self, at, value, kind="write"):
        self._note(at, kind)
        old, self[at] = self[at], value
        return old


class Values(dict):
    def __missing__(self, at):
        return np.float64(np.nan)


class _Translation:
    def __init__(self, kernel):
        self.lines, self.names, self.buffers = [], {}, {}
        self.block(kernel.function.body, 1)
        self.parameters = ", ".join(map(self.value, kernel.function.parameters))

    def address(self, pointer, offset, path=()):
        element, start = pointer.type.element, self.value(pointer)
        distance = f"{self.value(offset)} * {layout(element).itemsize} + {member_offset(element, path)}"
        return f"{start}[0]", f"{start}[1] + {distance}"

    def value(self, expr):
        match expr:
            case ir.Const(number, of):
                return (
                    f"F('{float(number)!r}')"
                    if of.kind == "f"
                    else repr(bool(number) if of.kind == "b" else int(number))
                )
            case ir.Var() | ir.Buffer():
                name = self.names.setdefault(expr, f"v{len(self.names)}")
                self.buffers |= {name: expr} if isinstance(expr, ir.Buffer) else {}
                return name
            case ir.Position(register, axis):
                return register if not axis else str(int(register.endswith(("dim", "size"))))
            case ir.Load(pointer, offset) if isinstance(pointer.type, ir.ArrayValue):
                return f"{self.value(pointer)}[{self.value(offset)}]"
            case ir.Load(pointer, offset, path):
                return "{}.read({})".format(*self.address(pointer, offset, path))
            case ir.Select(condition, one, other):
                return f"({self.value(one)} if {self.value(condition)} else {self.value(other)})"
            case ir.Logical(operator, left, right):
                return f"({self.value(left)} {operator} {self.value(right)})"
            case ir.Op("undefined"):
                return "Values()"
            case ir.Op("element_address", (pointer, offset)):
                return "({}, {})".format(*self.address(pointer, offset))
            case ir.Op("member_address", (pointer, _)):
                return "({}, {})".format(*self.address(pointer, ir.FALSE, member_path(expr)[-1:]))
            case ir.Op("convert", (operand,), of):
                return f"{_CLASSES.get(of.kind, 'int')}({self.value(operand)})"
        name, operands = expr.name.removeprefix("strict_").removeprefix("clipping_"), map(self.value, expr.operands)
        name = name[:3] if name in ("minimum", "maximum") and expr.type.kind != "f" else name
        if name.endswith("_fits"):
            return "True"
        return f"({_TEXTS[name].format(*operands)})" if name in _TEXTS else f"np.{name}({', '.join(operands)})"

    def block(self, block, depth, give=None):
        self.lines.append(" " * depth + "pass")
        for statement in block:
            self.statement(statement, depth, give)

    def sweep(self, axes, depth):
        for counter, length, most in axes:
            self.lines.append(" " * depth + f"assert {self.value(length)} <= {math.inf if most is None else most}")
            self.lines.append(" " * depth + f"for {self.value(counter)} in reversed(range({self.value(length)})):")
            depth += 1
        return depth

    def statement(self, statement, depth, give):
        def write(text):
            self.lines.append(" " * depth + text)

        operands, targets = (list(map(self.value, part(statement))) for part in (walk.operands, walk.targets))
        match statement:
            case ir.Assign(_, target):
                write(f"{targets[0]} = {'Values' * isinstance(target.type, ir.ArrayValue)}({operands[0]})")
            case ir.Store(_, place) if isinstance(place.pointer.type, ir.ArrayValue):
                write(f"assert 0 <= {operands[1]} < {place.pointer.type.count}")
                write(f"{operands[0]}[{operands[1]}] = {operands[2]}")
            case ir.Store(_, place, value):
                memory, at = self.address(place.pointer, place.offset, place.path)
                if place in walk.nodes(value):  # a later pass makes it atomic, if need be
                    write(f"{memory}.write({at}, {operands[2].replace(self.value(place), f'{memory}[{at}]')}, 'sum')")
                else:
                    write(f"{memory}.write({at}, {operands[2]})")
            case ir.Check() | ir.Assume():
                write(f"assert {operands[0]}, 'a false {type(statement).__name__} on line {statement.span.line}'")
            case ir.Break():
                write("break")
            case ir.Give():
                write(give.format(operands[0]))
            case ir.If():
                write(f"if {operands[0]}:")
                self.block(statement.then, depth + 1)
                write("else:")
                self.block(statement.otherwise, depth + 1)
            case ir.While() | ir.For():
                write(f"for {targets[0]} in range({', '.join(operands)}):" if targets else f"while {operands[0]}:")
                self.block(statement.body, depth + 1)
            case ir.Each():
                self.block(statement.body, self.sweep(statement.axes, depth))
            case ir.Reduce(_, _, operation, identity, axes, body):
                write(f"{targets[0]} = {self.value(identity)}")
                self.block(body, self.sweep(axes, depth), f"{targets[0]} = np.{operation}({targets[0]}, {{}})")
            case ir.Product(_, target, axes, left, right):
                write(f"{targets[0]} = Values()")
                depth, cell = (
                    self.sweep(axes[:2], depth),
                    f"{targets[0]}[{targets[1]} * {target.type.shape[1]} + {targets[2]}]",
                )
                write(f"{cell} = F(0)")
                depth = self.sweep(axes[2:], depth)
                self.block(left, depth, "factor = {}")
                self.block(right, depth, f"{cell} += factor * {{}}")
            case ir.Intrinsic(name="atomic_add" | "atomic_exch" as name):
                (place, value), old = operands, f"{operands[0]}[0][{operands[0]}[1]] + " * (name == "atomic_add")
                write(f"{targets[0]} = {place}[0].write({place}[1], {old}{value}, 'sum')")
            case ir.Intrinsic(name=name) if statement.spec.meets:
                kinds = statement.spec.operands
                mask = [f"mask={operands.pop()}"] if kinds[-1:] == ("mask",) else []
                given = ", ".join([repr(name), str(len(self.lines)), *operands, *map(str, statement.constants), *mask])
                write(f"{''.join(targets) or '_'} = yield Meeting({given})")
            case _:
                raise NotImplementedError(statement)


def run(kernel, signature, arguments, extents, block):
    """Changes the arrays among the arguments. It is given the size of a block, if the kernel has them."""
    text, memories, values = _Translation(kernel), {}, []
    slots = kernel.request.slots(signature)[:-1]
    ranks = {slot.path[0]: slot.axis + 1 for slot in slots if slot.role == "stride"}
    for role, (name, *_), _, axis in slots:
        if role == "pointer":
            flat = arguments[name].ravel()
            numbers = flat.tolist() if flat.dtype.kind == "i" else flat
            memories[name] = Memory(name, zip(itertools.count(0, flat.itemsize), numbers), 0)
            values.append((memories[name], 0))
        elif role == "stride":
            values.append(math.prod(arguments[name].shape[axis + 1 : ranks[name]]))
        elif role == "length":
            values.append(arguments[name].shape[axis])
        else:
            values.append((extents if role == "extent" else arguments)[name])
    opening = [f" {name} = buffer({name!r}, block_idx), 0" for name in text.buffers]
    head = f"def thread(thread_idx, block_idx, global_id, lane_id, {text.parameters}):"
    shared = {}

    def buffer(name, owner):
        of = text.buffers[name]
        size = layout(of.type.element).itemsize
        made = Memory(of.name, () if of.data is None else zip(itertools.count(0, size), of.data), of.count * size)
        return shared.setdefault((name, owner), made) if of.space == "shared" else made

    size, count = block or 1, extents["N"]
    names = {"np": np, "F": np.float64, "inf": math.inf, "Values": Values, "Meeting": Meeting, "buffer": buffer}
    names |= {"block_dim": size, "grid_dim": count // size, "global_size": count}
    exec("\n".join([head, *opening, *text.lines, " yield from ()"]), names)
    tiles = -(-count // ((kernel.tile and kernel.tile[0]) or size))
    for number in range(tiles):
        phases = []

        def traced(thread, number=number, phases=phases):
            steps = names["thread"](
                thread, number, number * size + thread, thread % 32, *values, *[number] * (not block)
            )
            result = None
            while True:
                Memory.now = thread, number, len(phases)
                try:
                    result = yield steps.send(result)
                except StopIteration:
                    return

        with np.errstate(all="ignore"):
            run_block(list(map(traced, range(size))), lambda phases=phases: phases.append(None))
    for name, memory in memories.items():
        arguments[name].flat = list(memory.values())
