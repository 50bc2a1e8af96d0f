"""The rows get through the passes and the verifier, and a kernel's text holds only those that it uses."""

from dataclasses import replace

import numpy as np
import pytest

from kernelmacro.compiler import ir, pipeline
from kernelmacro.compiler.tiles import instructions, rows
from kernelmacro.model.types import F32, I32, U32

FORM = instructions.find_mma("f32", "f16", "f16", 80)
KERNEL = """
    #[kernel(grid=1, block=32)]
    def k(x: Array[f16, 256], y: MutArray[f32, 128]):
        pass
"""


def with_a_product(kernel):
    """Makes the kernel multiply the 16 x 16 matrix in `x` by the transpose of its first eight rows."""
    x, y = (each for each in kernel.arguments if isinstance(each.type, ir.Pointer))
    span, lane, base = kernel.function.span, ir.Position("thread_idx", 0, I32), ir.Var("base", U32)

    def number(value, of=I32):
        return ir.Const(of.python_type(value), of)

    def op(name, left, right):
        return ir.Op(name, (left, number(right) if isinstance(right, int) else right), left.type)

    def call(name, *arguments, constants=()):
        return ir.Intrinsic(span, (), name, arguments, constants)

    def shared(offset):
        return op("add", base, ir.Op("convert", (offset,), U32))

    tile = ir.Buffer("tile", ir.Pointer(U32, True), "shared", 128, shape=(number(128),), alignment=1024)
    a, d = (ir.Buffer(name, ir.Pointer(of, True), "local", 4) for name, of in (("a", U32), ("d", F32)))
    held, sums = ([ir.Load(buffer, number(n), (), buffer.type.element) for n in range(4)] for buffer in (a, d))
    row = op("add", op("multiply", op("bitwise_and", lane, 15), 32), op("bitwise_and", lane, 16))
    source = op("element_address", x, op("multiply", lane, 8))
    body = [
        ir.Intrinsic(span, (base,), "shared_address", (tile,)),
        call("cp_async", shared(op("multiply", lane, 16)), source, number(16, U32), constants=(16,)),
        call("cp_async_commit"),
        call("cp_async_wait", constants=(0,)),
        call("sync_threads"),
        call(rows.ldmatrix(4), a, shared(row)),
        *(ir.Store(span, place, number(0, F32)) for place in sums),
        call(rows.mma(FORM), d, *held, held[0], held[2]),
        *(ir.Store(span, ir.Load(y, op("add", op("multiply", lane, 4), n), (), F32), sums[n]) for n in range(4)),
    ]
    return replace(kernel, function=replace(kernel.function, body=body), shared=(tile,))


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_a_product_in_the_ir(monkeypatch, load, backend):
    monkeypatch.setattr(pipeline, "PASSES", (pipeline.PASSES[0]._replace(run=with_a_product), *pipeline.PASSES[1:]))
    k = load(KERNEL).k
    x = np.random.default_rng(0).integers(-9, 9, (16, 16)).astype("f2")
    k(x.ravel(), y := np.zeros(128, "f4"))
    product = x.astype("f4") @ x[:8].T
    assert y.tolist() == [product[FORM.d_element(lane, value)] for lane in range(32) for value in range(4)]
    assert "mma.sync" in k.cuda_source and "wgmma" not in k.cuda_source and "stmatrix" not in k.cuda_source
