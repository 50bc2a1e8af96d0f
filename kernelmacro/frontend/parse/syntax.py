"""Parses a source into Python's own tree, with `def f[T]` and `x[*b]` on every Python, and checks its size."""

from __future__ import annotations

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from tokenize import TokenInfo

from kernelmacro.frontend.errors import error
from kernelmacro.frontend.limits import MAX_TERMS
from kernelmacro.frontend.parse.stars import hide_stars, restore_stars
from kernelmacro.model.diagnostics import CompileError, Span
from kernelmacro.model.snapshot import Source

OPENING, CLOSING = ("(", "[", "{"), (")", "]", "}")
_LAYOUT = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT)
_MOST_TOKENS = 200 * MAX_TERMS
_MOST_OPERATORS = 10 * MAX_TERMS  # well past the limit, and well short of what crashes Python 3.10's parser
_DEEPEST = MAX_TERMS + 200
_SPLIT_IT = "split it over several statements, or use a loop"
_FROM_C = {"&&": "and", "||": "or", "++": "+= 1", "?": "a if condition else b"}
_PRECEDENCE = {ast.Sub: ast.Add, ast.Div: ast.Mult, ast.FloorDiv: ast.Mult, ast.Mod: ast.Mult}


@dataclass(eq=False)
class Syntax:
    """One text's trees. They are shared by everything that reads this text, so nothing may change them."""

    text: str
    lines: list[str]
    tree: ast.Module = field(init=False)
    comments: dict[int, int] = field(default_factory=dict)  # each comment's column, by its line
    type_parameters: dict[int, list[TokenInfo]] = field(default_factory=dict)  # `[` to `]`, by the line of the `def`

    def column(self, line: int, offset: int) -> int:
        """Turns a column of `ast`, which counts bytes, into one that counts characters."""
        text = self.lines[line - 1] if 0 < line <= len(self.lines) else ""
        return offset if text.isascii() else len(text.encode()[:offset].decode(errors="ignore"))

    def span(self, source: Source, node: ast.AST) -> Span:
        """Where the node stands, cut to its first line."""
        line = getattr(node, "lineno", 1)
        start = self.column(line, getattr(node, "col_offset", 0))
        if getattr(node, "end_lineno", None) == line:
            return Span(source, line, start, self.column(line, getattr(node, "end_col_offset", 0)))
        return Span(source, line, start, len(Span(source, line).text[: self.comments.get(line)].rstrip()))

    def name_span(self, source: Source, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> Span:
        """Where the name of a function or class stands."""
        found = re.search(r"\b(?:def|class)\s+([^\s(\[:\\]+)", self.lines[node.lineno - 1])
        return Span(source, node.lineno, *found.span(1)) if found else self.span(source, node)


def parse(source: Source, *, plain: bool = False) -> Syntax:
    """The source's syntax, made once for each text. A `plain` source is a `.py` file, to which no limit applies."""
    try:
        return _parse(source.text, plain)
    except SyntaxError as failure:
        line = min(max(failure.lineno or 1, 1), source.text.count("\n") + 1)
        start = max((failure.offset or 1) - 1, 0)
        end = (failure.end_offset or 0) - 1 if failure.end_lineno == line else start
        span = Span(source, line, start, end)
        raise error(span, failure.msg, _remedy_for(failure, span)) from None


def _remedy_for(failure: SyntaxError, span: Span) -> str:
    """The remedy for a syntax error. Most of Python's messages already include one."""
    if isinstance(failure, _TooLong):
        return _SPLIT_IT
    around = span.text[max(span.column - 2, 0) : span.column + 2]
    return next((f"Python writes `{word}`" for symbol, word in _FROM_C.items() if symbol in around), "")


class _TooLong(SyntaxError):
    def __init__(self, line: int, column: int, what: str = "this expression is") -> None:
        super().__init__(f"{what} past the limit of {MAX_TERMS:,} terms", ("", line, column + 1, ""))


@lru_cache(maxsize=128)
def _parse(text: str, plain: bool) -> Syntax:
    if "\0" in text:
        before = text.partition("\0")[0].split("\n")
        raise SyntaxError("source code cannot contain null bytes", ("", len(before), len(before[-1]) + 1, ""))
    syntax = Syntax(text, text.split("\n"))
    tokens = [] if plain else list(tokens_of(io.StringIO(text)))
    syntax.comments = {token.start[0]: token.start[1] for token in tokens if token.type == tokenize.COMMENT}
    tokens = [token for token in tokens if token.type not in _LAYOUT]
    operators, (line, column) = _longest_expression(tokens)
    if operators > _MOST_OPERATORS:
        raise _TooLong(line, column)
    text, stars = hide_stars(_hide_type_parameters(syntax, tokens), tokens)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # compiling the host code shows them, with the file's name
            syntax.tree = ast.parse(text, "")
            restore_stars(syntax.tree, stars)
            if not plain:
                check_terms(syntax, syntax.tree)
                compile(text, "", "exec", dont_inherit=True)  # finds what the grammar allows, such as a stray `break`
    except (RecursionError, MemoryError):
        if operators >= MAX_TERMS:
            raise _TooLong(line, column) from None
        raise SyntaxError("this code is nested past Python's own limit", ("", line, column + 1, "")) from None
    except ValueError as failure:
        raise SyntaxError(str(failure), ("", 1, 1, "")) from None
    return syntax


def tokens_of(lines: Iterable[str]) -> Iterator[TokenInfo]:
    """The tokens up to the first that is malformed. The parser describes that better than the tokenizer does."""
    remaining, name = iter(lines), None
    with suppress(tokenize.TokenError, SyntaxError, UnicodeError):
        for token in tokenize.generate_tokens(lambda: next(remaining, "")):
            # Before Python 3.12, the tokenizer breaks names at combining marks, of which Hindi and Thai are full.
            if name and name.end == token.start and token.string and (name.string + token.string).isidentifier():
                name = name._replace(string=name.string + token.string, end=token.end)
                continue
            if name:
                yield name
            if not (name := token if token.string.isidentifier() else None):
                yield token


def _longest_expression(tokens: Iterable[TokenInfo]) -> tuple[int, tuple[int, int]]:
    """The most operators and brackets that stand in a row with no comma between them, and their statement's start."""
    longest, counts, start = (0, (1, 0)), [0], None
    for token in tokens:
        start = start or token.start
        if token.type == tokenize.NEWLINE:
            counts, start = [0], None
        elif token.string == ",":
            counts[-1] = 0
        elif token.string in CLOSING:
            counts = counts[:-1] or [0]
        elif token.type == tokenize.OP or token.string in ("and", "or", "not", "else"):
            counts[-1] += 1
            if counts[-1] > longest[0]:
                longest = (counts[-1], start)
            if token.string in OPENING and len(counts) < 256:  # Python refuses more
                counts.append(0)
    return longest


def check_terms(syntax: Syntax, root: ast.AST) -> None:
    """Refuses an expression with too many operands in one chain, or nested as deeply as such a chain is."""
    waiting: list[tuple[ast.AST, ast.AST, int, int]] = [(root, root, 0, 1)]
    while waiting:
        node, outermost, depth, terms = waiting.pop()
        if isinstance(node, ast.BoolOp | ast.Compare):
            terms = len(node.values) if isinstance(node, ast.BoolOp) else len(node.ops) + 1
        elif isinstance(node, ast.BinOp):
            terms += 1
        if terms > MAX_TERMS or depth > _DEEPEST:
            line = getattr(outermost, "lineno", 1)
            raise _TooLong(line, syntax.column(line, getattr(outermost, "col_offset", 0)))
        for child in ast.iter_child_nodes(node):
            if not isinstance(node, ast.expr):
                waiting.append((child, child, 0, 1))
            elif child._fields and not isinstance(child, ast.Name | ast.Constant):
                waiting.append((child, outermost, depth + 1, terms if _continues(node, child) else 1))


def _continues(parent: ast.AST, child: ast.AST) -> bool:
    if not (isinstance(parent, ast.BinOp) and isinstance(child, ast.BinOp)):
        return False
    outer, inner = type(parent.op), type(child.op)
    return _PRECEDENCE.get(outer, outer) is _PRECEDENCE.get(inner, inner)


def _hide_type_parameters(syntax: Syntax, tokens: Sequence[TokenInfo]) -> str:
    """Records each list of type parameters, and blanks it so that every other token keeps its line and byte column."""
    lines = list(syntax.lines)

    def overwrite(start: tuple[int, int], end: tuple[int, int], first: str = " ") -> None:
        for number in range(end[0], start[0] - 1, -1):
            line = lines[number - 1]
            low, high = start[1] if number == start[0] else 0, end[1] if number == end[0] else len(line)
            blank = " " * len(line[low:high].encode())
            lines[number - 1] = line[:low] + (first + blank[1:] if number == start[0] else blank) + line[high:]

    for at, keyword in enumerate(tokens[:-3]):
        if keyword.string in ("def", "class") and tokens[at + 2].string == "[":
            last = closing_bracket(tokens, at + 2)
            if last is None or last + 1 == len(tokens) or tokens[last].string != "]":
                line, column = tokens[at + 2].start
                raise SyntaxError("the `[` of these generics is never closed", ("", line, column + 1, ""))
            syntax.type_parameters[keyword.start[0]] = list(tokens[at + 2 : last + 1])
            if tokens[last + 1].string == "(":
                overwrite(tokens[at + 2].start, tokens[last + 1].end, "(")
            elif keyword.string == "class":
                overwrite(tokens[last].start, tokens[last].end, ")")
                overwrite(tokens[at + 2].start, tokens[last].start, "(")
    return "\n".join(lines)


def closing_bracket(tokens: Sequence[TokenInfo], opening: int) -> int | None:
    """The position of the token that closes the bracket at `opening`."""
    depth = 0
    for at in range(opening, len(tokens)):
        depth += nesting(tokens[at])
        if depth == 0:
            return at
    return None


def nesting(token: TokenInfo) -> int:
    """1 for an opening bracket, -1 for a closing one, else 0."""
    return (token.string in OPENING) - (token.string in CLOSING) if token.type == tokenize.OP else 0


def split_at_commas(tokens: Iterable[TokenInfo]) -> list[list[TokenInfo]]:
    """The runs between the commas outside brackets. A trailing comma adds none."""
    runs: list[list[TokenInfo]] = [[]]
    depth = 0
    for token in tokens:
        depth += nesting(token)
        if depth == 0 and token.type == tokenize.OP and token.string == ",":
            runs.append([])
        else:
            runs[-1].append(token)
    return runs if runs[-1] else runs[:-1]


def token_span(source: Source, first: TokenInfo, last: TokenInfo | None = None) -> Span:
    """From the first token to the last, or to the end of the line."""
    line, end = first.start[0], (last or first).end
    return Span(source, line, first.start[1], end[1] if end[0] == line else len(Span(source, line).text))


def parse_tokens(source: Source, syntax: Syntax, tokens: Sequence[TokenInfo]) -> ast.expr:
    """The expression that these tokens spell, with their places in the file."""
    (first_line, start), (last_line, end) = tokens[0].start, tokens[-1].end
    lines = syntax.lines[first_line - 1 : last_line]
    lines[-1] = lines[-1][:end]
    offset = len(lines[0][:start].encode())
    if syntax.comments.get(first_line, start) < start:  # in an annotation, whose lines each begin with `#`
        lines[1:] = [line.replace("#", " ", 1) for line in lines[1:]]
    if len(tokens) > _MOST_TOKENS or _longest_expression(tokens)[0] > _MOST_OPERATORS:
        raise error(token_span(source, tokens[0]), _TooLong(0, 0).msg, _SPLIT_IT)
    lines[0] = lines[0][start:]
    return parse_expression("\n".join(lines), syntax, token_span(source, tokens[0], tokens[-1]), offset)


def expression_of(text: str) -> ast.expr:
    """The tree of an expression, whose first line starts at column 1. Raises SyntaxError."""
    text = f"({text}\n)"
    text, stars = hide_stars(text, (token for token in tokens_of(io.StringIO(text)) if token.type not in _LAYOUT))
    restore_stars(expression := ast.parse(text, mode="eval").body, stars)
    return expression


def parse_expression(text: str, syntax: Syntax, span: Span, offset: int) -> ast.expr:
    """Parses text that begins on the span's line, `offset` bytes in."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expression = expression_of(text)
        check_terms(syntax, expression)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as failure:
        raise _unparsable(span, failure) from None
    for node in ast.walk(expression):
        for line, column in (("lineno", "col_offset"), ("end_lineno", "end_col_offset")):
            if hasattr(node, line):
                setattr(node, column, getattr(node, column) + (offset - 1) * (getattr(node, line) == 1))
                setattr(node, line, getattr(node, line) + span.line - 1)
    return expression


def _unparsable(span: Span, failure: Exception) -> CompileError:
    if isinstance(failure, _TooLong | RecursionError | MemoryError):
        return error(span, _TooLong(0, 0).msg, _SPLIT_IT)
    return error(span, "this is not a valid expression", "check its commas and brackets")
