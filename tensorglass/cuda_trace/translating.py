"""Turns the compiler's typed code into steps that Python can take."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from numba import types
from numba.core.analysis import compute_cfg_from_blocks

from tensorglass.cuda_trace import cuda_calls
from tensorglass.cuda_trace.arithmetic import FUNCTIONS, Conversion, Undefined, conversion_to, same
from tensorglass.cuda_trace.compiling import Compiled
from tensorglass.cuda_trace.records import Site
from tensorglass.cuda_trace.watched import Thread


class Instruction(NamedTuple):
    """`target = finish(action(*inputs))`, where `finish` gives the value its variable's type.

    The roles are "compute"; "use", an index or a store, on which an undefined value does harm;
    "look up", whose action is given the thread too; "call"; "argument"; "jump"; and "return".
    """

    role: str
    site: Site
    inputs: list[str]
    action: Any
    target: str = ""
    finish: Conversion = same


class Block(NamedTuple):
    steps: list[Instruction]
    loops: list[int]  # the first block of each loop that this one is in


Program = dict[int, Block]
Caller = Callable[[Any, Any, Compiled], object]  # makes the action of a call


def translated(code: Compiled, caller: Caller, helper: str = "") -> Program:
    """`helper` names the function, if it is not the kernel itself."""

    def step(statement: Any) -> Instruction:
        site = Site(statement.loc.filename, statement.loc.line, helper)
        if type(statement).__name__ != "Assign":
            role, inputs, action = _statement(statement)
            return Instruction(role, site, [v.name for v in inputs], action)
        role, inputs, action = _expression(statement.value, statement.target, code, caller)
        target = statement.target.name
        finish = conversion_to(code.types[target])
        return Instruction(role, site, [v.name for v in inputs], action, target, finish)

    loops = compute_cfg_from_blocks(code.blocks).loops().values()
    return {
        label: Block(
            [step(s) for s in block.body if type(s).__name__ != "Del"],
            [loop.header for loop in loops if label in loop.body],
        )
        for label, block in code.blocks.items()
    }


def _statement(statement: Any) -> tuple[str, Sequence[Any], Any]:
    """The role, inputs and action of a statement that assigns nothing."""
    match type(statement).__name__:
        case "Jump":
            return "jump", [], lambda: statement.target
        case "Branch":
            if_true, if_false = statement.truebr, statement.falsebr
            return "jump", [statement.cond], lambda holds: if_true if holds else if_false
        case "Return":
            return "return", [statement.value], None
        case "SetItem":
            return "use", [statement.target, statement.index, statement.value], operator.setitem
        case "StaticSetItem":
            return "use", [statement.target, statement.index_var, statement.value], operator.setitem
        case "Print":
            return "look up", statement.args, cuda_calls.say
        case "StaticRaise" | "DynamicRaise" | "Raise":
            return "look up", [], _raise
    return "compute", [], _unknown


def _expression(
    expr: Any, target: Any, code: Compiled, caller: Caller
) -> tuple[str, Sequence[Any], Any]:
    """The role, inputs and action of an assignment's right side. The cases are Numba's names."""
    match getattr(expr, "op", type(expr).__name__):
        case "Arg":
            return "argument", [], expr.index
        case "Const" | "Global" | "FreeVar":
            name = getattr(expr, "name", "a constant")
            return "look up", [], lambda me: cuda_calls.look_up(me, name, expr.value)
        case "Var":
            return "compute", [expr], same
        case "cast" | "getiter" | "iternext" | "pair_first" | "pair_second":
            return "compute", [expr.value], _SIMPLE[expr.op]
        case "exhaust_iter":
            return "compute", [expr.value], lambda items: tuple(islice(items, expr.count))
        case "null" | "undef":
            unset = Undefined(f"{target.unversioned_name}, which was never set")
            return "compute", [], lambda: unset
        case "build_tuple":
            return "compute", expr.items, lambda *items: items
        case "getattr":
            return "look up", [expr.value], partial(cuda_calls.attribute, name=expr.attr)
        case "getitem":
            return "use", [expr.value, expr.index], operator.getitem
        case "static_getitem" if expr.index_var is not None:
            return "use", [expr.value, expr.index_var], operator.getitem
        case "static_getitem":
            return "compute", [expr.value], operator.itemgetter(expr.index)
        case "unary":
            return "compute", [expr.value], _operation(expr.fn, code.signatures[expr])
        case "binop" | "inplace_binop":
            function = expr.fn if expr.op == "binop" else expr.immutable_fn
            return "compute", [expr.lhs, expr.rhs], _operation(function, code.signatures[expr])
        case "call":
            inputs = [expr.func, *expr.args, *dict(expr.kws).values(), *filter(None, [expr.vararg])]
            return "call", inputs, caller(expr, target, code)
    return "compute", [], _unknown


def _next(items: Any) -> tuple[Any, bool]:
    """The next item, and whether there was one."""
    for item in items:
        return item, True
    return Undefined("the end of a loop"), False


_SIMPLE: dict[str, Callable[[Any], Any]] = {
    "cast": same,
    "getiter": iter,
    "iternext": _next,
    "pair_first": operator.itemgetter(0),
    "pair_second": operator.itemgetter(1),
}


def _raise(me: Thread) -> None:
    raise me.stopped("error", "raises an error at {site}. On a GPU it would just stop, unseen.")


def _unknown() -> None:
    raise NotImplementedError


def _operation(function: Callable[..., Any], signature: Any) -> Callable[..., Any]:
    kinds, result = signature.args, signature.return_type
    if len(kinds) == 2 and all(isinstance(kind, types.Integer) for kind in (*kinds, result)):
        kinds = result, result  # NumPy would take signed with unsigned to a float
    before, after = [conversion_to(kind) for kind in kinds], conversion_to(result)
    apply = FUNCTIONS.get(function, function)
    return lambda *values: after(apply(*map(operator.call, before, values)))
