"""kernels/tiles.kpy in Triton. `triton_tiles.py NAME WARPS [accurate]` compiles one for sm_90, with no GPU."""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice

BAND = tl.constexpr(8)  # rows of tiles that run together, to share the L2 cache


@triton.jit
def matmul(a, b, c, m, n, k, TM: tl.constexpr, TN: tl.constexpr):
    across = tl.cdiv(n, TN)
    i, j = tl.swizzle2d(tl.program_id(0) // across, tl.program_id(0) % across, tl.cdiv(m, TM), across, BAND)
    total = tl.zeros((TM, TN), tl.float32)
    for start in range(0, k, 64):
        total = tl.dot(a.load([i * TM, start]), b.load([start, j * TN]), total)
    c.store([i * TM, j * TN], total.to(c.dtype))


@triton.jit
def attend(state, queries, k, v, head, first, start, TQ: tl.constexpr, TK: tl.constexpr, MASKED: tl.constexpr):
    top, total, weighted = state
    scores = tl.dot(queries, k.load([head + start, 0]).T) * (1.4426950408889634 / 128**0.5)
    if MASKED:
        scores = tl.where(start + tl.arange(0, TK) <= first + tl.arange(0, TQ)[:, None], scores, -float("inf"))
    new_top = tl.maximum(top, tl.max(scores, 1))
    weights, shrink = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
    weighted = tl.dot(weights.to(v.dtype), v.load([head + start, 0]), weighted * shrink[:, None])
    return new_top, total * shrink + tl.sum(weights, 1), weighted


@triton.jit
def attention(q, k, v, out, length, TQ: tl.constexpr, TK: tl.constexpr):
    """The heads lie one below another, and their length is a multiple of TQ. The longest tiles start first."""
    head, first = tl.program_id(1) * length, length - (tl.program_id(0) + 1) * TQ
    queries = q.load([head + first, 0])
    state = tl.full((TQ,), -float("inf"), tl.float32), tl.zeros((TQ,), tl.float32), tl.zeros((TQ, 128), tl.float32)
    for start in range(0, first, TK):
        state = attend(state, queries, k, v, head, first, start, TQ, TK, False)
    for start in range(first, first + TQ, TK):
        state = attend(state, queries, k, v, head, first, start, TQ, TK, True)
    out.store([head + first, 0], (state[2] / state[1][:, None]).to(out.dtype))


@triton.jit
def softmax(x, y, width, BLOCK: tl.constexpr, ACCURATE: tl.constexpr):
    j = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * width + j, j < width, -float("inf"))
    if ACCURATE:
        powers = libdevice.exp(row - tl.max(row, 0))
        shares = tl.div_rn(powers, tl.sum(powers, 0))
    else:
        powers = tl.exp(row - tl.max(row, 0))
        shares = powers / tl.sum(powers, 0)
    tl.store(y + tl.program_id(0) * width + j, shares, j < width)


@triton.jit
def rms_norm(x, weight, y, width, BLOCK: tl.constexpr, ACCURATE: tl.constexpr):
    j = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * width + j, j < width, 0).to(tl.float32)
    if ACCURATE:
        scaled = tl.div_rn(row, tl.sqrt_rn(tl.div_rn(tl.sum(row * row, 0), width.to(tl.float32)) + 1e-6))
    else:
        scaled = row / tl.sqrt(tl.sum(row * row, 0) / width + 1e-6)
    tl.store(y + tl.program_id(0) * width + j, scaled * tl.load(weight + j, j < width, 0), j < width)


@triton.jit
def transpose(a, b, height, width, BLOCK: tl.constexpr):
    i = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[:, None]
    j = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    is_inside = (i < height) & (j < width)
    tl.store(b + j * height + i, tl.load(a + i * width + j, is_inside), is_inside)


def compiled(name, warps, is_accurate):
    """As a launch on aligned arrays would compile it, with rows of 4096."""
    row, boxes = {"BLOCK": 4096, "ACCURATE": is_accurate}, "tensordesc<bf16[{},{}]>".format
    kernel, types, constants, stages = {
        "matmul": (matmul, [boxes(128, 64), boxes(64, 256), boxes(128, 256), *["i32"] * 3], {"TM": 128, "TN": 256}, 3),
        "attention": (attention, [*[boxes(128, 128)] * 4, "i32"], {"TQ": 128, "TK": 128}, 2),
        "softmax": (softmax, ["*fp32", "*fp32", "i32"], row, 1),
        "rms_norm": (rms_norm, [*["*bf16"] * 3, "i32"], row, 1),
        "transpose": (transpose, ["*fp32", "*fp32", "i32", "i32"], {"BLOCK": 64}, 1),
    }[name]
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
    aligned = {(at,): [["tt.divisibility", 16]] for at, of in enumerate(types) if "tensordesc" not in of}
    source, options = ASTSource(kernel, signature, constants, aligned), {"num_warps": warps, "num_stages": stages}
    return triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)


if __name__ == "__main__":
    name, warps, *accurate = sys.argv[1:]
    Path(f"{name}.cubin").write_bytes(compiled(name, int(warps), bool(accurate)).asm["cubin"])
