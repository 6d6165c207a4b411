"""Mutation testing: proves an exercise's cases, by seeing them refuse slightly wrong solutions.

A mutant is the solution with one small change, of a kind that learners make. One that passes every
case survives. Then either a case is missing, or the change is harmless and the exercise says why.
"""

import ast
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from tensorglass.course.answer_key import key_to
from tensorglass.course.source import Exercise, evaluate

_OPERATORS: dict[type, tuple[type, ...]] = {
    ast.Add: (ast.Sub,),
    ast.Sub: (ast.Add,),
    ast.Mult: (ast.Add,),
    ast.Div: (ast.FloorDiv, ast.Mult),
    ast.FloorDiv: (ast.Div, ast.Mod),
    ast.Mod: (ast.FloorDiv,),
    ast.LShift: (ast.RShift,),
    ast.RShift: (ast.LShift,),
    ast.BitAnd: (ast.BitOr,),
    ast.BitOr: (ast.BitAnd,),
    ast.BitXor: (ast.BitOr,),
    ast.And: (ast.Or,),
    ast.Or: (ast.And,),
    ast.Lt: (ast.LtE, ast.Gt),
    ast.LtE: (ast.Lt, ast.GtE),
    ast.Gt: (ast.GtE, ast.Lt),
    ast.GtE: (ast.Gt, ast.LtE),
    ast.Eq: (ast.NotEq,),
    ast.NotEq: (ast.Eq,),
}
_NEAR_NAMES = {
    "min": "max", "max": "min", "minimum": "maximum", "maximum": "minimum", "all": "any",
    "any": "all", "rint": "floor", "round": "floor", "floor": "ceil", "ceil": "floor",
    "allclose": "array_equal", "float64": "float32", "float32": "float16", "float16": "float32",
    "int64": "int32", "int32": "int16", "int8": "uint8", "uint8": "int8",
    "x": "y", "y": "x", "threadIdx": "blockIdx", "blockIdx": "threadIdx",
}  # fmt: skip


class Mutant(NamedTuple):
    name: str  # the change, as in "i < len(x) -> i <= len(x)"
    code: str


def survivors(task: Exercise) -> list[Mutant]:
    """The mutants that pass every case, whether or not they are listed as harmless."""
    with warnings.catch_warnings(action="ignore"):
        return [mutant for mutant in mutants_of(task) if passes(task, mutant.code)]


def passes(task: Exercise, code: str) -> bool:
    try:
        answer = evaluate(code, task.name)
    except SyntaxError:  # such as a `break` whose loop was dropped
        return False
    return not any(trial.failure for trial in key_to(task).trials(answer))


def mutants_of(task: Exercise) -> list[Mutant]:
    """Only the function is changed. The code above it is given to the learner."""
    if task.kind == "predict":
        return []
    module = ast.parse(task.solved)
    found = {ast.unparse(module): ""}
    repeats: Counter[str] = Counter()
    for node, named_by, put in _places(task.function_in(module)):
        before = _first_line(named_by or node)
        for changed in _changes(node):
            put(changed)
            code, name = ast.unparse(module), f"{before} -> {_first_line(named_by or changed)}"
            put(node)
            if code not in found:
                repeats[name] += 1
                found[code] = name if repeats[name] == 1 else f"{name} #{repeats[name]}"
    return [Mutant(name, code) for code, name in found.items() if name]


def _first_line(node: ast.AST) -> str:
    return ast.unparse(node).partition("\n")[0].strip()


Place = tuple[ast.AST, ast.AST | None, Callable[[ast.AST], None]]


def _places(parent: ast.AST, around: ast.AST | None = None) -> Iterator[Place]:
    """Each node under `parent`; the code that names it, if not itself; and how to replace it."""
    for field, value in ast.iter_fields(parent):
        if isinstance(parent, ast.FunctionDef) and field != "body":
            continue
        for index, node in enumerate(value if isinstance(value, list) else [value]):
            if not isinstance(node, ast.AST) or _is_prose(node):
                continue
            is_fragment = isinstance(node, ast.Constant | ast.UnaryOp | ast.Slice) or (
                isinstance(node, ast.Tuple) and isinstance(parent, ast.Subscript)
            )
            named_by = (around or parent) if is_fragment else None
            if isinstance(value, list):
                yield node, named_by, partial(value.__setitem__, index)
            else:
                yield node, named_by, partial(setattr, parent, field)
            yield from _places(node, named_by)


def _is_prose(node: ast.AST) -> bool:
    """A docstring, or a check that no case of the lesson can trip."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Assert)


def _changes(node: ast.AST) -> Iterator[ast.AST]:
    yield from _other_operators(node)
    yield from _other_constants(node)
    yield from _dropped_guards(node)
    yield from _dropped_steps(node)


def _but(node: ast.AST, **fields: Any) -> ast.AST:
    changed = copy(node)
    for field, value in fields.items():
        setattr(changed, field, value)
    return changed


def _other_operators(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.BinOp() | ast.BoolOp():
            yield from (_but(node, op=other()) for other in _OPERATORS.get(type(node.op), ()))
        case ast.Compare(ops=[first, *rest]):
            for other in _OPERATORS.get(type(first), ()):
                yield _but(node, ops=[other(), *rest])
        case ast.AugAssign():
            yield from (_but(node, op=other()) for other in _OPERATORS.get(type(node.op), ()))
            yield ast.Assign([node.target], node.value, lineno=node.lineno)
        case ast.Assign(targets=[ast.Subscript() as element]):
            yield ast.AugAssign(element, ast.Add(), node.value)
        case ast.Call(func=ast.Name(id=name)) if name in _NEAR_NAMES:
            yield _but(node, func=ast.Name(_NEAR_NAMES[name]))
        case ast.Attribute(attr=name) if name in _NEAR_NAMES:
            yield _but(node, attr=_NEAR_NAMES[name])


def _other_constants(node: ast.AST) -> Iterator[ast.AST]:
    """An axis is a constant too. A dtype in quotes becomes its neighbour."""
    match node:
        case ast.Constant(value=bool(truth)):
            yield ast.Constant(not truth)
        case ast.Constant(value=int(number) | float(number)):
            yield from (ast.Constant(number + 1), ast.Constant(number - 1))
        case ast.Constant(value=str(name)) if name in _NEAR_NAMES and name[-1].isdigit():
            yield ast.Constant(_NEAR_NAMES[name])
        case ast.UnaryOp(op=ast.USub() | ast.Not() | ast.Invert()):
            yield node.operand


def _dropped_guards(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.If() | ast.IfExp():
            yield from (_but(node, test=ast.Constant(truth)) for truth in (True, False))
        case ast.BoolOp():
            yield from node.values
        case ast.comprehension(ifs=[_, *_]):
            yield _but(node, ifs=[])
        case ast.Call(func=ast.Name(id="min" | "max"), args=[_, _]):
            yield from node.args


def _dropped_steps(node: ast.AST) -> Iterator[ast.AST]:
    """A barrier, a copy, a call such as `abs`, a keyword such as `axis`, or an end of a slice."""
    match node:
        case ast.Expr(value=ast.Call()):
            yield ast.Pass()
        case ast.Slice():
            for part in ("lower", "upper", "step"):
                yield _but(node, **{part: None})
        case ast.Call():
            for keyword in node.keywords:
                yield _but(node, keywords=[k for k in node.keywords if k is not keyword])
            is_method = isinstance(node.func, ast.Attribute) and not _is_module(node.func.value)
            if is_method:
                yield node.func.value  # type: ignore[attr-defined]
            elif node.args and not isinstance(node.args[0], ast.Starred):
                yield node.args[0]


def _is_module(node: ast.AST) -> bool:
    return ast.unparse(node).partition(".")[0] in ("np", "tk", "cuda", "math") and not any(
        isinstance(part, ast.Call) for part in ast.walk(node)
    )
