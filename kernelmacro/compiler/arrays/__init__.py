"""Turns array values and sweeps into the numbers, buffers and loops that the other passes know."""

from __future__ import annotations

from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.copies import without_needless_copies
from kernelmacro.compiler.arrays.inlining import inlined
from kernelmacro.compiler.arrays.ordering import ordered_for_the_host
from kernelmacro.compiler.arrays.registers import in_registers
from kernelmacro.compiler.arrays.remembering import with_rows_remembered
from kernelmacro.compiler.arrays.rewriting import map_functions
from kernelmacro.compiler.arrays.unrolling import unrolled
from kernelmacro.compiler.ir import walk


def expand_arrays(kernel: ir.Kernel) -> ir.Kernel:
    if not any(map(_uses_arrays, walk.every_statement(kernel.function))):
        return kernel

    def expanded(function: ir.Function) -> ir.Function:
        body = inlined(function.body, _passes_arrays)
        if _passes_arrays(function) or not any(map(_uses_arrays, walk.statements(body))):
            return replace(function, body=body)
        body = without_needless_copies(body)
        if kernel.request.options.tile is not None and not kernel.request.target.on_gpu:
            body = ordered_for_the_host(with_rows_remembered(body, kernel.request), kernel.request)
        body = unrolled(body, kernel.request)
        return replace(function, body=in_registers(body, kernel.request.target))

    return replace(kernel, function=map_functions(kernel.function, expanded))


def _passes_arrays(function: ir.Function) -> bool:
    types = (*(parameter.type for parameter in function.parameters), *function.results)
    return any(isinstance(of, ir.ArrayValue) for of in types)


def _uses_arrays(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Sweep) or any(
        isinstance(each.type, ir.ArrayValue) for each in walk.targets(statement)
    )
