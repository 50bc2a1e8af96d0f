"""A kernel's IR, before and after the range analysis."""

import itertools
import textwrap
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.lower import lower
from kernelmacro.compiler.ranges import optimise
from kernelmacro.frontend import read_text
from kernelmacro.model.instance import Request
from kernelmacro.model.variants import FIRST, GENERAL

HEADER = (
    "import math; import numpy as np; import kernelmacro as km; "
    "from kernelmacro import Array, MutArray, i8, i16, i32, i64, u8, u16, u32, u64, f32\n"
)
serials = itertools.count()


def items(text):
    name = f"ranges_{next(serials)}"
    module = read_text(text, name, f"{name}.kpy")
    assert not module.diagnostics, module.diagnostics[0].render("error")
    return module.items


def lowered(source, general=False):
    """The IR of the kernel `k`."""
    return lowered_item(items(HEADER + textwrap.dedent(source).lstrip("\n"))["k"], general)


def lowered_item(item, general=False):
    result = lower(item, Request(item.ref, {}, item.options, GENERAL if general else FIRST))
    assert not result.errors, result.errors[0].render("error")
    return result.kernel


def audited(kernel):
    options = kernel.request.options._replace(audit_ranges=True)
    return optimise(replace(kernel, request=kernel.request._replace(options=options)))


def statements(kernel, kind=object):
    every = (s for function in walk.functions(kernel.function) for s in walk.statements(function.body))
    return [statement for statement in every if isinstance(statement, kind)]


def operations(kernel):
    nodes = (node for statement in statements(kernel) for node in walk.nodes(*walk.operands(statement)))
    return [node for node in nodes if isinstance(node, ir.Op)]
