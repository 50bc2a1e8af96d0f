"""The pass `tile_steps`: turns the sweeps of a tile kernel into steps, and its array values into buffers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.copies import without_needless_copies
from kernelmacro.compiler.arrays.inlining import inlined
from kernelmacro.compiler.arrays.rewriting import substituted
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.polynomials import Values
from kernelmacro.compiler.tiles.splitting import units
from kernelmacro.compiler.tiles.splitting.accumulation import Accumulator, WholeStores
from kernelmacro.compiler.tiles.splitting.encoding import encoded
from kernelmacro.compiler.tiles.splitting.products import Products
from kernelmacro.compiler.tiles.splitting.sweeps import Splitter


def split_into_steps(kernel: ir.Kernel) -> ir.Kernel:
    block = without_needless_copies(_in_one_function(kernel))
    values, threads = Values(kernel, block), units.threads_for(kernel, block)
    sweeps = (each for each in steps.outer_statements(block) if isinstance(each, ir.Each | ir.Reduce))
    nests = [
        [axis._replace(length=values.within(sweep.body).expanded(axis.length)) for axis in axes]
        for sweep in sweeps
        for axes in units.nests(sweep)
    ]
    splitter, whole = Splitter(values, block, threads), WholeStores(values, block).found

    def can_add(product: ir.Product) -> bool:
        unit = units.unit_for(product, kernel.request.target, threads)
        is_direct = unit.sums is steps.element_type(product.target) and not unit.is_coarse
        return is_direct and not units.is_narrow(product) and splitter.is_parallel(product)

    block = Accumulator(values, block, whole, can_add).block(block)
    splitter.emit_product = Products(splitter, block).emit

    def split(statement: ir.Statement) -> ir.Block:
        builder = Builder(statement.span, [], checked=False, strict_math=kernel.request.options.strict_math)
        if isinstance(statement, ir.Product):
            splitter.emit_product(builder, statement)
        else:
            splitter.emit(builder, statement, fills=statement in whole)
        return builder.block

    block = encoded(_in_buffers(without_needless_copies(steps.changed(block, split))))
    function = replace(kernel.function, body=block)
    return replace(kernel, function=function, block=(threads, 1, 1), wanted_bounds=units.wanted_bounds(kernel, nests))


def _passes_arrays(function: ir.Function) -> bool:
    types = (*(parameter.type for parameter in function.parameters), *function.results)
    return any(isinstance(of, ir.ArrayValue) for of in types)


def _is_for_the_block(function: ir.Function) -> bool:
    if _passes_arrays(function) or any(isinstance(of, ir.Pointer) for of in function.results):
        return True
    takes_views = any(isinstance(parameter.type, ir.Pointer) for parameter in function.parameters)
    return takes_views and any(isinstance(each, ir.Sweep) for each in walk.every_statement(function))


def _with_calls_inlined(block: ir.Block, wanted: Callable[[ir.Function], bool]) -> ir.Block:
    def change(statement: ir.Statement) -> ir.Block:
        if isinstance(statement, ir.Call) and any(map(wanted, walk.callees([statement]))):
            return steps.changed(inlined([statement], wanted), change)
        return [statement]

    return steps.changed(block, change)


def _in_one_function(kernel: ir.Kernel) -> ir.Block:
    block = _with_calls_inlined(kernel.function.body, _is_for_the_block)
    buffers = (node for node in walk.nodes_in(block) if isinstance(node, ir.Buffer) and node.space == "local")
    common: dict[ir.Expr, ir.Expr] = {
        each: steps.TileArray(each.name, each.type, "local", each.count, dims=None) for each in buffers
    }
    block = steps.with_values(block, lambda node: common.get(node) if isinstance(node, ir.Buffer) else None)
    while any(map(_passes_arrays, walk.callees(block))):
        block = inlined(block, _passes_arrays)
    # A variable that other functions may read would keep its 64 bits.
    read = {node for callee in walk.callees(block) for node in walk.every_node(callee) if isinstance(node, ir.Var)}
    own = (each for each in walk.assigned(block) if each.ambient and each not in read)
    return substituted(block, {each: replace(each, ambient=False) for each in own})


def _in_buffers(block: ir.Block) -> ir.Block:
    """An array of one element stays a number in each thread, and so does any array that a point makes for itself."""
    statements = list(steps.outer_statements(block))
    stored = {place.pointer for each in statements if isinstance(each, steps.Node) for place in steps.stores_in([each])}
    copies = [each for each in statements if isinstance(each, ir.Assign) and isinstance(each.value.type, ir.ArrayValue)]
    for _ in copies:
        stored |= {
            array
            for each in copies
            if not stored.isdisjoint((each.target, each.value))
            for array in (each.target, each.value)
        }
    arrays: dict[ir.Expr, ir.Expr] = {
        target: steps.new_array(target.name, target.type.element, steps.dims_of(target))
        for target in (each.target for each in copies)
        if isinstance(target.type, ir.ArrayValue)
        and (target.type.count > 1 or (target.type.count and target in stored))
    }

    def change(statement: ir.Statement) -> ir.Block:
        if not isinstance(statement, ir.Assign) or statement.target not in arrays:
            return [statement]
        if isinstance(statement.value, ir.Var):
            return [steps.copying(statement.span, statement.target, statement.value)]
        return [steps.Declaration(statement.span, (), steps.naming(statement.span, statement.target))]

    return steps.with_values(
        steps.changed(block, change), lambda node: arrays.get(node) if isinstance(node, ir.Var) else None
    )
