"""Python 2.7, as Jython runs it: its syntax as a Python 3 tree, and the built-ins that differ.

The helpers are written in the subset that the translator reads, so such files run at column speed too.
"""

import ast
import builtins
import functools
import io
import math
import re
import tokenize
from collections.abc import Iterator
from typing import Any

from headrace.usercode.scripts import expand_indents

_MARKS = re.compile(r"^\s*(?:from|import)\s+(?:nz\.org\.riskscape|java)\b|(?<![\w.])functions\.get\(", re.MULTILINE)
_TEXT_OR_COMMENT = r"""(?s:'''.*?'''|\"\"\".*?\"\"\")|'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|\#.*"""
_SPELLINGS = re.compile(
    rf"""{_TEXT_OR_COMMENT}|(?P<differs><>)|(?<![\w.])(?:(?P<raw>[uU][rR](?=['"]))|0(?P<octal>[0-7]+)[lL]?(?![\w.])"""
    r"|(?P<long>\d+|0[xX][\da-fA-F]+)[lL]\b)"
)
_BLOCKS = {"if", "elif", "else", "for", "while", "def", "try", "except", "finally", "with", "class"}
_LISTING_METHODS = {"keys": "keys", "values": "values", "items": "items"}
_ITERATING_METHODS = {f"{prefix}{name}": name for name in _LISTING_METHODS for prefix in ("iter", "view")}


def is_evident(text: str) -> bool:
    """Whether a file can only have been written for Jython."""
    if _MARKS.search(text) and not re.search(r"^(?:functions\s*=|import functions\b)", text, re.MULTILINE):
        return True
    try:
        ast.parse(expand_indents(text))
    except SyntaxError as mistake:
        return mistake.msg.startswith("Missing parentheses in call to 'print'")
    except (ValueError, RecursionError, MemoryError):
        pass
    return False


def modern_tree(text: str, name: str) -> ast.Module:
    futures = " ".join(re.findall(r"^from __future__ import (.*)", text, re.MULTILINE))
    text = _SPELLINGS.sub(_respelled, expand_indents(text))
    lines = text.split("\n")
    try:
        edits = [edit for words in _statements(text) for edit in _edits(words, "print_function" in futures)]
    except tokenize.TokenError:  # the parser says it better
        edits = []
    for (line, start), width, new in sorted(edits, reverse=True):
        lines[line - 1] = lines[line - 1][:start] + new + lines[line - 1][start + width :]
    tree = _Meanings("division" in futures).visit(ast.parse("\n".join(lines), name))
    modern: ast.Module = ast.fix_missing_locations(tree)
    return modern


def _respelled(match: re.Match[str]) -> str:
    spelling = {"differs": "!=", "raw": "r", "octal": f"0o{match['octal']}", "long": match["long"]}
    return spelling.get(match.lastgroup or "", match[0])


Word = tuple[tokenize.TokenInfo, int]  # a token, and how many brackets are open around it


def _statements(text: str) -> Iterator[list[Word]]:
    """Each simple statement and each block's header."""
    words: list[Word] = []
    depth = 0
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        operator = token.string if token.type == tokenize.OP else ""
        header = operator == ":" and not depth and words and words[0][0].string in _BLOCKS
        if words and (token.type in (tokenize.NEWLINE, tokenize.ENDMARKER) or header or operator == ";"):
            yield words
            words = []
        elif token.string.strip() and token.type != tokenize.COMMENT:
            depth -= operator in (")", "]", "}")
            words.append((token, depth))
            depth += operator in ("(", "[", "{")


def _edits(words: list[Word], print_function: bool) -> Iterator[tuple[tuple[int, int], int, str]]:
    """Where a statement's text must change: the position, the width to replace, and the new text."""
    first, last = words[0][0], words[-1][0]
    commas = [token for token, depth in words if token.string == "," and not depth]
    if first.string == "print" and not print_function:
        closing = " end=' ')" if commas and commas[-1] is last else ")"
        if len(words) > 1 and words[1][0].string == ">>":  # whatever the stream, it goes where `print` does
            yield first.start, (commas[0] if commas else last).end[1] - first.start[1], "print("
            yield last.end, 0, closing
        else:
            yield (first.end, 0, "()") if first is last else (first.end, 0, "(")
            yield last.end, 0, closing * (first is not last)
    elif first.string == "except" and commas:
        yield commas[0].start, 1, " as "
    elif first.string == "raise" and commas:
        yield commas[0].start, 1, "("
        yield last.end, 0, ")"


def _calling(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), list(arguments), []), arguments[0])


def _ranked(side: ast.expr) -> ast.expr:
    return side if isinstance(side, ast.Constant) else _calling("__rank__", side)


class _Meanings(ast.NodeTransformer):
    """Rewrites what parses in both versions but means something else."""

    def __init__(self, true_division: bool) -> None:
        self.true_division = true_division

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        classic = isinstance(node.op, ast.Div) and not self.true_division
        return _calling("__divide__", node.left, node.right) if classic else node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Div) or self.true_division:
            return node
        old = ast.parse(ast.unparse(node.target), mode="eval").body
        for part in ast.walk(old):
            ast.copy_location(part, node)
        return ast.copy_location(ast.Assign([node.target], _calling("__divide__", old, node.value)), node)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if all(isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in node.ops):
            node.left, node.comparators = _ranked(node.left), list(map(_ranked, node.comparators))
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        method = node.func
        if not isinstance(method, ast.Attribute):
            return node
        if method.attr == "has_key" and len(node.args) == 1:
            return ast.copy_location(ast.Compare(node.args[0], [ast.In()], [method.value]), node)
        if method.attr in _LISTING_METHODS and not node.args:
            return _calling("__list__", node)
        method.attr = _ITERATING_METHODS.get(method.attr, method.attr)
        return node


def divide(a: Any, b: Any) -> Any:
    return a // b if isinstance(a, int) and isinstance(b, int) else a / b


def rank(value: Any) -> Any:
    """None is below every number."""
    return -math.inf if value is None else value


def round_away(number: Any, ndigits: int = 0) -> float:
    """Ties go away from zero, and the result is a float."""
    number = float(number)
    scale = 10.0 ** abs(ndigits)
    if ndigits >= 0:
        halves = abs(number) * 2.0 ** (ndigits + 1)  # an odd whole number exactly at a tie
        if halves < 2.0**53 and halves * 0.5 - math.floor(halves * 0.5) == 0.5:
            return math.copysign((math.floor(abs(number) * scale) + 1.0) / scale, number)
    elif abs(number) % scale == scale / 2:
        return math.copysign(abs(number) + scale / 2, number)
    return float(round(number, ndigits))


def floor(number: Any) -> float:
    return float(math.floor(number)) if abs(number) < 2.0**53 else float(number)


def ceil(number: Any) -> float:
    return float(math.ceil(number)) if abs(number) < 2.0**53 else float(number)


_MATH = type(math)("math")
vars(_MATH).update(vars(math), floor=floor, ceil=ceil)


def _import(name: str, *rest: Any, **named: Any) -> Any:
    return _MATH if name == "math" else builtins.__import__(name, *rest, **named)


def _listing(function: Any) -> Any:
    return lambda *arguments: list(function(*arguments))


BUILTINS: dict[str, Any] = {
    **vars(builtins),
    **{name: _listing(getattr(builtins, name)) for name in ("range", "map", "filter", "zip")},
    "__import__": _import, "__divide__": divide, "__rank__": rank, "__list__": list,
    "round": round_away, "xrange": range, "long": int, "unicode": str, "basestring": str, "unichr": chr,
    "reduce": functools.reduce, "cmp": lambda a, b: (rank(a) > rank(b)) - (rank(a) < rank(b)),
    "StandardError": Exception,
}  # fmt: skip
