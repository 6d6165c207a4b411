"""Turns an error from Numba's compiler into the learner's line and a plain reason.

Numba's errors carry only text, so the patterns here are held by a table of kernels in the tests.
"""

import dis
import linecache
import math
import os
import re
import traceback
from types import FunctionType

import numpy as np
from numba.core.utils import OPERATORS_TO_BUILTINS

from tensorglass.cuda_trace.records import Site, Stopped
from tensorglass.user_code import is_library

_SIGNS = {function.__name__: sign for function, sign in OPERATORS_TO_BUILTINS.items()}
# Numba shows the call that it could not make, with its arguments' types. Later ones are its own.
_CALL = r"\A(?:(?!>>> ).)*>>> "
_INDEXING = rf"{_CALL}[gs]etitem\((?:readonly )?array\([^)]*\), "
_SCRATCH = r"(?:shared|local)\.array at .*?>>> array\("
_LINE = r".*\nAt fault: .*\b"  # so that a name is given only if the learner wrote it
_ONE_ELEMENT = "Work on one element at a time, and keep scratch values in cuda.local.array."
_NEW_ARRAY = f"That would make a new array, and a kernel cannot. {_ONE_ELEMENT}"

# The first pattern that matches gives the reason.
REASONS = [
    (r"name '(\w+)' is not defined",
     "{} is not defined. Check its spelling, and run the cell that sets or imports it."),
    (rf"\A{_LINE}np\.(?:zeros|ones|empty|full|array|arange)", _NEW_ARRAY),
    (rf"Untyped global name '(\w+)'[^\n]*'function'{_LINE}\1",
     "{} is a plain Python function. A kernel can call only one with @cuda.jit(device=True)."),
    (r"Untyped global name '((?:thread|block|grid)(?:Idx|Dim)|shared|local|atomic|laneid)'",
     "Write cuda.{}. Only functions, such as grid, can be imported from numba.cuda by name."),
    (rf"\A{_LINE}(ravel|flatten)", "A kernel has no .{}(). Use .reshape(x.size)."),
    (r"No conversion from [^\n]* to none",
     "A kernel returns nothing. Store the result in an array that it is given."),
    (rf"{_SCRATCH}list", "Give the shape as a number or a tuple, not a list."),
    (rf"{_SCRATCH}(?!Literal|UniTuple\(Literal|Tuple\((?:Literal\[int\]\(\d+\)(?:, )?)+\))",
     "The shape must be a constant, known when the kernel is compiled, such as 32."),
    (_SCRATCH, "The array needs a dtype with a width, such as np.float32."),
    (r"atomic\.\w+'>.*?>>> \w+\(array\((u?int8|u?int16|bool|float16)",
     "There is no such atomic on {}. Use 32 or 64 bits, or give each element one writer."),
    (rf"{_INDEXING}(?:\w*Tuple\((?:\w+, )*)?float",
     "An index must be a whole number. Divide with //, or use int()."),
    (r">>> setitem\(readonly|Cannot modify readonly", "That array is read-only."),
    (r"attribute 'astype' of type (?!array)",
     "A single number has no .astype. Storing it casts it, and so does np.float32(value)."),
    (r"list\(|build_list", "A kernel cannot make a list. Use a tuple, or cuda.local.array."),
    (r"DictType|build_map|build_set", "A kernel cannot make a dict or a set. Use an array."),
    (r"_allocate|_empty_nd|NRT required|attribute 'astype'", _NEW_ARRAY),
    (_INDEXING, "Give the array one index for each axis, and store one number."),
    (r"(?:attribute '(?=\w+' of type Module)|no attribute '|function 'numpy\.|global name ')"
     rf"(\w+)'{_LINE}\1",
     "A kernel cannot use {}. It has arithmetic, math, cuda's own names and device functions."),
    (rf"attribute '(\w+)' of type ([a-z]\w+){_LINE}\1", "In a kernel, there is no .{} on {}."),
    (r"Cannot unify|Can't unify", "A variable must keep one type, and this one is given two."),
    (rf"\A{_LINE}((?:shfl\w*|all|any|eq|ballot)_sync)",
     "{} does not take these arguments. The first is a mask of lanes: 0xFFFFFFFF for all."),
    (rf"\A{_LINE}np\.((?!u?int|float|bool|complex|pi|inf|nan)[a-z]\w+)",
     "A kernel cannot use np.{} there. For one number, use the math module, abs, min or max."),
    (rf"{_CALL}(?:npy_)?([a-z]+)\((?:[^\n]*, )?array\(",
     f"In a kernel, {{}} does not take a whole array. {_ONE_ELEMENT}"),
    (rf"{_CALL}([a-z]\w+)\(((?:u?int|float|bool|complex)\d*)",
     "In a kernel, {} does not take these arguments, of which the first is {}."),
]  # fmt: skip
_OTHERWISE = (
    "A kernel may hold numbers, tuples, indexing, if, loops, the math module, cuda's own names "
    "and calls to device functions. Check each call's arguments."
)


# What to write for one number, where it is not the math module's function of the same name.
_SCALAR_FORMS = {
    "absolute": "abs(v)",
    "maximum": "max(a, b)",
    "minimum": "min(a, b)",
    "clip": "min(max(v, low), high)",
    "where": "a if test else b",
    "power": "a ** b",
    "square": "v * v",
    "rint": "round(v)",
}


def compile_error(error: Exception, kernel: FunctionType) -> Stopped:
    site = site_of(error, kernel)
    line = linecache.getline(site.file, site.line) or _names_on(site.line, kernel)
    reason = _numpy_reason(str(error), line) or _matched_reason(f"{error}\nAt fault: {line}")
    return Stopped("does not compile", f"A GPU's compiler refuses {{site}}. {reason}", site)


def _names_on(line: int, kernel: FunctionType) -> str:
    """These stand in for the line's text, if the kernel has no source."""
    every = dis.get_instructions(kernel)
    steps = [step for step in every if step.positions and step.positions.lineno == line]
    return ".".join(step.argval for step in steps if step.opcode in dis.hasname)


def _numpy_reason(error: str, line: str) -> str:
    """If the compiler names a NumPy function that the line calls, what to write instead."""
    opening = error.partition("\n\n")[0].partition(">>>")[0]
    named = re.findall(r"(?:'numpy\.|<ufunc '|function )(\w+)", opening)
    for written in re.findall(r"\b(?:np|numpy)\.(\w+)", line):
        name = getattr(getattr(np, written, None), "__name__", "")
        has_twin = isinstance(getattr(np, written, None), np.ufunc) and hasattr(math, name)
        instead = _SCALAR_FORMS.get(name, f"math.{name}" if has_twin else "")
        if instead and (written in named or name in named):
            return f"A kernel cannot use np.{written} there. For one number, write {instead}."
    return ""


def _matched_reason(evidence: str) -> str:
    for pattern, words in REASONS:
        if match := re.search(pattern, evidence, re.S):
            names = [name for name in match.groups() if name]
            if "np.{}" not in words:
                names = [_SIGNS.get(name, name) for name in names]
            return words.format(*names)
    return _OTHERWISE


def site_of(error: Exception, kernel: FunctionType) -> Site:
    """The innermost of the learner's lines that the compiler names, or was working on."""
    named = re.findall(
        r'(?:File "|During: .* at )(.+?)(?:", line | \()(\d+)[:)]$', str(error), re.M
    )
    places = [(file, int(line)) for file, line in named]
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        for name in ("constraint", "inst", "instr", "stmt", "expr"):
            if place := getattr(frame.f_locals.get(name), "loc", None):
                places.append((place.filename, place.line))
    code = kernel.__code__
    own_lines = {line for _, _, line in code.co_lines()}
    for file, line in places:
        # The compiler gives a script's path relative to the working folder.
        if os.path.abspath(file) == os.path.abspath(code.co_filename) and line in own_lines:
            return Site(code.co_filename, line)
        if not is_library(os.path.abspath(file)) and linecache.getline(file, line):
            return Site(file, line, "a device function")
    return Site(code.co_filename, code.co_firstlineno)
