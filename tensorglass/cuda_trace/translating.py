"""Turns the compiler's typed code into steps that Python can take."""

import operator
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from numba import types
from numba.core.analysis import compute_cfg_from_blocks

from tensorglass.cuda_trace import cuda_calls
from tensorglass.cuda_trace.arithmetic import FUNCTIONS, Conversion, Undefined, conversion_to, same
from tensorglass.cuda_trace.compiling import Compiled
from tensorglass.cuda_trace.records import Site
from tensorglass.cuda_trace.watched import Thread


class Step(NamedTuple):
    """`target = action(*inputs)`. A "use" is a step on which an undefined value does harm."""

    role: str  # compute, use, look up, call, argument, jump or return
    site: Site
    inputs: list[str]
    action: Any
    target: str = ""
    finish: Conversion = same


class Block(NamedTuple):
    steps: list[Step]
    loops: list[int]  # the first block of each loop that this one is in


Program = dict[int, Block]
Caller = Callable[[Any, Any, Compiled], object]  # makes the action of a call


def translated(code: Compiled, caller: Caller, helper: str = "") -> Program:
    def step(statement: Any) -> Step:
        site = Site(statement.loc.filename, statement.loc.line, helper)
        if type(statement).__name__ != "Assign":
            role, inputs, action = _statement(statement)
            return Step(role, site, [v.name for v in inputs], action)
        role, inputs, action = _expression(statement.value, statement.target, code, caller)
        target = statement.target.name
        finish = conversion_to(code.types[target])
        return Step(role, site, [v.name for v in inputs], action, target, finish)

    loops = compute_cfg_from_blocks(code.blocks).loops().values()
    return {
        label: Block(
            [step(s) for s in block.body if type(s).__name__ != "Del"],
            [loop.header for loop in loops if label in loop.body],
        )
        for label, block in code.blocks.items()
    }


def _statement(s: Any) -> tuple[str, Sequence[Any], Any]:
    match type(s).__name__:
        case "Jump":
            return "jump", [], lambda: s.target
        case "Branch":
            return "jump", [s.cond], lambda holds: s.truebr if holds else s.falsebr
        case "Return":
            return "return", [s.value], None
        case "SetItem":
            return "use", [s.target, s.index, s.value], operator.setitem
        case "StaticSetItem":
            return "use", [s.target, s.index_var, s.value], operator.setitem
        case "Print":
            return "look up", s.args, cuda_calls.say
        case "StaticRaise" | "DynamicRaise" | "Raise":
            return "look up", [], _raise
    return "compute", [], _unknown


def _expression(
    e: Any, target: Any, code: Compiled, caller: Caller
) -> tuple[str, Sequence[Any], Any]:
    match getattr(e, "op", type(e).__name__):
        case "Arg":
            return "argument", [], e.index
        case "Const" | "Global" | "FreeVar":
            name = getattr(e, "name", "a constant")
            return "look up", [], lambda me: cuda_calls.look_up(me, name, e.value)
        case "Var":
            return "compute", [e], same
        case "cast" | "getiter" | "iternext" | "pair_first" | "pair_second":
            return "compute", [e.value], _SIMPLE[e.op]
        case "exhaust_iter":
            return "compute", [e.value], lambda items: tuple(islice(items, e.count))
        case "null" | "undef":
            unset = Undefined(f"{target.unversioned_name}, which was never set")
            return "compute", [], lambda: unset
        case "build_tuple":
            return "compute", e.items, lambda *items: items
        case "getattr":
            return "look up", [e.value], lambda me, owner: cuda_calls.attribute(me, owner, e.attr)
        case "getitem":
            return "use", [e.value, e.index], operator.getitem
        case "static_getitem" if e.index_var is not None:
            return "use", [e.value, e.index_var], operator.getitem
        case "static_getitem":
            return "compute", [e.value], operator.itemgetter(e.index)
        case "unary":
            return "compute", [e.value], _operation(e.fn, code.signatures[e])
        case "binop" | "inplace_binop":
            function = e.fn if e.op == "binop" else e.immutable_fn
            return "compute", [e.lhs, e.rhs], _operation(function, code.signatures[e])
        case "call":
            inputs = [e.func, *e.args, *dict(e.kws).values(), *filter(None, [e.vararg])]
            return "call", inputs, caller(e, target, code)
    return "compute", [], _unknown


def _next(items: Any) -> tuple[Any, bool]:
    return next(((item, True) for item in items), (Undefined("the end of a loop"), False))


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
