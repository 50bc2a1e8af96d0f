"""Which values are *active*: they change with an input, and an output with them. Only those have derivatives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.steps import Call, Let, Memory, Program, Read, Step, Sweep, Write
from kernelmacro.compiler.autodiff.program.tidying import sources
from kernelmacro.compiler.autodiff.terms import is_inexact, refusal
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Derivative, Effect
from kernelmacro.compiler.ir.surrogates import NO_DERIVATIVE
from kernelmacro.frontend.items import ExternItem
from kernelmacro.model.diagnostics import CompileError
from kernelmacro.model.types import BOOL

_STOP = "or pass the value through `km.stop_gradient` if it is to count as a constant"


class Activity:
    """An integer is active only if it holds the bits of an active float, and then there is no derivative."""

    def __init__(self, program: Program, inputs: Collection[ir.Expr], outputs: Collection[ir.Expr]) -> None:
        self._program = program
        self._memories = [*dict.fromkeys([*program.reads, *program.writes])]
        onward: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        back: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        for step in program.steps:
            for source, target in self._flows(step):
                onward[source].append(target)
                back[target].append(source)
        self._nodes = _reached([*inputs, *self._of(inputs)], onward) & _reached(self._of(outputs), back)
        both_ways = (each for each in program.reads if each.is_common and self._is_written(each))
        self.communicates = any(program.barriers(None)) and any(both_ways)  # so the barriers must be mirrored
        self.steps: set[Step] = set()
        for step in program.steps:
            if self._is_active(step):
                self.steps.update([step, *program.parents(step)])
        if self.communicates:
            self.steps.update(each for call in program.barriers(None) for each in (call, *program.parents(call)))

    def __contains__(self, value: ir.Expr | Memory) -> bool:
        return (_node(value) if isinstance(value, Memory) else value) in self._nodes

    def _is_written(self, memory: Memory) -> bool:
        return bool(self._program.writes.get(memory)) or any(
            memory.root in call.written for call in self._program.calls
        )

    def _of(self, roots: Collection[ir.Expr]) -> list[Hashable]:
        """The memories of floats in these arrays. Each array also stands for those that no step names."""
        return [*roots, *(each for each in self._memories if each.root in roots and is_inexact(each.type))]

    def _flows(self, step: Step) -> Iterator[tuple[Hashable, Hashable]]:
        match step:
            case Let(_, target, value):
                yield from ((source, target) for source in _sources(step))
            case Read(_, memory, _, target):
                yield _node(memory), target
            case Write(_, memory, _, value):
                yield value, _node(memory)
            case Call(_, call, read, written):
                if isinstance(call, ir.Intrinsic) and call.spec.meets:
                    is_passed = call.spec.derivative is not Derivative.ZERO
                    yield from ((call.arguments[0], result) for result in call.results if is_passed)
                else:
                    targets = [*(each for each in call.results if is_inexact(each.type)), *self._of(written)]
                    yield from ((source, target) for source in (*call.arguments, *self._of(read)) for target in targets)
            case _:
                yield from ((source, output) for output in step.outputs for source in sources(output, step))

    def _is_active(self, step: Step) -> bool:
        """Raises CompileError for an active step that has no rule."""
        if isinstance(step, Write):
            return step.memory in self
        is_active = any(each in self._nodes for each in (*step.outputs, *self._of(getattr(step, "written", ()))))
        if is_active and (error := _without_rule(step)):
            raise error
        return is_active


def _node(memory: Memory) -> Hashable:
    return memory.root if memory.space == "value" else memory


def _reached(starts: Iterable[Hashable], edges: dict[Hashable, list[Hashable]]) -> set[Hashable]:
    pending = list(starts)
    found = set(pending)
    for node in pending:
        pending += (fresh := [each for each in edges.get(node, ()) if each not in found])
        found.update(fresh)
    return found


def _sources(step: Let) -> list[ir.Expr]:
    value = step.value
    if isinstance(step.target.type, ir.ArrayValue):
        return [value]
    if not is_inexact(step.target.type):
        return _bits(value)
    if not step.rule.is_known:
        return list(step.rule.operands)
    integers = (each for each in step.rule.operands if not is_inexact(each.type) and step.rule.name != "select")
    return [*(operand for _, operand in step.rule.sources), *integers]


def _bits(value: ir.Expr) -> list[ir.Expr]:
    """The variables whose bits an integer may hold."""
    if isinstance(value, ir.Op) and value.name == "bitcast" and is_inexact(value.operands[0].type):
        return [value.operands[0]]
    if value.type is BOOL or is_inexact(value.type):
        return []
    return [value] if isinstance(value, ir.Var) else [each for child in walk.children(value) for each in _bits(child)]


def _without_rule(step: Step) -> CompileError | None:
    match step:
        case Let(span, target) if not isinstance(target.type, ir.ArrayValue):
            if not is_inexact(target.type) or step.rule.name == "bitcast":
                remedy = f"move it into a device function that has a `#[derivative]`, {_STOP}"
                return refusal(span, "`km.bitcast` has no derivative", remedy)
            if not step.rule.is_known:
                subject = step.rule.name.partition(NO_DERIVATIVE)[2] or f"`{step.rule.name}`"
                return refusal(span, f"{subject} has no derivative", _STOP.removeprefix("or "))
        case Call(span, ir.Call(function=ExternItem(name=name))):
            remedy = f"give it one with `#[derivative(of={name})]`, {_STOP}"
            return refusal(span, f"the extern `{name}` has no derivative", remedy)
        case Call(span, ir.Intrinsic(name=name)) if step.effects & Effect.ATOMIC:
            what = "the result of an atomic" if name == "atomic_load" else f"`km.{name}`"
            return refusal(span, f"{what} has no derivative", f"only sums do, as in `a[i] += v`; use those, {_STOP}")
        case Call(span, ir.Intrinsic(name=name) as call) if call.spec.derivative is not Derivative.LINEAR:
            return refusal(span, f"`km.{name}` has no derivative", _STOP.removeprefix("or "))
        case Sweep(span, ir.Reduce(operation=operation)) if operation != "add":
            return refusal(span, f"a reduction by `np.{operation}` has no derivative", _STOP.removeprefix("or "))
    return None
