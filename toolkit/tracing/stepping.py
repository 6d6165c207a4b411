"""Runs one thread through the typed code that the compiler made, one operation at a time.

So every sum has the width that it has on a GPU. A thread is a generator, which yields when it
must wait for others.
"""

import inspect
import operator
from collections.abc import Callable, Generator, Sequence
from itertools import islice
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numba import types

from toolkit.tracing import cuda_calls
from toolkit.tracing.arithmetic import FUNCTIONS, Conversion, Rubbish, conversion_to, same
from toolkit.tracing.compiling import Compiled, compiled
from toolkit.tracing.meetings import Meeting
from toolkit.tracing.records import Site
from toolkit.tracing.watched import Thread, Watched

MOST_LINES_A_THREAD, MOST_LINES = 50_000, 1_000_000

Running = Generator[Meeting, Any, Any]


class Step(NamedTuple):
    """`target = action(*inputs)`. A "use" is a step on which an undefined value does harm."""

    role: str  # compute, use, look up, call, argument, jump or return
    site: Site
    inputs: list[str]
    action: Any
    target: str = ""
    finish: Conversion = same


Program = dict[int, list[Step]]


def translated(code: Compiled, helper: str = "") -> Program:
    def step(statement: Any) -> Step:
        site = Site(statement.loc.filename, statement.loc.line, helper)
        if type(statement).__name__ != "Assign":
            role, inputs, action = _statement(statement)
            return Step(role, site, [v.name for v in inputs], action)
        role, inputs, action = _expression(statement.value, statement.target, code)
        target = statement.target.name
        finish = conversion_to(code.types[target])
        return Step(role, site, [v.name for v in inputs], action, target, finish)

    return {
        label: [step(s) for s in block.body if type(s).__name__ != "Del"]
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


def _expression(e: Any, target: Any, code: Compiled) -> tuple[str, Sequence[Any], Any]:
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
            unset = Rubbish(f"{target.unversioned_name}, which was never set")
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
            return "call", inputs, _Call(e, target, code)
    return "compute", [], _unknown


def _next(items: Any) -> tuple[Any, bool]:
    return next(((item, True) for item in items), (Rubbish("the end of a loop"), False))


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


class _Call:
    def __init__(self, call: Any, target: Any, code: Compiled) -> None:
        self.kind, self.signature = code.types[call.func.name], code.signatures[call]
        self.count, self.keywords = len(call.args), list(dict(call.kws))
        self.variable = "" if target.is_temp else target.unversioned_name
        kinds = self.signature.args
        is_spread = any(isinstance(k, types.StarArgTuple | types.StarArgUniTuple) for k in kinds)
        self.before = [] if is_spread else [conversion_to(kind) for kind in kinds]
        self.after = conversion_to(self.signature.return_type)
        self.bodies: dict[object, Program | None] = {}

    def __call__(self, me: Thread, function: Any, *values: Any) -> Running:
        keywords = dict(zip(self.keywords, values[self.count :], strict=False))
        spread = values[-1] if len(values) > self.count + len(keywords) else ()
        values = (*values[: self.count], *spread)
        if isinstance(self.kind, types.NumberClass):
            return self.after(*values)
        name = cuda_calls.name_of(function)
        function = function if name else getattr(function, "py_func", function)
        me.launch.log.used.add(name or getattr(function, "__name__", ""))
        if not name and isinstance(function, FunctionType) and (body := self._body(function)):
            given = inspect.signature(function).bind(*values, **keywords)
            given.apply_defaults()
            outer, me.path = me.path, (*me.path, me.step)
            result = yield from run(me, body, list(given.arguments.values()))
            me.path = outer
            return self.after(result)
        if not keywords and len(values) == len(self.before):
            values = tuple(map(operator.call, self.before, values))
        if name:
            result = cuda_calls.call(me, name, self.variable, values, keywords)
            return self.after((yield result) if isinstance(result, Meeting) else result)
        rubbish = [value for value in values if type(value) is Rubbish]
        return rubbish[0] if rubbish else self.after(_library_call(function, values, keywords))

    def _body(self, function: FunctionType) -> Program | None:
        """A device function's own code. One that has an @overload is called as Python instead."""
        if function not in self.bodies:
            kinds = tuple(self.signature.args)
            makers = [
                getattr(t, "_overload_func", None) for t in getattr(self.kind, "templates", ())
            ]
            is_own = not makers or any(
                function in inspect.getclosurevars(maker).nonlocals.values()  # register_jitable
                for maker in filter(inspect.isfunction, makers)
            )
            code = compiled(function, kinds) if is_own else None
            self.bodies[function] = translated(code, function.__name__) if code else None
        return self.bodies[function]


def _library_call(function: Any, values: Sequence[Any], keywords: dict[str, Any]) -> Any:
    if str(getattr(function, "__module__", "")).startswith("numba"):
        raise NotImplementedError  # a stub: only the compiler knows what it does
    if isinstance(function, np.ufunc) and len(values) > function.nin:
        *inputs, out = values
        out[...] = function(*map(np.asarray, inputs))
        return out
    if isinstance(function, FunctionType):
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
    return FUNCTIONS.get(function, function)(*values, **keywords)


def run(me: Thread, program: Program, arguments: Sequence[object]) -> Running:
    variables: dict[str, Any] = {}
    label = min(program)
    while True:
        _count_line(me)
        for step in program[label]:
            role, site, names, action, target, finish = step
            if site.line != me.site.line:
                _count_line(me)
            me.site, me.step = site, id(step)
            inputs = [variables[name] for name in names]
            if role == "call":
                value = yield from action(me, *inputs)
            elif role == "return":
                return inputs[0]
            elif role == "argument":
                value = arguments[action]
            elif Rubbish in map(type, inputs):
                value = next(value for value in inputs if type(value) is Rubbish)
                if role == "jump" or (role == "use" and isinstance(inputs[0], Watched)):
                    cuda_calls.refuse_rubbish(me, inputs)
            elif role == "jump":
                label = action(*inputs)
                break
            else:
                value = action(me, *inputs) if role == "look up" else action(*inputs)
            variables[target] = finish(value)


def _count_line(me: Thread) -> None:
    me.lines += 1
    me.launch.lines += 1
    if me.lines > MOST_LINES_A_THREAD or me.launch.lines > MOST_LINES:
        raise me.stopped(
            "endless loop",
            "was stopped at {site}: its loop seems endless. Does the index move on in each turn? "
            "If the kernel is only long, trace a smaller example.",
        )
