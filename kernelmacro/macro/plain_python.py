"""Device functions and structs as plain Python for every supported version, on as many lines as they had.

Type parameters go, and annotations become strings, since signatures are read and never evaluated.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from itertools import accumulate

import libcst as cst

from kernelmacro.frontend import Definition
from kernelmacro.frontend.items import FunctionItem, StructItem
from kernelmacro.frontend.parse.concrete import ConcreteSyntax
from kernelmacro.frontend.parse.syntax import expression_of
from kernelmacro.macro.literal import ABI, literal
from kernelmacro.macro.starred import starred_subscripts
from kernelmacro.model.types import ScalarType, Type

_CONTINUED = "\\\n"


def plain_python(definition: Definition, lines: list[str], concrete: ConcreteSyntax) -> list[str]:
    """What replaces the definition's `lines`, which start at its `def` or `class`."""
    starts = [0, *accumulate(len(line) + 1 for line in lines)]

    def offset(line: int, column: int) -> int:
        line -= definition.node.lineno
        return starts[line] + len(lines[line].encode()[:column].decode())

    edits: list[tuple[int, int, str]] = []
    rewriter, struct = _Rewriter(concrete), definition.item if isinstance(definition.item, StructItem) else None
    text = "\n".join(lines)
    for part, owner in [(definition, None), *((method, struct) for method in definition.methods)]:
        start = offset(part.node.lineno, 0)
        indent = text[start : offset(part.node.lineno, part.node.col_offset)]
        versions = concrete.twins[part.node], rewriter.definition(part, owner)
        old, new = (rewriter.header(node, indent) for node in versions)
        edits.append((start, start + len(old), new))
        for node, plain in starred_subscripts(part.node.body) if isinstance(part.node, ast.FunctionDef) else ():
            assert node.end_lineno is not None and node.end_col_offset is not None
            plain = plain[:-1] + "\n" * (node.end_lineno - node.lineno) + "]"
            edits.append((offset(node.lineno, node.col_offset), offset(node.end_lineno, node.end_col_offset), plain))
    for field in definition.node.body if definition.kind == "struct" else ():
        if isinstance(field, ast.AnnAssign) and not isinstance(hint := field.annotation, ast.Constant):
            assert hint.end_lineno is not None and hint.end_col_offset is not None
            quoted = _CONTINUED * (hint.end_lineno - hint.lineno) + repr(ast.unparse(hint))
            edits.append((offset(hint.lineno, hint.col_offset), offset(hint.end_lineno, hint.end_col_offset), quoted))
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return text.split("\n")


def decorators(definition: Definition, owner: StructItem | None = None) -> Iterator[tuple[int, str]]:
    """The innermost decorators that the definition and its methods gain, each with the line that it precedes."""
    item, line = definition.item, definition.node.lineno
    if isinstance(item, StructItem):
        generics = f", {literal(item.generics)}" if item.generics else ""
        yield line, f"{ABI}.struct({literal(item.type)}{generics})"
        for method in definition.methods:
            yield from decorators(method, item)
    elif item is not None and owner is None:
        yield line, f"{ABI}.{definition.kind}({literal(item.ref)})"
    if isinstance(item, FunctionItem) and (names := _generics_read(definition, owner)):
        yield line, f"{ABI}.generic({literal(names)}, {literal(_patterns(item, owner))})"


def _generics_read(definition: Definition, owner: StructItem | None) -> tuple[str, ...]:
    """The generics whose values the body needs. The host passes them as keyword arguments."""
    item = definition.item
    if not isinstance(item, FunctionItem):
        return ()
    declared = [generic.name for generic in (*(owner.generics if owner else ()), *item.signature.generics)]
    if not declared:
        return ()
    nodes = [node for statement in item.node.body for node in ast.walk(statement)]
    unevaluated = {part for node in nodes if isinstance(node, ast.AnnAssign) for part in ast.walk(node.annotation)}
    read = {node.id for node in nodes if isinstance(node, ast.Name) and node not in unevaluated}
    read -= {node.arg for node in ast.walk(item.node.args) if isinstance(node, ast.arg)}
    return tuple(name for name in dict.fromkeys(declared) if name in read)


def _patterns(item: FunctionItem, owner: StructItem | None) -> dict[str, Type]:
    patterns: dict[str, Type] = {}
    positional = [*item.node.args.posonlyargs, *item.node.args.args]
    if owner is not None and item.binding != "static" and positional:
        patterns[positional[0].arg] = owner.type
    for parameter in item.signature.parameters:
        if parameter.type is not None and not isinstance(parameter.type, str | ScalarType):
            patterns[parameter.name] = parameter.type
    return patterns


class _Rewriter:
    """Rewrites definitions. Line ends in removed text stay as continuation lines, so line numbers do not change."""

    def __init__(self, concrete: ConcreteSyntax) -> None:
        self._code, self._twins = concrete.tree.code_for_node, concrete.twins

    def definition(self, definition: Definition, owner: StructItem | None) -> cst.FunctionDef | cst.ClassDef:
        node = self._twins[definition.node]
        is_generic = node.type_parameters is not None
        if node.type_parameters is not None:
            removed = node.whitespace_after_name, node.type_parameters, node.whitespace_after_type_parameters
            node = node.with_changes(
                whitespace_after_name=cst.SimpleWhitespace("".join(map(self._line_ends, removed))),
                type_parameters=None,
                whitespace_after_type_parameters=cst.SimpleWhitespace(""),
            )
        if isinstance(node, cst.ClassDef) or (definition.kind == "comptime" and not is_generic):
            return node
        parameters = self._parameters(node.params, _generics_read(definition, owner))
        return node.with_changes(params=parameters, returns=self._quoted(node.returns))

    def header(self, node: cst.FunctionDef | cst.ClassDef, indent: str) -> str:
        """The text up to the colon. Writing a body out would overflow Python 3.12's stack on a long formula."""
        body = cst.SimpleStatementSuite([cst.Pass()])
        bare = node.with_changes(leading_lines=(), decorators=(), lines_after_decorators=(), body=body)
        text = self._code(cst.IndentedBlock([bare], indent=indent))[1:] if indent else self._code(bare)
        return text.removesuffix(": pass\n")

    def _parameters(self, parameters: cst.Parameters, generics: Sequence[str]) -> cst.Parameters:
        def quoted(parameter: cst.Param) -> cst.Param:
            return parameter.with_changes(annotation=self._quoted(parameter.annotation))

        return parameters.with_changes(
            posonly_params=[*map(quoted, parameters.posonly_params)],
            params=[*map(quoted, parameters.params)],
            kwonly_params=[*map(quoted, parameters.kwonly_params), *(cst.Param(cst.Name(name)) for name in generics)],
        )

    def _quoted(self, annotation: cst.Annotation | None) -> cst.Annotation | None:
        if annotation is None or isinstance(annotation.annotation, cst.SimpleString):
            return annotation
        text = ast.unparse(expression_of(self._code(annotation.annotation)))
        after = annotation.whitespace_after_indicator
        padding = cst.SimpleWhitespace(" " + self._line_ends(after) + self._line_ends(annotation.annotation))
        return annotation.with_changes(annotation=cst.SimpleString(repr(text)), whitespace_after_indicator=padding)

    def _line_ends(self, node: cst.CSTNode) -> str:
        return _CONTINUED * self._code(node).count("\n")
