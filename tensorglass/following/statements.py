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
_DOTTED_NAME = re.compile(r"[^\W\d]\w*(?:\.\w+)*")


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
    lines = linecache.getlines(filename)
    function = definition_of(code, "".join(lines))
    if function is None:
        return {}
    if isinstance(function, ast.Lambda):
        statement = _statement(function.body.lineno, ast.unparse(function.body), function.body)
        return {line or 0: statement for _, _, line in code.co_lines()}

    by_line: dict[int, Statement] = {}
    for node in ast.walk(function):
        if not isinstance(node, ast.stmt) or node is function:
            continue
        body = getattr(node, "body", None)
        last = max(node.lineno, body[0].lineno - 1) if body else node.end_lineno or 0
        text = " ".join(line.strip() for line in lines[node.lineno - 1 : last])
        statement = _statement(node.lineno, text, node)
        if node.lineno in by_line and not body:  # two on one line: only their names are sure
            statement = Statement(node.lineno, text, by_line[node.lineno].names + statement.names)
        by_line |= dict.fromkeys(range(node.lineno, last + 1), statement)
    return by_line


def _statement(lineno: int, text: str, node: ast.AST) -> Statement:
    names = tuple(_DOTTED_NAME.findall(text))
    value = node if isinstance(node, ast.expr) else getattr(node, "value", None)
    is_arithmetic = isinstance(node, ast.AugAssign) or _is_arithmetic(value)
    allocates = _method_called(value) in ("empty", "empty_like", "new_empty")
    return Statement(lineno, text, names, _targets(node, names), is_arithmetic, allocates)


def _targets(node: ast.AST, names: tuple[str, ...]) -> dict[str, bool]:
    """Each name that it may assign, and whether that is the whole tensor: `y =`, not `y[0] =`."""
    if isinstance(node, ast.Expr):  # a bare call, such as x.copy_(y), may write to any
        return dict.fromkeys(names, False)
    if isinstance(node, ast.Assign | ast.Delete):
        left_sides = node.targets
    elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr):
        left_sides = [node.target]
    else:
        return {}
    targets = {}
    for left in left_sides:
        for part in left.elts if isinstance(left, ast.Tuple | ast.List) else [left]:
            name, bracket, _ = ast.unparse(part).partition("[")
            targets[name] = not bracket
    return targets


def _method_called(node: ast.AST | None) -> str:
    """The `f` of `x.f(...)` or `np.f(...)`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.attr
    return ""


def _is_arithmetic(node: ast.AST | None) -> bool:
    """Whether it is arithmetic, perhaps with indices and methods after it: `(a + b).T`."""
    if isinstance(node, ast.Call):
        return bool(_ARITHMETIC.fullmatch(_method_called(node))) or _is_arithmetic(node.func)
    if isinstance(node, ast.Attribute | ast.Subscript):
        return _is_arithmetic(node.value)
    return isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare)
