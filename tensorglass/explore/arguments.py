"""How an explorer's line of Python spells its arguments, so that it cannot mean other ones."""

import ast
import inspect
import secrets
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

from IPython import get_ipython

from tensorglass.source_code import call_at
from tensorglass.user_code import calling_frame
from toolkit.errors import brief, refusal
from toolkit.ops.arrays import as_array

# Calls that give the same each time and change nothing. An expression with any other is not used.
REPEATABLE = {
    "arange", "array", "asarray", "astype", "bfloat16", "broken_export", "cast", "clone",
    "contiguous", "copy", "cpu", "detach", "digits", "double", "eye", "flatten", "float", "float16",
    "float32", "float64", "from_numpy", "full", "half", "linspace", "numpy", "ones",
    "permute", "photo", "range", "ravel", "reshape", "squeeze", "state_dict", "swapaxes", "t",
    "tensor", "to", "transpose", "unsqueeze", "view", "weights", "zeros",
}  # fmt: skip
LONGEST_EXPRESSION = 200  # a longer one would bury the call that the line is there to show
# To a frame's copy of its locals: the frame's own, our variable, and getrefcount's argument.
REFERENCES_IF_UNSHARED = 3
_held: WeakValueDictionary[str, "Given"] = WeakValueDictionary()


class Named:
    """An argument, and how the line of Python spells it."""

    def __init__(self, text: str, value: Any) -> None:
        self.text, self.value = text, value

    def __repr__(self) -> str:
        return self.text


class Given(Named):
    """The user's own argument: by their name or expression, for as long as that means the same.

    After that it is spelled `tk.explore.held(token)`. `value` is what is drawn, if that is not the
    `original` itself, such as a list made into an array.
    """

    def __init__(self, original: object, value: object = None) -> None:
        self.original: object = original
        self._token = secrets.token_hex(3)
        # An array's later changes are drawn too, but a list's are not.
        self._list = original if isinstance(original, list) and value is not None else None
        if self._list is not None:
            self.original = list(self._list)
        _held[self._token] = self
        frame = calling_frame()
        shell = get_ipython()
        self._notebook = shell.user_ns if shell else frame.f_globals
        # The line will be pasted into a cell, where a local name loses to the notebook's.
        scope = ChainMap(self._notebook, frame.f_globals, _locals_of(frame))
        text, names = next(_spellings(original, frame, scope), ("", []))
        self._meanings = {name: scope[name] for name in names if name in scope}
        super().__init__(text, original if value is None else value)

    def __repr__(self) -> str:
        return self.text if self._is_text_still_true() else f"tk.explore.held({self._token!r})"

    def _is_text_still_true(self) -> bool:
        if not self.text:
            return False
        if any(self._notebook.get(name, was) is not was for name, was in self._meanings.items()):
            return False
        return self._list is None or _same(self._list, self.original)


def held(token: str) -> Any:
    """What an open explorer was given. Its line of Python uses this where you have no name."""
    given = _held.get(token) if isinstance(token, str) else None
    if given is None:
        raise refusal(
            "explore.held", f"no open explorer holds {brief(token)}.", "Put your own name here."
        )
    return given.original


def _locals_of(frame: FrameType) -> dict[str, Any]:
    snapshot = frame.f_locals
    names = dict(snapshot)
    # Before Python 3.13, looking leaves a copy on a function's frame, which would keep its tensors
    # alive. It is emptied unless the function holds it too, through locals().
    is_copy = type(snapshot) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and sys.getrefcount(snapshot) == REFERENCES_IF_UNSHARED:
        snapshot.clear()
    return names


def _spellings(
    original: object, frame: FrameType, scope: Mapping[str, Any]
) -> Iterator[tuple[str, list[str]]]:
    """Each is Python that gives `original`, with the names that it depends on."""
    for node in _arguments_at(frame):
        parts, text = list(ast.walk(node)), ast.unparse(node)
        if len(text) <= LONGEST_EXPRESSION and all(map(_is_repeatable, parts)):
            is_right = False
            with suppress(Exception):  # the user's own code, which may no longer run
                is_right = _same(eval(text, dict(scope)), original)
            if is_right:
                yield text, [part.id for part in parts if isinstance(part, ast.Name)]
    for name, value in scope.items():
        if value is original and not name.startswith("_"):
            yield name, [name]


def _arguments_at(frame: FrameType) -> list[ast.expr]:
    """Those of the call that `frame` is making, if its source can be had."""
    call = call_at(frame)
    return [*call.args, *(keyword.value for keyword in call.keywords)] if call else []


def _is_repeatable(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func).rpartition(".")[2]
        return name in REPEATABLE and all(keyword.arg != "out" for keyword in node.keywords)
    if isinstance(node, ast.Name):
        return not node.id.startswith("_")  # in a notebook, the next cell changes what _ means
    return not isinstance(node, ast.NamedExpr | ast.Starred | ast.comprehension)


def _same(made: Any, original: Any) -> bool:
    """Whether a picture of one would be a picture of the other, down to its memory."""
    if made is original:
        return True
    if type(made) is not type(original):
        return False
    if isinstance(made, dict):
        return _same(list(made.items()), list(original.items()))
    if isinstance(made, list | tuple):
        return len(made) == len(original) and all(map(_same, made, original))
    if not hasattr(made, "shape"):
        return bool(made == original)
    a, b = as_array("explore", made), as_array("explore", original)
    return (a.shape, a.dtype, a.strides, a.tobytes()) == (b.shape, b.dtype, b.strides, b.tobytes())
