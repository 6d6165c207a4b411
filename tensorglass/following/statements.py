"""Reads the statement that a line of a function is part of."""

import ast
import linecache
import re
from collections.abc import Mapping
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from tensorglass.source_code import definition_of

# These can leave some values as they were, as attention does with the first token's.
_ARITHMETIC = re.compile(
    r"(add|b)?mm|matmul|dot|linear|add|sub|mul|multiply|(cum)?(sum|prod)|mean|round|softmax"
    r"|[gs]?elu|silu|scaled_dot_product_attention"
)


class Statement(NamedTuple):
    """A simple statement, or a compound one's header. With no source it has only a `lineno`."""

    lineno: int = 0
    text: str = ""
    names: tuple[str, ...] = ()  # with their attributes, such as `self.cache`
    targets: Mapping[str, bool] = {}  # what it may assign, and whether it replaces all of that
    is_arithmetic: bool = False
    allocates: bool = False  # uninitialised memory, which may hold any old tensor's values


@lru_cache(256)
def statements_of(code: CodeType, filename: str) -> dict[int, Statement]:
    """By line number. There are none if the source is missing, or is not what is running."""
    linecache.checkcache(filename)
    lines, found = linecache.getlines(filename), dict[int, Statement]()
    if not (function := definition_of(code, "".join(lines))):
        return found
    if isinstance(function, ast.Lambda):
        statement = _statement(function.body.lineno, ast.unparse(function.body), function.body)
        return {line or 0: statement for *_, line in code.co_lines()}
    for node in ast.walk(function):
        if isinstance(node, ast.stmt) and node is not function:
            body = getattr(node, "body", None)
            last = max(node.lineno, body[0].lineno - 1) if body else node.end_lineno or 0
            text = " ".join(map(str.strip, lines[node.lineno - 1 : last]))
            statement = _statement(node.lineno, text, node)
            if (other := found.get(node.lineno)) and not body:  # two on one line
                statement = Statement(node.lineno, text, other.names + statement.names)
            found |= dict.fromkeys(range(node.lineno, last + 1), statement)
    return found


def _statement(lineno: int, text: str, node: ast.AST) -> Statement:
    names = tuple(re.findall(r"[^\W\d]\w*(?:\.\w+)*", text))
    targets = dict.fromkeys(names if isinstance(node, ast.Expr) else (), False)  # as x.copy_(y)
    for target in getattr(node, "targets", [node.target] if hasattr(node, "target") else []):
        for part in getattr(target, "elts", [target]) if not hasattr(node, "body") else ():
            name, bracket, _ = ast.unparse(part).partition("[")
            targets[name] = not bracket
    value = node if isinstance(node, ast.expr) else getattr(node, "value", None)
    called = getattr(getattr(value, "func", None), "attr", "")
    is_arithmetic = isinstance(node, ast.AugAssign) or _is_arithmetic(value)
    allocates = called in ("empty", "empty_like", "new_empty")
    return Statement(lineno, text, names, targets, is_arithmetic, allocates)


def _is_arithmetic(node: ast.AST | None) -> bool:
    """Whether it is arithmetic, perhaps with indices and methods after it: `(a + b).T`."""
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", "")
        return bool(_ARITHMETIC.fullmatch(name)) or _is_arithmetic(node.func)
    if isinstance(node, ast.Attribute | ast.Subscript):
        return _is_arithmetic(node.value)
    return isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare)
