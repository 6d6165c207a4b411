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

# Far more than a small example needs, and yet an endless loop is stopped within seconds.
MOST_LINES_A_THREAD, MOST_LINES = 50_000, 1_000_000

Running = Generator[Wait, Any, Any]


class Call:
    """One call in the code: to a number's type, one of cuda's names, a helper, or a library."""

    def __init__(self, call: Any, target: Any, code: Compiled) -> None:
        self.callee_type, self.signature = code.types[call.func.name], code.signatures[call]
        self.positional_count, self.keyword_names = len(call.args), list(dict(call.kws))
        self.variable = "" if target.is_temp else target.unversioned_name
        kinds = self.signature.args
        has_star = any(isinstance(k, types.StarArgTuple | types.StarArgUniTuple) for k in kinds)
        self.to_parameters = [] if has_star else [conversion_to(kind) for kind in kinds]
        self.to_result = conversion_to(self.signature.return_type)
        self.bodies: dict[object, Program | None] = {}

    def __call__(self, me: Thread, function: Any, *inputs: Any) -> Running:
        """Make the call for one thread, yielding wherever it must wait for others."""
        values, keywords = self._arguments(inputs)
        if isinstance(self.callee_type, types.NumberClass):
            return self.to_result(*values)
        if cuda_name := cuda_calls.name_of(function):
            me.launch.log.used.add(cuda_name)
            values = self._converted(values, keywords)
            result = cuda_calls.call(me, cuda_name, self.variable, values, keywords)
            if isinstance(result, Wait):
                result = yield result
            return self.to_result(result)
        function = getattr(function, "py_func", function)
        me.launch.log.used.add(getattr(function, "__name__", ""))
        if isinstance(function, FunctionType) and (body := self._body(function)):
            given = inspect.signature(function).bind(*values, **keywords)
            given.apply_defaults()
            result = yield from _run_helper(me, body, list(given.arguments.values()))
            return self.to_result(result)
        values = self._converted(values, keywords)
        if undefined := _first_undefined(values):
            return undefined
        return self.to_result(_library_call(function, values, keywords))

    def _arguments(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """The inputs are the positional values, then the keywords', and then any `*args`."""
        positional, rest = inputs[: self.positional_count], inputs[self.positional_count :]
        keywords = dict(zip(self.keyword_names, rest, strict=False))
        starred = rest[-1] if len(rest) > len(keywords) else ()
        return (*positional, *starred), keywords

    def _converted(self, values: Sequence[Any], keywords: dict[str, Any]) -> Sequence[Any]:
        if keywords or len(values) != len(self.to_parameters):
            return values
        return tuple(map(operator.call, self.to_parameters, values))

    def _body(self, function: FunctionType) -> Program | None:
        """A device function's own code. One that has an @overload is called as Python instead."""
        if function not in self.bodies:
            body = None
            if not self._is_overloaded(function):
                code = compiled(function, tuple(self.signature.args))
                body = translated(code, Call, function.__name__)
            self.bodies[function] = body
        return self.bodies[function]

    def _is_overloaded(self, function: FunctionType) -> bool:
        """`register_jitable` makes an overload too, but one that only hands the function back."""
        templates = getattr(self.callee_type, "templates", ())
        overloads = [getattr(template, "_overload_func", None) for template in templates]
        for overload in filter(inspect.isfunction, overloads):
            if function in inspect.getclosurevars(overload).nonlocals.values():
                return False
        return bool(overloads)


def _run_helper(me: Thread, body: Program, arguments: Sequence[object]) -> Running:
    path, turns = me.path, me.turns
    me.path = (*path, me.step)
    result = yield from run(me, body, arguments)
    me.path, me.turns = path, turns
    return result


def _first_undefined(values: Sequence[object]) -> Undefined | None:
    return next((value for value in values if type(value) is Undefined), None)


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
    """Take the steps of one block after another, until the function returns."""
    variables: dict[str, Any] = {}
    turns: dict[int, int] = {}
    label, outer_turns = min(program), me.turns
    while True:
        _count_line(me)
        turns = {loop: turns.get(loop, 0) for loop in program[label].loops}
        if label in turns:  # this block is a loop's first
            turns[label] += 1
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
                value = _first_undefined(inputs)
                if role == "jump" or (role == "use" and isinstance(inputs[0], Watched)):
                    cuda_calls.refuse_undefined(me, inputs)
            elif role == "jump":
                label = action(*inputs)
                break
            elif role == "look up":
                value = action(me, *inputs)
            else:
                value = action(*inputs)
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
