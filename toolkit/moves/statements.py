"""Reads a function's source: which statement each line is part of, and what that may move."""

import ast
import dis
import linecache
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import CodeType

_ABOUT_A_TENSOR = {"shape", "size", "ndim", "dtype", "device"}
# These can leave some values as they were, as attention does with the first token's.
_ARITHMETIC = re.compile(
    r"(add|b|baddb)?mm|matmul|dot|linear|conv.d|add|sub|mul|multiply|(cum)?(sum|prod)|mean"
    r"|softmax|[gs]?elu|silu|softplus|scaled_dot_product_attention"
)
_LIBRARIES = {"np", "numpy", "torch", "F", "nn.functional", "torch.nn.functional"}
_SEQUENCES = re.compile("split|chunk|unbind|list|size|nonzero")
_ASSIGNMENTS = ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr
_CONTAINERS = {ast.List, ast.Tuple, ast.Dict, ast.ListComp}
_BODIES = {"body", "orelse", "finalbody", "handlers", "cases"}
_LOADS = {"LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_GLOBAL"}


@dataclass(frozen=True, eq=False)
class Statement:
    """A simple statement, or a compound one's header. With no source there are no `nodes`."""

    lineno: int
    text: str = ""
    nodes: tuple[ast.AST, ...] = ()

    @cached_property
    def everything(self) -> list[ast.AST]:
        return [part for node in self.nodes for part in ast.walk(node)]

    @cached_property
    def names(self) -> list[str]:
        found = [node for node in self.everything if isinstance(node, ast.Name)]
        return [node.id for node in sorted(found, key=lambda node: (node.lineno, node.col_offset))]

    @cached_property
    def targets(self) -> dict[str, bool]:
        """What it surely assigns, such as `self.cache`, and whether it writes into it."""
        found = {}
        is_simple = len(self.nodes) == 1 and isinstance(self.nodes[0], _ASSIGNMENTS)
        for node in self.everything if is_simple else ():
            if isinstance(getattr(node, "ctx", None), ast.Store):
                whole = node
                while isinstance(whole, ast.Subscript):
                    whole = whole.value
                if path := _path(whole):
                    found[path] = whole is not node
        inner = (node.target for node in self.everything if isinstance(node, ast.comprehension))
        for name in (part for target in inner for part in ast.walk(target)):
            found.pop(getattr(name, "id", ""), None)
        return found

    @cached_property
    def only_binds(self) -> bool:
        """Whether it just gives names to values, as against storing them in some object."""
        is_assignment = all(isinstance(node, ast.Assign | ast.AnnAssign) for node in self.nodes)
        return is_assignment and all(k.isidentifier() and not v for k, v in self.targets.items())

    @cached_property
    def updated(self) -> str:
        """The name on the left of `+=` and its like."""
        node = self.nodes[0] if len(self.nodes) == 1 else None
        return ast.unparse(node.target) if isinstance(node, ast.AugAssign) else ""

    @cached_property
    def allocates(self) -> bool:
        """Whether its value is uninitialised memory, which may hold any old tensor's values."""
        value = getattr(self.nodes[0], "value", None) if len(self.nodes) == 1 else None
        called = getattr(getattr(value, "func", None), "attr", "")
        return called in ("empty", "empty_like", "new_empty")

    def carried(self, is_tensor: Callable[[str], bool]) -> set[str]:
        """The names that are used outside arithmetic. `x * mask` moves nothing, though it may
        leave some values as they were."""

        def is_arithmetic(node: ast.AST) -> bool:
            if isinstance(node, ast.BinOp) and {type(node.left), type(node.right)} & _CONTAINERS:
                return False
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Mult):
                return is_numeric(node.left) or is_numeric(node.right)  # lists add and repeat too
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                owner, name = _path(node.func.value), node.func.attr
                is_known = owner in _LIBRARIES or is_numeric(node.func.value)
                return is_known and bool(
                    _ARITHMETIC.fullmatch(name) or (name == "einsum" and node.args[2:])
                )
            if isinstance(node, ast.AugAssign):
                return is_numeric(node.target)
            return isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare)

        def is_numeric(node: ast.AST) -> bool:
            while isinstance(node, ast.Subscript):
                node = node.value
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                return not _SEQUENCES.search(node.func.attr) and is_numeric(node.func.value)
            if path := _path(node):
                return is_tensor(path)
            if isinstance(node, ast.Constant):
                return isinstance(node.value, float)
            return isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult | ast.Div)

        def used(node: ast.AST) -> Iterator[str]:
            if isinstance(node, ast.Name):
                if isinstance(node.ctx, ast.Load):
                    yield node.id
            elif not is_arithmetic(node) and getattr(node, "attr", "") not in _ABOUT_A_TENSOR:
                for child in ast.iter_child_nodes(node):
                    yield from used(child)

        named = (node.value for node in self.everything if isinstance(node, ast.NamedExpr))
        return {name for node in (*self.nodes, *named) for name in used(node)}


def _path(node: ast.AST) -> str:
    """A name with its attributes, or nothing for any other expression."""
    if isinstance(node, ast.Attribute):
        return (owner := _path(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def statements_of(code: CodeType) -> dict[int, Statement]:
    """By line number. A line is left out if its source is missing, or is not what is running."""
    linecache.checkcache(code.co_filename)
    return _statements(code, "".join(linecache.getlines(code.co_filename)))


@lru_cache(16)
def _functions(source: str) -> list[ast.FunctionDef | ast.Lambda]:
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:
        return []
    return [node for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda)]


@lru_cache(256)
def _statements(code: CodeType, source: str) -> dict[int, Statement]:
    lines, found = source.split("\n"), dict[int, Statement]()
    places = [(line, column) for line, _, column, end in code.co_positions() if end]
    for function in _functions(source):
        if isinstance(function, ast.Lambda):
            body = function.body
            start, stop = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
            if code.co_name == "<lambda>" and places and all(start <= at <= stop for at in places):
                statement = Statement(body.lineno, ast.unparse(body), (body,))
                found = dict.fromkeys(range(function.lineno, (stop[0] or 0) + 1), statement)
        elif (
            min([function.lineno, *(n.lineno for n in function.decorator_list)])
            == code.co_firstlineno
        ):
            for first, last, nodes in _spans(function.body):
                if first in found:  # two on one line
                    first, nodes = found[first].lineno, (*found[first].nodes, *nodes)
                text = " ".join(
                    line.strip() for line in lines[first - 1 : last] if line.strip()[:1] != "#"
                )
                found |= dict.fromkeys(range(first, last + 1), Statement(first, text, nodes))
    for step in dis.get_instructions(code):
        known = found.get((step.positions and step.positions.lineno) or 0)
        if known and step.opname in _LOADS and step.argval not in (*known.names, "__class__"):
            found = {line: other for line, other in found.items() if other is not known}
    return found


def _spans(body: list[ast.stmt]) -> Iterator[tuple[int, int, tuple[ast.AST, ...]]]:
    for node in body:
        inner = [part for name in node._fields if name in _BODIES for part in getattr(node, name)]
        if not inner or isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.lineno, node.end_lineno or node.lineno, (node,)
        else:
            header = tuple(part for part in ast.iter_child_nodes(node) if part not in inner)
            ends = [getattr(part, "end_lineno", 0) for top in header for part in ast.walk(top)]
            if hasattr(node, "lineno"):  # a `case` has none
                yield node.lineno, max([node.lineno, *ends]), header
            yield from _spans(inner)
