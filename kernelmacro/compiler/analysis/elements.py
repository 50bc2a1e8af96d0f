"""Which element an access touches, as a polynomial in the thread's position and the kernel's arguments."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable, Iterator
from itertools import islice

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.analysis.addresses import member_offset
from kernelmacro.compiler.analysis.paths import Paths
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.members import member_path, opened_arrays
from kernelmacro.compiler.ranges.expressions import Analysed
from kernelmacro.compiler.ranges.linear import UNBOUNDED, ZERO, Atom, Linear, unknown
from kernelmacro.compiler.ranges.ranged import whole_type
from kernelmacro.model.layout import layout
from kernelmacro.model.types import I32

_LATEST_EQUATIONS = 8


class Elements(Paths):
    """Two loads of one element give one atom here, unless the thread may have written it in between."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self.keys: dict[Atom, Hashable] = {}  # of the atoms that are functions of others
        self._choices: dict[Atom, Hashable] = {}  # the same for the results of Selects
        self._equations = deque[tuple[Atom, Linear]](maxlen=_LATEST_EQUATIONS)  # the truth of `gap == 0`, and the gap
        self._zeros: dict[Atom, Linear] = {}  # those that hold on the current path
        self._offsets: dict[ir.Var, Linear] = dict.fromkeys(kernel.arguments, ZERO)
        self._memory, self._may_have_written = unknown(UNBOUNDED), False
        self.opened = opened_arrays(kernel)
        self._writes: Counter[ir.Var] = Counter()
        for function in walk.functions(kernel.function):
            self._writes |= walk.write_counts(function)
        super().__init__(kernel)  # last, since it evaluates the kernel's facts

    def offset(self, place: ir.Load) -> Linear:
        """From the start of its array: in elements, or in bytes if the array is opened."""
        return self._moved(place.pointer, self.value(place.offset), place.path)

    def _moved(self, pointer: ir.Expr, steps: Linear, path: tuple[str | int, ...] = ()) -> Linear:
        if self.opened.isdisjoint(ir.arrays_of(pointer)):
            return self.start(pointer) + steps
        assert isinstance(pointer.type, ir.Pointer)
        element = pointer.type.element
        return self.start(pointer) + steps * layout(element).itemsize + member_offset(element, path)

    def start(self, pointer: ir.Expr) -> Linear:
        is_opened = not self.opened.isdisjoint(ir.arrays_of(pointer))
        match pointer:
            case ir.Var() if pointer in self._offsets:
                return self._offsets[pointer]
            case ir.Op("reinterpret", (base,)):
                return self.start(base)
            case ir.Op("member_address", (base, _)):
                return self._moved(base, ZERO, member_path(pointer)[-1:])
            case ir.Op("element_address", (ir.Op("member_address") as lane, _)) if not is_opened:
                return self.start(lane)  # it stays within one element
            case ir.Op("element_address", (base, offset)):
                return self._moved(base, self.value(offset))
            case ir.Buffer():
                return ZERO
        return unknown(UNBOUNDED)

    def zeros(self) -> list[Linear]:
        """Differences that an `==` on the current path has found to be 0."""
        return list(self._zeros.values())

    def is_function_of(self, atom: Atom, given: dict[Atom, bool]) -> bool:
        """Whether the atom follows from those that `given` marks True. The answers are added to it."""
        if atom not in given:
            self._read_keys()
            inputs = self.keys.get(atom, self._choices.get(atom))
            given[atom] = inputs is not None and all(self.is_function_of(each, given) for each in _atoms_in(inputs))
        return given[atom]

    def _read_keys(self) -> None:
        fresh = islice(reversed(self.facts.named.items()), len(self.facts.named) - len(self.keys))
        for key, atom in reversed(list(fresh)):
            self.keys[atom] = key

    def visit(self, statement: ir.Statement) -> None:
        recent = (*self._zeros.items(), *self._equations)
        holding = {truth: gap for truth, gap in recent if self.facts.interval(truth)[0] == 1}
        self._zeros = dict(islice(holding.items(), _LATEST_EQUATIONS))
        if self._may_have_written:
            self._memory = unknown(UNBOUNDED)
        self._may_have_written = effects.may_change_memory(statement)

    def begin_iteration(self, loop: ir.While | ir.For) -> None:
        self._may_have_written = True

    def assign(self, target: ir.Var, expr: ir.Expr) -> None:
        super().assign(target, expr)
        if isinstance(target.type, ir.Pointer):
            # A function's result is in no statement, and is set once for each `return`.
            is_only = self._writes[target] == 1 or (target not in self._writes and target not in self._offsets)
            self._offsets[target] = self.start(expr) if is_only else unknown(UNBOUNDED)

    def forget(self, target: ir.Var) -> None:
        super().forget(target)
        self._offsets.pop(target, None)

    def evaluate(self, expr: ir.Expr) -> Analysed:
        if isinstance(expr, ir.Load) and (whole := whole_type(expr)):
            arrays = ir.arrays_of(expr.pointer)
            if len(arrays) == 1:
                changes = arrays[0].writable or self.kernel.request.options.may_alias
                key = "load", arrays[0], expr.path, self.offset(expr), self._memory if changes else None
                return Analysed(expr, Linear.of(self.facts.named.setdefault(key, Atom(whole.limits))))
        block, warp_size = self.kernel.block, self.kernel.request.target.warp_size
        if isinstance(expr, ir.Position) and expr.register == "lane_id" and block and block[0] % warp_size == 0:
            size = ir.Const(I32.python_type(warp_size), I32)
            return Analysed(expr, self.value(ir.Op("remainder", (ir.Position("thread_idx", 0, I32), size), I32)))
        if isinstance(expr, ir.Op) and expr.name in ("equal", "not_equal"):
            compared = super().evaluate(expr)
            self._read_keys()
            for truth in _atoms_in(compared.value):
                if isinstance(meaning := self.keys.get(truth), tuple) and meaning[0] == "zero":
                    self._equations.append((truth, meaning[1]))
            return compared
        if not isinstance(expr, ir.Select):
            return super().evaluate(expr)
        leaves = (node for node in walk.nodes(expr) if isinstance(node, ir.Var | ir.Position | ir.Load))
        inputs = tuple(self.evaluate(leaf).value or unknown(UNBOUNDED) for leaf in leaves)
        newest, chosen = Atom(), super().evaluate(expr)
        self._choices |= {atom: inputs for atom in _atoms_in(chosen.value) if atom > newest}
        return chosen


def _atoms_in(key: object) -> Iterator[Atom]:
    if isinstance(key, Atom):
        yield key
    elif isinstance(key, Linear):
        yield from (atom for atom, _ in key.terms)
    elif type(key) is tuple:
        for part in key:
            yield from _atoms_in(part)
