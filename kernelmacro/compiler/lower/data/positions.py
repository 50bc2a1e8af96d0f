"""Where a thread is in its launch."""

from __future__ import annotations

from typing import Any, get_args

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.data.arithmetic import integer
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved
from kernelmacro.compiler.lower.values.kinds import Tuple, Unknown, Value
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import I32


def require_blocks(frame: Frame, name: str) -> None:
    if frame.unit.in_tiles:
        message = f"`km.{name}` works on single threads, and a tile kernel has only tiles"
        raise NotUsable(message, "use `km.index()` and array expressions, such as `x[i].sum()`; they need no barrier")
    if frame.unit.options.over is not None:
        message = f"`km.{name}` needs blocks, and a kernel with `over` has only points"
        instead = "use `km.index()`, or " if name in get_args(ir.Register) else ""
        raise NotUsable(message, f"{instead}replace `over` with `grid=` and `block=`")


def position(frame: Frame, register: Any, axis: int) -> ir.Expr:
    require_blocks(frame, register)
    unit = frame.unit
    if register == "block_dim" and unit.block is not None:
        return integer(unit.block[axis], I32)
    if register == "cluster_idx" and unit.options.cluster is None:
        register = "block_idx"  # each block is then a cluster of its own
    return ir.Position(register, axis, unit.address_type if register in ("global_id", "global_size") else I32)


def index(frame: Frame) -> Value:
    if frame.unit.index is None:
        remedy = "add `over=N` to the annotation, or use `km.global_id.x`"
        raise NotUsable("`km.index()` is a point of `over`, and this kernel has no `over`", remedy)
    index = frame.unit.index
    if any(isinstance(axis, Unknown) for axis in (index.items if isinstance(index, Tuple) else [index])):
        raise Unresolved(compile_time=True)  # a tile's size awaits a binding
    return index
