"""A loop over `np.ndindex` or `itertools.product` becomes one loop for each factor, so that it divides nothing."""

from __future__ import annotations

import ast
from functools import lru_cache

from kernelmacro.compiler.lower.flow import changes
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.state.liveness import Liveness
from kernelmacro.compiler.lower.syntax.generators import placed
from kernelmacro.compiler.lower.values.kinds import Series


def run(frame: Frame, node: ast.For, product: Series) -> None:
    loop, liveness, suffix = _nest(node, len(product.items), frame.liveness.shared)
    with frame.in_generator(liveness, suffix):
        for axis, factor in enumerate(product.items):
            changes.bind(frame, f"factor{axis}{suffix}", factor)
        frame.run([loop])


@lru_cache(maxsize=1024)
def _nest(node: ast.For, count: int, shared: frozenset[str]) -> tuple[ast.stmt, Liveness, str]:
    """The outermost loop, its liveness, and the ending of its own names, which differs from any inner loop's."""
    suffix = f"'p{sum(isinstance(part, ast.For) for part in ast.walk(node))}"
    point = ast.Tuple([ast.Name(f"k{axis}{suffix}", ast.Load()) for axis in range(count)], ast.Load())
    body: list[ast.stmt] = [ast.Assign([node.target], point), *node.body]
    breaks = any(isinstance(part, ast.Break) for part in ast.walk(node))
    for axis in reversed(range(count)):
        counter, factor = ast.Name(f"k{axis}{suffix}", ast.Store()), ast.Name(f"factor{axis}{suffix}", ast.Load())
        if axis and breaks:
            body = [ast.For(counter, factor, body, [ast.Continue()]), ast.Break()]
        else:
            body = [ast.For(counter, factor, body, [] if axis else node.orelse)]
    loop = placed(body[0], node)
    names = {name.id for name in ast.walk(loop) if isinstance(name, ast.Name) and not name.id.endswith(suffix)}
    return loop, Liveness([loop], names, names, shared), suffix
