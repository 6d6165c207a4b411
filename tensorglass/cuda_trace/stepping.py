"""Runs one thread through the typed code that the compiler made, one operation at a time.

So every sum has the width that it has on a GPU. A thread is a generator, which yields when it
must wait for others.
"""

import inspect
import operator
from collections.abc import Generator, Sequence
from types import FunctionType
from typing import Any

import numpy as np
from numba import types

from tensorglass.cuda_trace import cuda_calls
from tensorglass.cuda_trace.arithmetic import FUNCTIONS, Undefined, conversion_to
from tensorglass.cuda_trace.barriers import Wait
from tensorglass.cuda_trace.compiling import Compiled, compiled
from tensorglass.cuda_trace.translating import Program, translated
from tensorglass.cuda_trace.watched import Thread, Watched

MOST_LINES_A_THREAD, MOST_LINES = 50_000, 1_000_000

Running = Generator[Wait, Any, Any]


class Call:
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
            outer, me.path = (me.path, me.turns), (*me.path, me.step)
            result = yield from run(me, body, list(given.arguments.values()))
            me.path, me.turns = outer
            return self.after(result)
        if not keywords and len(values) == len(self.before):
            values = tuple(map(operator.call, self.before, values))
        if name:
            result = cuda_calls.call(me, name, self.variable, values, keywords)
            return self.after((yield result) if isinstance(result, Wait) else result)
        rubbish = [value for value in values if type(value) is Undefined]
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
            self.bodies[function] = translated(code, Call, function.__name__) if code else None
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
    turns: dict[int, int] = {}
    label, outer_turns = min(program), me.turns
    while True:
        _count_line(me)
        turns = {loop: turns.get(loop, 0) + (loop == label) for loop in program[label].loops}
        me.turns = *outer_turns, *turns.values()
        for step in program[label].steps:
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
            elif Undefined in map(type, inputs):
                value = next(value for value in inputs if type(value) is Undefined)
                if role == "jump" or (role == "use" and isinstance(inputs[0], Watched)):
                    cuda_calls.refuse_undefined(me, inputs)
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
