"""Finds threads that store different values to one element, where only the data can show that they do.

Which of them wins may differ between a kernel and its derivative, which would then be that of another result. So each
such store leaves a *claim* beside its element: a digest of the thread in the high half, and of the value in the low.
"""

from __future__ import annotations

import math

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.autodiff.program.steps import Write
from kernelmacro.compiler.autodiff.replay import Replay
from kernelmacro.compiler.autodiff.storage import Storage
from kernelmacro.compiler.autodiff.terms import Term, apply, plain
from kernelmacro.model.types import F64, I64

_HALF = 1 << 32


def _of_thread(replay: Replay) -> Term:
    """It is never 0, which stands for no claim."""
    digest = Term(plain(0, I64))
    for coordinate in map(replay.places.unknown, sorted(replay.places.threads)):
        digest = apply("bitwise_and", digest * 1_000_003 + Term(coordinate).to(I64), (1 << 30) - 1)
    return digest + 1


def _of_value(replay: Replay, value: Term) -> Term:
    if value.type.kind == "c":
        value = apply("real", value).to(F64) + math.pi * apply("imag", value).to(F64)
    bits = replay.writer.let(operations.bitcast(value.to(F64).expr, I64))
    return apply("bitwise_and", apply("bitwise_xor", bits, apply("right_shift", bits, 32)), _HALF - 1)


def claim(replay: Replay, storage: Storage, store: Write) -> None:
    writer, memory = replay.writer, store.memory
    claims = storage.scratch(("claims", memory), memory, "claims", I64, zeroed=True).pointer
    thread, value = writer.let(_of_thread(replay)), writer.let(_of_value(replay, Term(replay.current(store.value))))
    address = ir.Op("element_address", (claims, replay.current(store.offset)), claims.type)
    old = writer.call("atomic_exch", address, thread * _HALF + value, gives=I64)
    agrees = (old == 0) | (apply("right_shift", old, 32) == thread) | (apply("bitwise_and", old, _HALF - 1) == value)
    message = (
        f"there is no derivative, as two threads stored different values to one element of `{memory.root.name}`; "
        "give each its own element, or add with `+=`"
    )
    writer.check(agrees.expr, "value", "ValueError", message)
