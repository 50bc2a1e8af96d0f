"""Decides which updates must be atomic, so that none is lost, and refuses the races that no atomic can prevent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.analysis.data_dependence import DataDependence
from kernelmacro.compiler.analysis.overlap import Overlap, Sharing, counted_axes
from kernelmacro.compiler.analysis.updates import Candidates, Update
from kernelmacro.compiler.analysis.witness import Race, proved_race
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.compiler.ir.members import member_path
from kernelmacro.compiler.passes.atomic_forms import direct_form, with_atomics
from kernelmacro.compiler.ranges.premises import grid_is_within
from kernelmacro.model.diagnostics import Diagnostic
from kernelmacro.model.targets import CPU

LINT = "atomic_update"
_WIDEST_SWAP = 64  # bits


def make_updates_atomic(kernel: ir.Kernel) -> ir.Kernel:
    if kernel.request.options.unchecked:
        return kernel
    uses = _Uses(kernel)
    if not (contested := uses.loaded.keys() & uses.stored.keys()):
        return kernel
    decision = _Decision(kernel, uses)
    atomic = [update for update in decision.shared if _can_be_atomic(update)]
    stuck = [update for update in decision.shared if not _can_be_atomic(update) and not decision.may_stay_plain(update)]
    mended = [update for update in atomic if update.is_operator and not decision.is_block_counter(update)]
    loads = {id(load) for update in mended for load in update.loads}
    race = proved_race(kernel, contested, {update.store for update in mended}, loads)
    checks: ir.Block = []
    if stuck and (promised := _with_declared_grid(kernel)) and _is_apart(promised, uses, stuck):
        message = "with more blocks than `grid=` declares, threads may race for this element: launch a smaller grid"
        added = promised.facts[len(kernel.facts) :]
        checks, stuck = [ir.Check(stuck[0].store.span, fact, "value", "ValueError", message) for fact in added], []
    errors = [_no_atomic(update) for update in stuck] or ([_race(race)] if race else [])
    lints = [(level, _lint(each)) for each in atomic if (level := each.function.lint_levels[LINT]) != "allow"]
    kernel = replace(kernel, unread_axes=kernel.unread_axes or decision.unread_axes(atomic))
    if atomic and not errors:
        kernel = with_atomics(kernel, atomic, decision.deferrable(atomic))
    function = replace(kernel.function, body=checks + kernel.function.body)
    return replace(kernel, function=function, errors=(*kernel.errors, *errors), lints=(*kernel.lints, *lints))


def _common(arrays: Iterable[ir.Allocation]) -> list[ir.Allocation]:
    return [array for array in arrays if array.is_common]


class _Uses:
    """The plain loads and stores of each array that threads have in common, and the explicit atomics on it."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self.loaded: defaultdict[ir.Allocation, set[int]] = defaultdict(set)  # by `id`, as Loads may be equal
        self.stored: defaultdict[ir.Allocation, set[ir.Statement]] = defaultdict(set)
        self.atomics: defaultdict[ir.Allocation, dict[ir.Statement, ir.Function]] = defaultdict(dict)
        self.passed: set[ir.Allocation] = set()  # to an intrinsic
        for function in walk.functions(kernel.function):
            for statement in walk.statements(function.body):
                for node in walk.nodes(*walk.operands(statement)):
                    for array in ir.arrays_of(node.pointer) if isinstance(node, ir.Load) else ():
                        self.loaded[array].add(id(node))
                if isinstance(statement, ir.Store):
                    for array in _common(ir.arrays_of(statement.target.pointer)):
                        self.stored[array].add(statement)
                elif isinstance(statement, ir.Intrinsic) and statement.arguments:
                    for array in ir.arrays_of(statement.arguments[0]):
                        self.passed.add(array)
                        if Effect.ATOMIC_WRITE in statement.spec.effects:
                            self.atomics[array][statement] = function


class _Decision:
    """`shared` holds the updates whose elements another thread may be updating too."""

    def __init__(self, kernel: ir.Kernel, uses: _Uses) -> None:
        self._kernel, self._uses = kernel, uses
        self._effects = effects.of_function(kernel.function)
        self._sharing: dict[Update, Sharing] = {}
        candidates = [Candidates(function) for function in walk.functions(kernel.function)]
        places = {store: found for each in candidates for store, found in each.places.items()}
        if places:
            for statement in (statement for found in uses.atomics.values() for statement in found):
                places[statement] = [ir.Load(walk.operands(statement)[0], ir.FALSE, (), ir.FALSE.type)]
            self._overlap = Overlap(kernel, places)
            self._decide([update for each in candidates for update in each.updates(self._overlap)])
        self.shared = [update for update, sharing in self._sharing.items() if sharing]

    @cached_property
    def _dependence(self) -> DataDependence:
        return DataDependence(self._kernel)

    def _decide(self, updates: list[Update]) -> None:
        groups: defaultdict[ir.Allocation, list[Update]] = defaultdict(list)
        for update in updates:
            for array in _common(update.arrays):
                groups[array].append(update)
        arguments = {array for array in (*groups, *self._uses.atomics) if array.space == "argument"}
        for array, group in groups.items():
            if array.space == "shared":
                is_scattered = any(self._is_scattered(array, update) for update in group)
                found = dict.fromkeys(group, Sharing.BLOCK if is_scattered else Sharing.NOBODY)
            elif self._kernel.request.options.may_alias and len(arguments) > 1:
                found = dict.fromkeys(group, self._overlap.sharing_of_anything())
            else:
                found = dict(self._by_field(array, group))
            for update, sharing in found.items():
                self._sharing[update] = max(sharing, self._sharing.get(update, Sharing.NOBODY))
        loops = (each for each in walk.statements(self._kernel.function.body) if isinstance(each, ir.For))
        at_once = {statement for loop in loops if loop.collides for statement in walk.statements(loop.body)}
        self._sharing |= {each: Sharing.ANYBODY for each in updates if each.store in at_once and _can_be_atomic(each)}

    def _by_field(self, array: ir.Allocation, group: list[Update]) -> Iterator[tuple[Update, Sharing]]:
        fields, is_opened = defaultdict(list), array in self._overlap.opened  # then a path does not tell fields apart
        for update in group:
            fields[() if is_opened else update.store.target.path].append(update)
        for path, updates in fields.items():
            atomics = self._uses.atomics[array].items()
            statements = {
                call: owner for call, owner in atomics if is_opened or member_path(walk.operands(call)[0]) in ((), path)
            }
            statements |= {update.store: update.function for update in updates}
            sharing = self._overlap.sharing(array, statements)
            yield from ((update, sharing) for update in updates)

    def _is_scattered(self, array: ir.Allocation, update: Update) -> bool:
        """In shared memory, barriers and index arithmetic mostly keep threads apart in ways that cannot be proved."""
        is_suspect = (
            self._is_from_data(update) or self._overlap.is_divided(update.store) or self.is_block_counter(update)
        )
        return is_suspect and bool(self._overlap.sharing(array, {update.store: update.function}))

    def is_block_counter(self, update: Update) -> bool:
        """Like `s[0] += 1` in shared memory. It is atomic, unless threads are proved to race for it."""
        is_shared = all(array.space == "shared" for array in update.arrays)
        return is_shared and update.is_operator and self._overlap.is_uniform(update.store)

    def _is_from_data(self, update: Update) -> bool:
        return self._dependence.is_from_data(update.function, update.store.target.pointer, update.store.target.offset)

    def may_stay_plain(self, update: Update) -> bool:
        """Whether the threads that run it touch different elements, or a lock or a barrier may order them."""
        if Effect.FENCE in self._effects or not (self._kernel.over or counted_axes(self._kernel)):
            return True
        own: dict[ir.Statement, ir.Function] = {update.store: update.function}
        sharing = max(self._overlap.sharing(array, own) for array in update.arrays if array.is_common)
        has_barriers = Effect.MEETS in self._effects and not self._is_from_data(update)
        ordered = Sharing.ANYBODY if Effect.GRID_BARRIER in self._effects else Sharing.BLOCK
        return sharing <= (ordered if has_barriers else Sharing.NOBODY)

    def unread_axes(self, atomic: list[Update]) -> tuple[int, ...]:
        """The axes along which a second thread would race with the first for an element of an argument."""
        plain = (array for update in self._sharing.keys() - atomic for array in update.arrays)
        if self._kernel.over or not any(array.space == "argument" for array in plain):
            return ()
        return tuple(sorted({0, 1, 2} - {*(counted_axes(self._kernel) or [0])}))

    def deferrable(self, atomic: list[Update]) -> set[Update]:
        """The sums into arguments that nothing in the kernel can observe, which a host thread may therefore gather."""
        request, uses = self._kernel.request, self._uses
        if request.target != CPU or request.options.may_alias or Effect.EXTERN in self._effects:
            return set()
        sums = [update for update in atomic if (form := direct_form(update)) and form.operation in ("add", "subtract")]
        stores, loads = {update.store for update in sums}, {id(load) for update in sums for load in update.loads}
        hidden = {
            array
            for array, found in uses.stored.items()
            if array.space == "argument"
            and found <= stores
            and uses.loaded[array] <= loads
            and array not in uses.passed
        }
        # An array's sums are all gathered, or none, which keeps each thread's own order.
        hidden -= {array for update in sums if len(update.arrays) > 1 for array in update.arrays}
        return {update for update in sums if hidden.issuperset(update.arrays)}


def _can_be_atomic(update: Update) -> bool:
    fits = update.store.target.type.bits <= _WIDEST_SWAP or direct_form(update) is not None
    return update.can_repeat and fits and all(array.is_common for array in update.arrays)


def _with_declared_grid(kernel: ir.Kernel) -> ir.Kernel | None:
    """The general variant, as if it too were promised the declared grid."""
    facts = [grid_is_within(axis, size) for axis, size in enumerate(kernel.grid) if size is not None]
    return replace(kernel, facts=(*kernel.facts, *facts)) if facts and kernel.request.general else None


def _is_apart(kernel: ir.Kernel, uses: _Uses, updates: list[Update]) -> bool:
    decision = _Decision(kernel, uses)
    return {update.store for update in updates}.isdisjoint(
        update.store for update in decision.shared if not decision.may_stay_plain(update)
    )


def _lint(update: Update) -> Diagnostic:
    message = f"this update is atomic, since another thread may update the same element of `{update.arrays[0].name}`"
    remedy = "index it by the thread's own position, or add up in a local name first; `unchecked` leaves it plain"
    return Diagnostic(update.store.span, message, remedy, lint=LINT)


def _no_atomic(update: Update) -> Diagnostic:
    if not all(array.is_common for array in update.arrays):
        cause, remedy = "an array that may be a `km.local` one", "update each array in a branch of its own"
    elif not update.can_repeat:
        cause = "an element while a call has other effects"
        remedy = "call the function in a statement of its own, and then update the element with `+=` or `km.atomic_add`"
    else:
        cause = f"a `{update.store.target.type}` in this way"
        remedy = (
            "use `+=`, or take a lock with `km.atomic_cas` and `km.thread_fence`; "
            "if each thread has its own element, compute the new value in a statement of its own"
        )
    name = _common(update.arrays)[0].name
    return Diagnostic(
        update.store.span, f"threads may race for this element of `{name}`, and no atomic can update {cause}", remedy
    )


def _race(race: Race) -> Diagnostic:
    name, store, line = race.array.name, race.store, race.reader.span.line
    reader = "another reads it" if line == store.span.line else f"another reads it on line {line}"
    message = f"threads race for an element of `{name}`: one writes it here while {reader}"
    return Diagnostic(store.span, message, _remedy(race, name))


def _remedy(race: Race, name: str) -> str:
    if not race.is_common_element:
        if race.array.space == "shared":
            return "put `km.sync_threads()` between the write and the read"
        return "write to a second array, or split the kernel in two; a barrier orders only the threads of one block"
    operations = {node.name for node in walk.nodes(race.store.value) if isinstance(node, ir.Op)}
    for word in ("max", "min"):
        if any(word in operation for operation in operations):
            return f"write `km.atomic_{word}({name}, index, value)`"
    return (
        "use `km.atomic_add`, `km.atomic_max`, `km.atomic_min` or `km.atomic_cas`, or give each thread its own element"
    )
