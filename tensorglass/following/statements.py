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
_ABOUT_NO_ELEMENTS = (".shape", ".size", ".ndim", ".dtype", ".device")
_WRITES_THROUGH_A_CALL = re.compile(r"_\(|\bout=")  # as torch's `mul_`, and NumPy's `out=`


class Statement(NamedTuple):
    """A simple statement, or a compound one's header. With no source it has only a `lineno`."""

    lineno: int = 0
    text: str = ""
    names: tuple[str, ...] = ()  # with their attributes, such as `self.cache`
    targets: Mapping[str, bool] = {}  # what it may assign, and whether it replaces all of that
    is_arithmetic: bool = False
    allocates: bool = False  # uninitialised memory, which may hold any old tensor's values
    callee: str = ""  # whose name alone suggests one of those two, such as `cache.add`
    expression: str = ""  # what it evaluates, with no comment
    may_write: bool = False  # in place, into a tensor that it names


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
            names = by_line[node.lineno].names + statement.names
            statement = Statement(node.lineno, text, names, expression=text, may_write=True)
        by_line |= dict.fromkeys(range(node.lineno, last + 1), statement)
    return by_line


def _statement(lineno: int, text: str, node: ast.AST) -> Statement:
    names = _names_in(text)
    value = node if isinstance(node, ast.expr) else getattr(node, "value", None)
    expression, targets = ast.unparse(value) if value else "", _targets(node, names)
    if isinstance(node, ast.Assign) and all(targets.values()):  # their old values are not read
        names = _names_in(expression)

    arithmetic = node if isinstance(node, ast.AugAssign) else _arithmetic_in(value)
    allocates = _method_called(value) in ("empty", "empty_like", "new_empty")
    call = value if allocates else arithmetic
    callee = ast.unparse(call.func) if isinstance(call, ast.Call) else ""
    callee = callee if _DOTTED_NAME.fullmatch(callee) else ""

    may_write = isinstance(node, ast.AugAssign) or not all(targets.values())
    may_write = may_write or bool(_WRITES_THROUGH_A_CALL.search(expression))
    is_arithmetic = arithmetic is not None
    return Statement(
        lineno, text, names, targets, is_arithmetic, allocates, callee, expression, may_write
    )


def _names_in(text: str) -> tuple[str, ...]:
    return tuple(n for n in _DOTTED_NAME.findall(text) if not n.endswith(_ABOUT_NO_ELEMENTS))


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


def _arithmetic_in(node: ast.AST | None) -> ast.AST | None:
    """The arithmetic that it is, perhaps with indices and methods after it: `(a + b).T`."""
    if isinstance(node, ast.Call):
        return node if _ARITHMETIC.fullmatch(_method_called(node)) else _arithmetic_in(node.func)
    if isinstance(node, ast.Attribute | ast.Subscript):
        return _arithmetic_in(node.value)
    return node if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare) else None
