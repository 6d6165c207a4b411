"""Finds the syntax tree of running code: the call that a frame is making, or a whole function.

Both go by the line and column that Python records for each instruction.
"""

import ast
import inspect
import linecache
import re
from functools import lru_cache
from types import CodeType, FrameType


def call_at(frame: FrameType) -> ast.Call | None:
    """The call that `frame` is making, if its source can be had."""
    position = inspect.getframeinfo(frame, context=0).positions
    if position is None:
        return None
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    # Chained calls, as in `a.f().g()`, share their start, but no two share their end.
    end = position.end_lineno, position.end_col_offset
    for node in _nodes(source):
        if isinstance(node, ast.Call) and _end(node) == end:
            return node
    return None


def definition_of(code: CodeType, source: str) -> ast.FunctionDef | ast.Lambda | None:
    """The function in `source` that `code` was compiled from. None if it was edited since."""
    # An instruction that stands for no source, such as a function's entry, ends at column 0.
    starts = [(line, column) for line, _, column, end_column in code.co_positions() if end_column]
    for node in _nodes(source):
        if isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
            # A line may hold several lambdas: take the one that holds every instruction.
            node_start = node.lineno, node.col_offset
            if starts and all(node_start < start < _end(node) for start in starts):
                return node
        elif isinstance(node, ast.FunctionDef) and _first_line(node) == code.co_firstlineno:
            return node if _has_every_name(node, code) else None
    return None


@lru_cache(16)
def _nodes(source: str) -> list[ast.Call | ast.FunctionDef | ast.Lambda]:
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:
        return []
    return [node for node in nodes if isinstance(node, ast.Call | ast.FunctionDef | ast.Lambda)]


def _end(node: ast.expr) -> tuple[int | None, int | None]:
    return node.end_lineno, node.end_col_offset


def _first_line(function: ast.FunctionDef) -> int:
    return min([function.lineno, *(decorator.lineno for decorator in function.decorator_list)])


def _has_every_name(function: ast.FunctionDef, code: CodeType) -> bool:
    words = set(re.findall(r"\w+", ast.unparse(function)))
    return all(name in words for name in code.co_names + code.co_varnames if name.isidentifier())
