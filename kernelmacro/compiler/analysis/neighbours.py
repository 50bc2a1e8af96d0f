"""Finds the loads of a block, or its stores, that lie side by side in memory and may all happen at one time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.analysis.addresses import Addresses, Sum
from kernelmacro.compiler.analysis.divisors import Divisors
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.model.layout import layout
from kernelmacro.model.variants import WIDEST_ACCESS

WIDTHS = (16, 8, 4)
_MOST_OPEN = 64  # groups that may still grow, which keeps compilation linear
_FAR = 1 << 30  # bytes; sums that differ by more may have wrapped to the same address
_JUMPS = (ir.Break, ir.Continue, ir.Leave, ir.Return)


class Access(NamedTuple):
    position: int  # of its statement in the block
    place: ir.Load
    address: Sum
    size: int


Run = list[Access]  # by address. They fill an aligned word, and a load may be among them several times


@dataclass
class _Group:
    """Accesses within the same 16 bytes after one unknown start."""

    members: list[Access] = field(default_factory=list)
    written: list[Access] = field(default_factory=list)  # from the same start, since the first of a group of loads


class Neighbours:
    def __init__(self, kernel: ir.Kernel, divisors: Callable[[], Divisors]) -> None:
        self._kernel, self._divisors = kernel, divisors
        self._effects: Mapping[ir.Function, Effect] = effects.of_each_function(kernel.function)
        self._loads: dict[ir.Function, list[ir.Load]] = {}

    def loads(self, block: ir.Block) -> list[Run]:
        """Each run may be read where its earliest member is.

        That may be before a later member's check. The aligned word holds a valid element, so reading it cannot fault.
        """
        sweep = _Sweep(self._kernel, self._divisors)
        certain = [_certain_loads(statement) for statement in block]
        if not _may_merge([place for places in certain for place in places]):
            return []
        for position, statement in enumerate(block):
            for place in certain[position]:
                sweep.add_load(sweep.access(position, place))
            done, jumps = self._summary(statement)
            if isinstance(statement, ir.Store):
                sweep.note_write(sweep.access(position, statement.target))
            elif jumps or done & ~(Effect.FAULTS | Effect.READS):
                sweep.close_all()
            sweep.addresses.passes(statement, writes=bool(done & ~(Effect.FAULTS | Effect.READS)))
        return sweep.runs()

    def stores(self, block: ir.Block) -> list[Run]:
        """Each run may be written where its latest member is. None passes a check, as a fault leaves earlier stores."""
        if not _may_merge([statement.target for statement in block if isinstance(statement, ir.Store)]):
            return []
        sweep = _Sweep(self._kernel, self._divisors)
        for position, statement in enumerate(block):
            done, jumps = self._summary(statement)
            if isinstance(statement, ir.Assign | ir.Store):
                for place in _loads_in(walk.nodes(*walk.operands(statement))):
                    sweep.close_around(sweep.access(position, place))
            elif isinstance(statement, ir.Intrinsic) and statement.name == "load_wide":
                sweep.close_around(sweep.wide_access(position, statement))
            elif jumps or done or any(sweep.addresses.may_change(each.pointer) for each in self._read_by(statement)):
                sweep.close_all()
            if isinstance(statement, ir.Store):
                sweep.close_around(access := sweep.access(position, statement.target))
                sweep.add(access)
            sweep.addresses.passes(statement, writes=bool(done & ~(Effect.FAULTS | Effect.READS)))
        return sweep.runs()

    def _summary(self, statement: ir.Statement) -> tuple[Effect, bool]:
        """Its effects, and whether it holds a jump."""
        jumps = any(isinstance(inner, _JUMPS) for inner in walk.statements([statement]))
        return effects.of_block([statement], self._effects), jumps

    def _read_by(self, statement: ir.Statement) -> Iterator[ir.Load]:
        yield from _loads_in(walk.nodes_in([statement]))
        for callee in walk.callees([statement]):
            if callee not in self._loads:
                self._loads[callee] = _loads_in(walk.every_node(callee))
            yield from self._loads[callee]


class _Sweep:
    """One walk through a block, with the groups that later accesses may still join."""

    def __init__(self, kernel: ir.Kernel, divisors: Callable[[], Divisors]) -> None:
        self.addresses, self._divisors = Addresses(kernel), divisors
        self._open: dict[tuple[object, int], _Group] = {}
        self._groups: list[_Group] = []

    def access(self, position: int, place: ir.Load) -> Access:
        return Access(position, place, self.addresses.of(place), place.type.bits // 8)

    def wide_access(self, position: int, load: ir.Intrinsic) -> Access:
        (pointer,), types = load.arguments, [ir.number_type(result) for result in load.results]
        terms, constant = self.addresses.sum(pointer)
        place = ir.Load(pointer, ir.FALSE, (), types[0])  # only its pointer is asked for
        return Access(position, place, Sum(terms, constant + int(load.constants[0])), sum(t.bits for t in types) // 8)

    def add(self, access: Access) -> None:
        if all(array.space in ("argument", "shared") for array in ir.arrays_of(access.place.pointer)):
            if (key := _key(access)) not in self._open:
                if len(self._open) == _MOST_OPEN:
                    del self._open[next(iter(self._open))]
                self._groups.append(self._open.setdefault(key, _Group()))
            self._open[key].members.append(access)

    def meet(self, one: Access, other: Access) -> bool:
        """Whether they may share a byte."""
        gap = other.address.constant - one.address.constant
        if one.address.terms == other.address.terms and abs(gap) < _FAR:
            return -other.size < gap < one.size
        return self.addresses.may_share(one.place.pointer, other.place.pointer)

    def add_load(self, load: Access) -> None:
        group = self._open.get(_key(load))
        if group and any(self.meet(load, store) for store in group.written):
            del self._open[_key(load)]
        self.add(load)

    def close_all(self) -> None:
        self._open.clear()

    def close_around(self, access: Access) -> None:
        for key, group in list(self._open.items()):
            if any(self.meet(access, member) for member in group.members):
                del self._open[key]

    def note_write(self, store: Access) -> None:
        for group in self._open.values():
            if self.addresses.may_share(store.place.pointer, group.members[0].place.pointer):
                group.written.append(store)

    def runs(self) -> list[Run]:
        return [run for group in self._groups for run in self._runs(group.members)]

    def _runs(self, members: list[Access]) -> Iterator[Run]:
        if not _may_merge([member.place for member in members]):
            return
        alignment = self.addresses.alignment(members[0].address, self._divisors())
        members = sorted(members, key=lambda member: member.address.constant)
        for width in (width for width in WIDTHS if width <= alignment):
            words: dict[int, Run] = {}
            for member in members:
                words.setdefault(member.address.constant // width, []).append(member)
            full = {number: run for number, run in words.items() if _fills(run, number * width, width)}
            yield from full.values()
            members = [member for member in members if member.address.constant // width not in full]


def _may_merge(places: list[ir.Load]) -> bool:
    return len(places) > 1 or any(place.type.kind == "c" for place in places)  # a complex number is two accesses


def _key(access: Access) -> tuple[object, int]:
    return access.address.terms, access.address.constant // WIDEST_ACCESS


def _fills(run: Run, start: int, width: int) -> bool:
    """Whether the accesses cover just those bytes, and are narrower."""
    end = start
    for constant, size, of in dict.fromkeys((each.address.constant, each.size, each.place.type) for each in run):
        if constant != end or layout(of).alignment >= width:
            return False
        end += size
    return end == start + width


def _loads_in(nodes: list[ir.Expr]) -> list[ir.Load]:
    return [node for node in nodes if isinstance(node, ir.Load)]


def _certain_loads(statement: ir.Statement) -> list[ir.Load]:
    """The plain loads that the statement makes once, whatever happens, before it does anything else."""
    if isinstance(statement, ir.While | ir.For):
        return []
    if isinstance(statement, ir.Intrinsic) and "place" in statement.spec.operands:
        return _loads_in(_certain([*walk.children(statement.arguments[0]), *statement.arguments[1:]]))
    return _loads_in(
        _certain([statement.condition] if isinstance(statement, ir.Check) else [*walk.operands(statement)])
    )


def _certain(nodes: list[ir.Expr]) -> list[ir.Expr]:
    for node in nodes:
        if not (isinstance(node, ir.Op) and node.name == "read_atomically"):
            nodes += walk.children(node)[: 1 if isinstance(node, ir.Select | ir.Logical) else None]
    return nodes
