"""Brings a lowered kernel into the few forms that steps can express. The result computes what the kernel does."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays import loops
from kernelmacro.compiler.arrays.copies import without_needless_copies
from kernelmacro.compiler.arrays.inlining import inlined
from kernelmacro.compiler.arrays.registers import MOST_IN_REGISTERS, in_registers
from kernelmacro.compiler.arrays.rewriting import map_functions, rewritten
from kernelmacro.compiler.arrays.unrolling import unrolled
from kernelmacro.compiler.autodiff.prepare.jumps import without_jumps
from kernelmacro.compiler.autodiff.prepare.meetings import with_all_threads_present
from kernelmacro.compiler.autodiff.prepare.offsets import without_pointers
from kernelmacro.compiler.autodiff.prepare.surrogates import with_surrogates
from kernelmacro.compiler.autodiff.terms import ASSUMPTION, blank, is_inexact
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.passes.flatten import flatten
from kernelmacro.model.targets import CUDA
from kernelmacro.model.types import I32, I64, ScalarType


class Layout(NamedTuple):
    """Of an argument that is an array. Each stride is one of the kernel's arguments."""

    shape: tuple[ir.Expr, ...]
    strides: tuple[ir.Expr, ...]


def address_type(kernel: ir.Kernel) -> ScalarType:
    return I64 if kernel.request.wide else I32


def layouts_of(kernel: ir.Kernel) -> dict[ir.Expr, Layout]:
    """The kernel must have been lowered for `sanitize`, which is told these."""
    declared = (walk.operands(each) for each in kernel.function.body if _is_call(each, "declare_argument"))
    return {pointer: Layout(tuple(axes[::2]), tuple(axes[1::2])) for pointer, *axes in declared}


def prepared(kernel: ir.Kernel) -> ir.Block:
    whole = map_functions(kernel.function, lambda each: replace(each, body=inlined(each.body, lambda _: True)))
    body = flatten(replace(kernel, function=replace(whole, body=rewritten(whole.body, _essentials)))).function.body
    body = with_surrogates(without_pointers(body, address_type(kernel)))
    if kernel.request.options.has_tiles:
        body = _single_elements_as_numbers(body)
    else:
        body = unrolled(without_needless_copies(_small_buffers_as_values(body)), kernel.request, keeps_sweeps=True)
        body = in_registers(rewritten(body, _declared_if_large), CUDA)
    body = without_jumps(_with_ordered_sweeps_as_loops(body, kernel))
    return with_all_threads_present(replace(kernel, function=replace(whole, body=body)))


def _is_call(statement: ir.Statement, *names: str) -> bool:
    return isinstance(statement, ir.Intrinsic) and statement.name in names


def _essentials(statement: ir.Statement) -> ir.Block:
    if isinstance(statement, ir.Assume):  # which `flatten` would drop
        return [ir.Check(statement.span, statement.condition, ASSUMPTION, "", "")]
    is_needless = isinstance(statement, ir.Print) or _is_call(statement, "declare_argument", "declare_shared")
    return [] if is_needless else [statement]


def _small_buffers_as_values(body: ir.Block) -> ir.Block:
    """Then most `km.local` arrays become numbers."""
    calls = [each for each in walk.statements(body) if isinstance(each, ir.Intrinsic | ir.Call)]
    lent = set(walk.nodes(*(x for call in calls if not _is_call(call, "declare_local") for x in call.arguments)))
    values = {
        buffer: ir.Var(buffer.name, ir.ArrayValue(buffer.type.element, shape=(buffer.count,)))
        for buffer in (call.arguments[0] for call in calls if _is_call(call, "declare_local"))
        if isinstance(buffer, ir.Buffer) and isinstance(buffer.type.element, ScalarType)
        if 0 < buffer.count <= MOST_IN_REGISTERS and buffer not in lent
    }

    def moved(expr: ir.Expr) -> ir.Expr:
        return values.get(expr, expr) if isinstance(expr, ir.Buffer) else walk.map_children(expr, moved)

    def changed(statement: ir.Statement) -> ir.Block:
        match statement := walk.map_operands(statement, moved):
            case ir.Intrinsic(span, name="declare_local", arguments=(ir.Var() as array, *_)):
                return [ir.Assign(span, array, blank(array.type))]
        return [statement]

    return rewritten(body, changed) if values else body


def _declared_if_large(statement: ir.Statement) -> ir.Block:
    match statement:
        case ir.Assign(span, ir.Var(type=ir.ArrayValue(count=count)) as array) if count > MOST_IN_REGISTERS:
            return [ir.Intrinsic(span, (), "declare_local", (array,)), statement]
    return [statement]


def _single_elements_as_numbers(body: ir.Block) -> ir.Block:
    products = {each.target.type for each in walk.statements(body) if isinstance(each, ir.Product)}
    arrays = ((each, each.type) for each in walk.assigned(body) if each.type not in products)
    numbers: dict[ir.Expr, ir.Var] = {
        each: ir.Var(each.name, of.element) for each, of in arrays if isinstance(of, ir.ArrayValue) and of.count == 1
    }

    def read(expr: ir.Expr) -> ir.Expr:
        match expr:
            case ir.Load(ir.Var() as array) | (ir.Var() as array) if array in numbers:
                return numbers[array]
            case ir.Select(condition, one, other, ir.ArrayValue(element, count=1) as of) if of not in products:
                return ir.Select(read(condition), read(one), read(other), element)
            case ir.Op("undefined", (), ir.ArrayValue(element, count=1) as of) if of not in products:
                return blank(element)
        return walk.map_children(expr, read)

    def changed(statement: ir.Statement) -> ir.Block:
        match statement:
            case ir.Assign(span, array, value) | ir.Store(span, ir.Load(array), value) if array in numbers:
                return [ir.Assign(span, numbers[array], read(value))]
        return [walk.map_operands(statement, read)]

    return rewritten(body, changed) if numbers else body


def _with_ordered_sweeps_as_loops(body: ir.Block, kernel: ir.Kernel) -> ir.Block:
    """For those that pass a variable from one point to the next, and for products of floats."""
    writes = Counter(target for each in walk.statements(body) for target in walk.targets(each))
    reads = Counter(each for each in walk.nodes_in(body) if isinstance(each, ir.Var))

    def is_ordered(sweep: ir.Sweep) -> bool:
        inner = [each for block in walk.blocks(sweep) for each in block]
        own_writes = Counter(target for each in walk.statements(inner) for target in walk.targets(each))
        own_reads = Counter(each for each in walk.nodes_in(inner) if isinstance(each, ir.Var))
        common = {each for each, count in own_writes.items() if count < writes[each]}
        is_result = any(each.capacity is None and reads[each] > own_reads[each] == 0 for each in common)
        is_product = isinstance(sweep, ir.Reduce) and sweep.operation == "multiply" and is_inexact(sweep.target.type)
        return is_product or is_result or not common.isdisjoint(_read_first(inner, set()))

    def changed(sweep: ir.Statement) -> ir.Block:
        return as_loops([sweep], kernel) if isinstance(sweep, ir.Sweep) and is_ordered(sweep) else [sweep]

    return rewritten(body, changed)


def as_loops(block: ir.Block, kernel: ir.Kernel) -> ir.Block:
    """With plain loops for all its sweeps."""

    def changed(sweep: ir.Statement) -> ir.Block:
        if isinstance(sweep, ir.Product):
            return as_loops(loops.as_sweeps(sweep, kernel.request), kernel)
        if not isinstance(sweep, ir.Reduce):
            return loops.as_loops(sweep, kernel.request) if isinstance(sweep, ir.Each) else [sweep]
        builder, total = loops.builder_for(sweep, kernel.request), ir.Var("total", sweep.target.type)
        loops.add_term(builder, sweep, total, sweep.body)
        nest = loops.as_loops(ir.Each(sweep.span, sweep.axes, builder.block), kernel.request)
        return [ir.Assign(sweep.span, total, sweep.identity), *nest, ir.Assign(sweep.span, sweep.target, total)]

    return rewritten(block, changed)


def _read_first(block: ir.Block, written: set[ir.Var]) -> set[ir.Var]:
    """The variables that may be read before the block has assigned them. It adds to `written`."""
    found: set[ir.Var] = set()
    for statement in block:
        found |= set(walk.variables(*walk.operands(statement))) - written
        arms = [set(written) for _ in walk.blocks(statement)]
        for inner, known in zip(walk.blocks(statement), arms, strict=True):
            found |= _read_first(inner, known)
        written |= set.intersection(*arms) if isinstance(statement, ir.If) else set(walk.targets(statement))
    return found
