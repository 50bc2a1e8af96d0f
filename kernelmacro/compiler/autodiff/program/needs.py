"""What a derived kernel must compute of the kernel's own values, and where it gets those that were overwritten.

The backward kernel runs the kernel again, and then goes back through it. A value outside loops is still in its
variable then. An iteration is run again just before it is gone back through, from the *state* at its start.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.activity import Activity
from kernelmacro.compiler.autodiff.program.overwrites import Overwrites, Tape
from kernelmacro.compiler.autodiff.program.places import Places
from kernelmacro.compiler.autodiff.program.steps import (
    Access,
    Branch,
    Call,
    Guard,
    Let,
    Loop,
    Memory,
    Read,
    Step,
    Sweep,
    Write,
)
from kernelmacro.compiler.autodiff.program.tidying import sources
from kernelmacro.compiler.autodiff.terms import ASSUMPTION, is_inexact, refusal
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect

_LOSERS = {
    name: sign * math.inf for sign, word in ((1, "min"), (-1, "max")) for name in (word, f"f{word}", f"{word}imum")
}
_Item = Step | ir.Var


class Extreme(NamedTuple):
    """A value that a loop carries only to find the least or the greatest of some others. It needs no checkpoint."""

    carried: ir.Var
    loser: float  # which stands in for it until the iteration that last changed it


@dataclass
class Slice:
    """For one loop or sweep, or for the whole kernel."""

    items: set[_Item] = field(default_factory=set)  # the steps to run, and the variables that they must give
    state: list[ir.Var] = field(default_factory=list)
    extremes: list[Extreme] = field(default_factory=list)
    tapes: dict[Read, Tape] = field(default_factory=dict)  # those of this very scope
    read: set[Memory] = field(default_factory=set)  # which must hold what they held when the scope ran
    written: set[Memory] = field(default_factory=set)


class Needs:
    def __init__(self, places: Places, activity: Activity) -> None:
        self.places, self.program, self.activity = places, places.program, activity
        self.of = cache(lambda scope: _Slicer(self, scope).slice)
        self._is_contested = cache(self._may_stores_meet)
        self.overwrites = Overwrites(places, self.of(None).items)

    def _may_stores_meet(self, memory: Memory) -> bool:
        stores = [each for each in self.program.writes[memory] if not each.adds]
        if memory.space != "argument" or not any(each.value in self.activity for each in stores):
            return False
        is_chosen = any(map(self._is_steered_by_data, stores))
        return is_chosen and not self.places.are_apart(stores) and self.places.are_unordered(stores)

    def _is_steered_by_data(self, store: Write) -> bool:
        """Other stores go to the same places whatever the arrays hold, so `sanitize` shows whether they meet."""
        pending = walk.variables(store.offset, *(x for parent in self.program.parents(store) for x in parent.inputs))
        for variable in pending:
            if isinstance(step := self.program.definition.get(variable), Read | Call):
                return True
            if step:
                inputs = [*step.inputs, *(sources(variable, step) if step.bodies else ())]
                pending += [each for each in walk.variables(*inputs) if each not in pending]
        return False

    def is_contested(self, write: Write) -> bool:
        """Whether it is a store, and the data may send another thread's to its element, in either order."""
        return not write.adds and self._is_contested(write.memory)

    def of_derivative(self, step: Step) -> list[ir.Expr]:
        """What the derivative of an active step reads."""
        match step:
            case Let(_, target) if not isinstance(target.type, ir.ArrayValue):
                return [x for at, operand in step.rule.sources if operand in self.activity for x in step.rule.reads(at)]
            case Write(_, _, offset, value) if self.is_contested(step):
                return [offset, value]
            case Access(_, _, offset):
                return [offset]
            case Call(_, call) if any(each in self.activity for each in call.results) or not call.results:
                return list(call.arguments[bool(call.results) :])
            case Sweep(_, ir.Product(), (left, right)):
                return [
                    one.gives[0] for one, other in ((left, right), (right, left)) if other.gives[0] in self.activity
                ]
        return []


class _Slicer:
    def __init__(self, needs: Needs, scope: Loop | Sweep | None) -> None:
        self._needs, self._program, self._scope = needs, needs.program, scope
        self.slice, active = Slice(), needs.activity.steps
        self._extremes = {each.carried: each for each in self._find_extremes(scope)} if isinstance(scope, Loop) else {}
        inside = self._program.inside(scope)
        steps = [step for step in (*inside, *([scope] if isinstance(scope, Sweep) else ())) if step in active]
        self._add(walk.variables(*(value for step in steps for value in needs.of_derivative(step))))
        self._add(step for step in inside if step in active and step.bodies)
        accesses = (each for each in inside if each in self.slice.items and isinstance(each, Access))
        is_exposed = scope is None or any(
            each.memory.is_common and self._program.writes.get(each.memory) for each in accesses
        )
        if needs.activity.communicates and is_exposed:
            self._add(self._program.barriers(scope))
        outer = needs.of(self._program.outer(scope)).items if scope else None
        for step in inside:
            if isinstance(step, Guard) and (outer is None or step in outer) and self._is_relevant(step):
                self._add([step])
        if isinstance(scope, Loop):
            self.slice.state = [
                each for each in scope.carried if each in self.slice.items and each not in self._extremes
            ]
            self.slice.extremes = [each for each in self._extremes.values() if each.carried in self.slice.items]

    def _find_extremes(self, loop: Loop) -> Iterator[Extreme]:
        inner = self._program.inside(loop)
        uses = walk.variables(*(x for step in inner for x in _uses(step)), *loop.body.gives, *loop.inputs)
        for carried, given in zip(loop.carried, loop.body.gives, strict=True):
            step = self._program.definition.get(given) if isinstance(given, ir.Var) and is_inexact(given.type) else None
            if isinstance(step, Let) and isinstance(step.value, ir.Op) and step.value.name in _LOSERS:
                is_alone = uses.count(carried) == uses.count(given) == 1 and carried in step.value.operands  # type: ignore[arg-type]
                if is_alone and ir.number_type(carried).bits >= 16 and ir.number_type(carried).kind == "f":
                    yield Extreme(carried, _LOSERS[step.value.name])

    def _add(self, items: Iterable[_Item]) -> None:
        pending = list(items)
        for item in pending:
            if item not in self.slice.items and self._is_inside(item):
                self.slice.items.add(item)
                pending += self._of_variable(item) if isinstance(item, ir.Var) else self._of_step(item)

    def _is_inside(self, item: _Item) -> bool:
        if not isinstance(item, ir.Var):
            return self._program.holds(self._scope, item)
        return item in self._program.definition if self._scope is None else self._program.is_within(item, self._scope)

    def _of_variable(self, variable: ir.Var) -> list[_Item]:
        step, found = self._program.definition[variable], list[_Item]()
        if isinstance(variable.type, ir.ArrayValue):
            found += self._program.writes.get(Memory(variable), ())
        if step.bodies:
            return [step, *found, *(() if variable in self._extremes else walk.variables(*sources(variable, step)))]
        if isinstance(step, Call):
            _require_repeatable(step)
            found += walk.variables(*step.inputs)
        return [step, *found]

    def _of_step(self, step: Step) -> list[_Item]:
        found: list[_Item] = [*self._program.parents(step)[-1:]]
        if not (isinstance(step, Call) and step.call.results):  # for its barrier alone, a collective needs no operand
            found += walk.variables(*step.inputs)
        if isinstance(step, Write):
            self.slice.written.add(step.memory)
        if isinstance(step, Access) and isinstance(step.memory.root, ir.Var):
            found.append(step.memory.root)
        if isinstance(step, Read) and not (isinstance(step.memory.root, ir.Var) and self._is_inside(step.memory.root)):
            found += self._writers(step)
        if isinstance(step, Call) and any(
            each.root in step.read and writes for each, writes in self._program.writes.items()
        ):
            message = "the derivative needs this call again, but it reads an array that the kernel writes"
            raise refusal(step.span, message, "pass it numbers, or an array that only an earlier kernel writes")
        return found

    def _writers(self, read: Read) -> list[Write]:
        program, places, scope = self._program, self._needs.places, self._scope
        if scope is None:
            self._require_plain(read)
        elif program.writes.get(read.memory):
            tape = self._needs.overwrites.tape(read)
            if tape and (tape.owner is scope or program.holds(tape.owner, scope)):
                self.slice.tapes.update({read: tape} if tape.owner is scope else {})
                return []
            if self._needs.overwrites.is_overwritten(read, scope):
                self.slice.read.add(read.memory)
        others = (each for each in program.writes.get(read.memory, ()) if each not in self.slice.items)
        return [each for each in others if program.holds(scope, each) and self._reaches(each, read, places)]

    def _reaches(self, write: Write, read: Read, places: Places) -> bool:
        is_earlier = self._program.order[write] < self._program.order[read]
        return (is_earlier and not read.memory.is_common) or places.may_precede(write, read)

    def _require_plain(self, read: Read) -> None:
        program, memory = self._program, read.memory
        for call in program.calls:
            is_earlier = program.order[call] < program.order[read] or self._needs.places.common_loops(call, read)
            if memory.root in call.written and is_earlier:
                message = f"the derivative needs what this writes to `{memory.root.name}`, and cannot repeat it"
                raise refusal(call.span, message, "do it in an earlier kernel, and pass the array to this one")

    def _is_relevant(self, guard: Guard) -> bool:
        """A check stays if it costs next to nothing, or if it is about a value that is needed."""
        program, items = self._program, self.slice.items
        parents = [each for each in program.parents(guard) if program.holds(self._scope, each)]
        if any(each not in items for each in parents if not isinstance(each, Branch)):
            return False
        conditions = [each.condition for each in parents if isinstance(each, Branch) and each not in items]
        if all(map(self._is_at_hand, walk.variables(*guard.inputs, *conditions))):
            return True
        if guard.check.kind == ASSUMPTION:
            return False
        if guard.check.condition == ir.FALSE and any(isinstance(x, Loop) and x.until for x in (*parents, self._scope)):
            return True  # it may be all that ends the loop
        tested = self._tested([guard.check.condition] if guard.check.condition != ir.FALSE else conditions)
        return any(each in items and self._needs.places.depends(each) for each in tested)

    def _tested(self, conditions: list[ir.Expr]) -> list[ir.Var]:
        found = walk.variables(*conditions)
        for variable in found:
            if isinstance(step := self._program.definition.get(variable), Let) and variable.type is ir.TRUE.type:
                found += walk.variables(step.value)
        return found

    def _is_at_hand(self, variable: ir.Var) -> bool:
        if variable in self.slice.items or not self._is_inside(variable):
            return True
        step = self._program.definition[variable]
        if isinstance(step, Loop | Sweep):
            return not sources(variable, step)
        is_plain = isinstance(step, Let) or (isinstance(step, Read) and not ir.is_writable(step.memory.root))
        is_plain &= not is_inexact(variable.type) and not (isinstance(step, Read) and step.memory.space == "value")
        return is_plain and all(map(self._is_at_hand, walk.variables(*step.inputs)))


def _uses(step: Step) -> list[ir.Expr]:
    inputs = [step.value] if isinstance(step, Let) else step.inputs
    return [*inputs, *getattr(step, "initial", ()), *(value for body in step.bodies for value in body.gives)]


def _require_repeatable(step: Call) -> None:
    if step.effects & Effect.ATOMIC:
        message = "the derivative depends on the result of this atomic, which would be another if it ran again"
        raise refusal(step.span, message, "store the result in an earlier kernel, and pass that array to this one")
    if step.written:
        message = "the derivative needs this call again, but it may write to an array"
        raise refusal(step.span, message, "make the call in an earlier kernel, or declare its arrays as `Array`")
