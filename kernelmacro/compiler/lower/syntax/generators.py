"""Generator expressions that are used up at once, as in `sum(a[k] * b[k] for k in range(n))`.

Each becomes a loop in the function that holds it. Its own names contain `'`, so they never clash with a user's.
"""

from __future__ import annotations

import ast
import copy
import math
from functools import lru_cache
from typing import Any, NamedTuple

from kernelmacro.compiler.lower.flow import cells, changes
from kernelmacro.compiler.lower.flow.structure import simplified
from kernelmacro.compiler.lower.state.frame import Frame, NeverReturns
from kernelmacro.compiler.lower.state.liveness import Liveness
from kernelmacro.compiler.lower.syntax.conditions import as_tuple
from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.kinds import NOTHING_YET, Static, Value
from kernelmacro.frontend.items import NotUsable
from kernelmacro.frontend.parse.names import parameters_of


class _Recipe(NamedTuple):
    before: str
    each: str  # ITEM is the generator's element
    after: str = "pass"
    stop_if: str = ""


_EXTREME = _Recipe(
    "result = nothing; empty = True",
    "item = ITEM; result = item if empty else consumer(result, item); empty = False",
    "if empty: raise error('the generator is empty')",
)
RECIPES: dict[Any, _Recipe] = {
    sum: _Recipe("result = 0", "result = result + ITEM"),
    math.prod: _Recipe("result = 1", "result = result * ITEM"),
    any: _Recipe("result = False", "result = truth(ITEM)", stop_if="result"),
    all: _Recipe("result = True", "result = truth(ITEM)", stop_if="not result"),
    min: _EXTREME,
    max: _EXTREME,
    tuple: _Recipe("result = ()", "result = result + (ITEM,)"),
}


def consume(frame: Frame, consumer: Any, node: ast.GeneratorExp, start: Value | None = None) -> Value:
    """What `consumer(node)` gives. `start` is that of `sum` or `math.prod`."""
    for part in ast.walk(node):
        if isinstance(part, ast.NamedExpr) or (isinstance(part, ast.comprehension) and part.is_async):
            raise NotUsable("in a kernel, a generator cannot hold `:=` or `async`", "write a `for` loop")
    body, liveness, suffix = _as_loop(node, consumer)
    with frame.in_generator(liveness, suffix), frame.writing([]) as block:
        given = {
            "consumer": Static(consumer),
            "error": Static(ValueError),
            "nothing": NOTHING_YET,
            "truth": Static(bool),
        }
        frame.flow.env.update((name + suffix, value) for name, value in given.items())
        if start is not None:
            frame.flow.env[f"result{suffix}"], body = frame.saved(objects.kept(start)), body[1:]
            changes.note_holder(frame, f"result{suffix}", start)
        frame.run(body)
        name = placed(ast.Name(f"result{suffix}", ast.Load()), node)
        result = frame.saved(frame.reference(name)) if frame.flow.reachable else None
    frame.extend(simplified(block))
    if result is None:
        raise NeverReturns
    if any(cell.name.endswith(suffix) for cell in cells.cells_in(result)):
        message = "these functions would all see the last value of the generator's variable"
        raise NotUsable(message, "give each its own value as a default, as in `lambda x, k=k: ...`")
    return result


def placed(made: Any, at: ast.AST) -> Any:
    for part in ast.walk(made):
        if not hasattr(part, "lineno"):
            ast.copy_location(part, at)
    return made


@lru_cache(maxsize=1024)
def _as_loop(node: ast.GeneratorExp, consumer: Any) -> tuple[list[ast.stmt], Liveness, str]:
    """The statements, their liveness, and the ending of their own names, which differs from any inner generator's."""
    suffix = f"'{_height(node)}"
    node, recipe = copy.deepcopy(node), RECIPES[consumer]
    own = {name.id for clause in node.generators for name in ast.walk(clause.target) if isinstance(name, ast.Name)}
    outside = set(ast.walk(node.generators[0].iter))  # which Python evaluates in the enclosing scope
    for function in (part for part in ast.walk(node) if isinstance(part, ast.Lambda)):
        hidden = {parameter.arg for parameter in parameters_of(function.args)}
        outside |= {name for name in ast.walk(function.body) if isinstance(name, ast.Name) and name.id in hidden}
    for name in ast.walk(node):
        if isinstance(name, ast.Name) and name.id in own and name not in outside:
            name.id += f"'{suffix}"

    class Filler(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.expr:
            return node.elt if name.id == "ITEM" else ast.copy_location(ast.Name(name.id + suffix, name.ctx), node)

    def parsed(text: str) -> list[ast.stmt]:
        tree = ast.parse(text)
        for part in ast.walk(tree):
            ast.copy_location(part, node)
        statements: list[ast.stmt] = Filler().visit(tree).body
        return statements

    body = parsed(recipe.each)
    for clause in reversed(node.generators):
        for condition in reversed(clause.ifs):
            body = [ast.If(condition, body, [])]
        body += parsed(f"if {recipe.stop_if}: break") if recipe.stop_if else []
        items = as_tuple(clause.iter)
        if consumer is tuple:  # a loop over a tuple is unrolled
            items = ast.Tuple([ast.Starred(items, ast.Load())], ast.Load())
        body = [ast.For(clause.target, items, body, [])]
    body = [placed(statement, node) for statement in (*parsed(recipe.before), *body, *parsed(recipe.after))]
    names = {name.id for statement in body for name in ast.walk(statement) if isinstance(name, ast.Name)}
    kept = [name for name in names if not name.endswith(suffix) or name == f"result{suffix}"]
    return body, Liveness(body, names, kept), suffix


def _height(node: ast.AST) -> int:
    return isinstance(node, ast.GeneratorExp) + max(map(_height, ast.iter_child_nodes(node)), default=0)
