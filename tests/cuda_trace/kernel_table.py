"""Small kernels, sound and unsound. Each is the body of `kernel(x, out)`, after `i = cuda.grid(1)`.

It is launched as 2 blocks of 32, with `x = arange(64)` and `out` both float32.
"""

import linecache

import numpy as np

X = np.arange(64, dtype=np.float32)
LANE, WARPS = np.arange(64) % 32, X.reshape(2, 32)

HELPERS = """
import math
import numba
import numpy as np
from numba import cuda, float32, njit
from numba.extending import register_jitable
import toolkit as tk

ALL, TABLE = 0xFFFFFFFF, np.arange(4.0)

@cuda.jit(device=True)
def doubled(x, i):
    return float32(2) * x[i]

@cuda.jit(device=True)
def wait():
    cuda.syncthreads()

@cuda.jit(device=True)
def summed(x):
    return x.astype(np.int32)[0]

@njit
def halved(value, by=2):
    return value / by

@register_jitable
def mine(x):
    return x[cuda.grid(1)]

def plain(value):
    return value
"""
TILE = "t = cuda.shared.array(32, np.float32); k = cuda.threadIdx.x\nt[k] = x[i]\n"

# The body, and what `out` must hold.
SOUND = {
    "copy": ("out[i] = x[i]", X),
    "grid stride": ("for k in range(i, x.size, cuda.gridsize(1)): out[k] = x[k]", X),
    "early return": ("if i >= len(x): return\nout[i] = x[i]", X),
    "device function": ("out[i] = doubled(x, i)", 2 * X),
    "keywords and defaults": ("out[i] = doubled(i=i, x=x) + halved(x[i])", 2.5 * X),
    "min and max": ("out[i] = min(max(i, 3), 9, 70) + max((x[0], x[1]))", X.clip(3, 9) + 1),
    "njit helper": ("out[i] = halved(x[i])", X / 2),
    "jitable helper": ("out[i] = mine(x)", X),
    "inner function": ("def inner(v): return v + 1\nout[i] = inner(x[i])", X + 1),
    "full name": ("out[numba.cuda.grid(1)] = x[i]", X),
    "the last element": ("out[i] = x[-1]", 63),
    "slices": ("out[i:i + 1] = 0\nfor v in x[i:i + 2]: out[i] += v", X + np.append(X[1:], 0)),
    "rows": ("out[i] = x.reshape(2, 32)[cuda.blockIdx.x][cuda.laneid] + x.flat[0]", X),
    "views of bytes": ("for k in range(4): out.view(np.uint8)[4 * i + k] = x.view(np.uint8)[4 * i + k]", X),
    "tuples": ("out[i] = 0\nfor k, v in enumerate((x[i], x[0])): out[i] += v * (k + 1)", X),
    "a global table": ("out[i] = cuda.const.array_like(TABLE)[i % 4] + TABLE[1] + x[0]", X % 4 + 1),
    "local array": ("t = cuda.local.array(2, float32)\nt[1] = x[i]\nout[i] = t[1]", X),
    "barrier": (TILE + "cuda.syncthreads()\nout[i] = t[31 - k]", WARPS[:, ::-1].ravel()),
    "barrier in a helper": (TILE + "wait()\nout[i] = t[0]", X - LANE),
    "barrier for a whole block": ("if cuda.blockIdx.x == 1: cuda.syncthreads()\nout[i] = x[i]", X),
    "barrier after uneven loops": ("for k in range(2):\n    out[i] = 0\n    for j in range(i): out[i] += x[1]\n    wait()", X),
    "tree sum": (TILE + "step = 16\nwhile step:\n    cuda.syncthreads()\n    if k < step: t[k] += t[k + step]\n    step //= 2\nwait()\nout[i] = t[0]", WARPS.sum(1).repeat(32)),
    "syncwarp": (TILE + "cuda.syncwarp(ALL)\nout[i] = t[31 - k]", WARPS[:, ::-1].ravel()),
    "counting barrier": ("out[i] = cuda.syncthreads_count(np.int32(x[i] > 59))", 4 * (X >= 32)),
    "all the shared memory": ("t = cuda.shared.array(12288, np.float32)\nt[i] = x[i]\nout[i] = t[i]", X),
    "dynamic shared": ("a = cuda.shared.array(0, np.float32); b = cuda.shared.array(0, np.float32)[32:]\nb[cuda.laneid] = x[i]\ncuda.syncthreads()\nout[i] = a[32]", X - LANE),
    "shuffle": ("out[i] = cuda.shfl_sync(ALL, x[i], 35)", X - LANE + 3),
    "shuffle up": ("out[i] = cuda.shfl_up_sync(ALL, x[i], 2)", X - 2 * (LANE >= 2)),
    "shuffle down": ("out[i] = cuda.shfl_down_sync(-1, x[i], 2)", X + 2 * (LANE < 30)),
    "butterfly": ("v = x[i]\nfor d in (16, 8, 4, 2, 1): v += cuda.shfl_xor_sync(ALL, v, d)\nout[i] = v", WARPS.sum(1).repeat(32)),
    "unused rubbish": ("v = x[i]\nif cuda.laneid < 2: v += cuda.shfl_down_sync(3, v, 1)\nout[i] = 0\nif cuda.laneid == 0: out[i] = v", (2 * X + 1) * (LANE == 0)),
    "ballot": ("out[i] = cuda.ballot_sync(ALL, x[i] < 3)", 7 * (X < 32)),
    "votes": ("out[i] = cuda.any_sync(ALL, x[i] == 5) + 2 * cuda.all_sync(ALL, x[i] > 5)", 1 + (X >= 32)),
    "atomics": ("cuda.atomic.add(out, i // 32, x[i]); cuda.atomic.max(out, 2, x[i])", [*WARPS.sum(1), 63] + [0] * 61),
    "bits": ("out[i] = cuda.popc(np.int32(-1)) + cuda.clz(np.int32(1)) + cuda.ffs(8) + x[0]", 67),
    "root of a negative": ("out[i] = math.sqrt(-1 - x[i])", np.nan),
    "log of zero": ("out[i] = math.log(x[0])", -np.inf),
    "exp overflows": ("out[i] = math.exp(1000.0 + x[i])", np.inf),
    "division by zero": ("n = 0\nfor k in range(i, 0): n += 1\nout[i] = 1 / n + x[i]", np.inf),
    "atomic max keeps a NaN": ("if i == 0:\n    out[:4] = math.nan; out[2] = x[1]\n    cuda.atomic.max(out, 0, x[5]); cuda.atomic.min(out, 1, x[5])\n    cuda.atomic.max(out, 2, math.nan); cuda.atomic.nanmax(out, 3, x[5])", [np.nan, np.nan, 1, 5] + [0] * 60),
    "slices from the end": ("k = len(x) // 32\nout[i] = x[-2:][0] + x[:-1][-1] + x[k:-k][0] + x[-k:][1]", 189),
    "a clamped slice": ("out[i] = x[max(i - 1, 0):i + 2][0]", np.maximum(X - 1, 0)),
    "max passes over NaN": ("out[i] = max(math.nan, x[i])", X),
}  # fmt: skip

# The body, and words of the reason. The last line of each is the one at fault.
REFUSED = {
    "astype": ("out[i] = x[i].astype(np.float32)", "np.float32(value)"),
    "np.sqrt": ("out[i] = np.sqrt(x[i])", "write math.sqrt."),
    "np.abs": ("out[i] = np.abs(x[i])", "cannot use np.abs there. For one number, write abs(v)."),
    "the NumPy call at fault": ("out[i] = np.maximum(np.floor(x[i]), 0) + np.minimum(x[i], 0)", "write math.floor."),
    "np.clip": ("out[i] = np.clip(x[i], 0, 1)", "write min(max("),
    "tk.cast": ("out[i] = tk.cast(x[i], 'float16')", "cannot use cast"),
    "np.median": ("out[i] = np.median(x)", "median"),
    "np.zeros": ("t = np.zeros(4); out[i] = t[0]", "new array"),
    "whole arrays": ("out[:] = x / 16", "one element"),
    "return": ("out[i] = x[i]\nreturn out", "returns nothing"),
    "list": ("t = [x[i], x[0]]; out[i] = t[i % 2]", "list"),
    "append": ("t = []; t.append(x[i]); out[i] = t[0]", "list"),
    "comprehension": ("out[i] = [v for v in x][i]", "list"),
    "dict": ("out[i] = {1: 2.0}[i]", "cannot"),
    "atomic on uint8": ("cuda.atomic.add(out.view(np.uint8), i, 1)", "32 or 64 bits"),
    "shared by blockDim": ("t = cuda.shared.array(cuda.blockDim.x, np.float32); out[i] = t[0]", "constant"),
    "shared by an argument": ("t = cuda.shared.array(len(x), np.float32); out[i] = t[0]", "constant"),
    "shared by a list": ("t = cuda.shared.array([4, 8], np.float32); out[i] = t[0, 0]", "tuple"),
    "shared of float": ("t = cuda.shared.array(32, float); out[i] = t[0]", "np.float32"),
    "shared with no dtype": ("t = cuda.shared.array(32); out[i] = t[0]", "dtype"),
    "float index": ("out[i / 2] = x[i]", "Divide with //"),
    "too many indices": ("out[i] = x[i, 0]", "one index for each axis"),
    "shift of a float": ("out[i] = x[i] >> 1", "float32"),
    "in a helper": ("out[i] = summed(x)", "line 21 of a device function"),
    "plain helper": ("out[i] = plain(x[i])", "device=True"),
    "unknown name": ("out[i] = y[i]", "y is not defined"),
    "ravel": ("out.ravel()[i] = x[i]", "reshape"),
    "misspelt": ("out[i] = cuda.threadidx.x", "threadidx"),
    "two types": ("v = x if i else 0; out[i] = v", "one type"),
    "shuffle with no mask": ("out[i] = cuda.shfl_down_sync(x[i], 1)", "mask"),
    "grid of 4": ("out[i] = cuda.grid(4)", "arguments"),
}  # fmt: skip

# The body, the kinds of fault, and words of the first.
UNSOUND = {
    "unguarded": ("out[i] = x[i + 2]", {"out of bounds"}, "thread 62 reads x[64]"),
    "row past the end": ("out[i] = x.reshape(2, 32)[i][0]", {"out of bounds"}, "x[2, 0], outside its shape (2, 32)"),
    "local past the end": ("t = cuda.local.array(2, float32)\nt[i] = 1; out[i] = x[i]", {"out of bounds"}, "t[2]"),
    "negative": ("out[i] = x[i - 1]", {"negative index"}, "x[-1]"),
    "negative slice": ("out[i] = 0\nfor v in x[i - 1:i + 2]: out[i] += v", {"negative index"}, "thread 0 takes x[-1:2]"),
    "negative stop": ("out[i] = x[:i - 1].size", {"negative index"}, "x[:-1]"),
    "negative row of a slice": ("out[i] = x.reshape(64, 1)[i - 1, :][0]", {"negative index"}, "x[-1, :]"),
    "always backwards": ("out[i] = x[i // 32 - 3:2].size", {"negative index"}, "x[-3:2]"),
    "guard off by one": ("out[i] = 0\nif i <= 40: out[i] = x[:40][i]", {"out of bounds"}, "The guard or the index is off by one"),
    "one past with no guard": ("out[i] = x[i + 1]", {"out of bounds"}, "just past the end. Guard"),
    "return leaves a hole": ("t = cuda.shared.array(32, np.float32); k = cuda.threadIdx.x\nif i > 60: return\nt[k] = x[i]\ncuda.syncthreads()\nout[i] = t[31 - k]", {"divergent barrier", "unset read"}, "A GPU stops waiting"),
    "one block's work": ("out[cuda.threadIdx.x] = x[i]", {"write race", "never written"}, "Threads 0 and 32 both write out[0]"),
    "in place": ("out[i] = 0\nif i < 63: x[i] = x[i + 1]", {"read race"}, "Thread 0 reads x[1] and thread 1 writes it"),
    "race through a view": ("out[i] = x[i]\nout.view(np.uint8)[i] = 0", {"write race"}, "out[0]"),
    "no barrier": (TILE + "out[i] = t[31 - k]", {"read race"}, "cuda.syncthreads() between"),
    "a shuffle is no barrier": (TILE + "cuda.shfl_sync(ALL, 1, 0)\nout[i] = t[31 - k]", {"read race"}, "t[0]"),
    "syncwarp of halves": (TILE + "cuda.syncwarp(0xFFFF << (k & 16))\nout[i] = t[31 - k]", {"read race"}, "t[0]"),
    "barrier across blocks": ("out[i] = x[i]\ncuda.syncthreads()\nx[i] = out[63 - i]", {"read race"}, "a separate output"),
    "unset shared": ("t = cuda.shared.array(64, np.float32)\nt[i] += x[i]; out[i] = 0", {"unset read"}, "rubbish"),
    "unset local": ("out[i] = cuda.local.array(2, float32)[0] + x[i]", {"unset read"}, "rubbish"),
    "unset variable": ("if i: v = x[i]\nout[i] = v + 1", {"undefined value"}, "v, which was never set"),
    "barrier under if": ("if i % 2: cuda.syncthreads()", {"divergent barrier"}, "thread 0 ends without"),
    "barrier in each branch": ("if i % 2: cuda.syncthreads()\nelse: cuda.syncthreads()", {"divergent barrier"}, "waits at another"),
    "helper in each branch": ("if i % 2: wait()\nelse: wait()", {"divergent barrier"}, "of wait"),
    "barrier after return": ("if i > 60: return\ncuda.syncthreads()", {"divergent barrier"}, "thread 61 ends"),
    "barrier in uneven loops": ("for k in range(i, 70, 64): cuda.syncthreads()", {"divergent barrier"}, "thread 6 ends"),
    "barrier in other turns": ("for k in range(2):\n    if (i + k) % 2: wait()", {"divergent barrier"}, "another turn"),
    "misaligned": ("out[i] = x.view(np.uint8)[1:5].view(np.float32)[0]", {"misaligned"}, "multiple of 4"),
    "shuffle under if": ("if i % 2: out[i] = cuda.shfl_xor_sync(ALL, x[i], 2)\ncuda.syncthreads()", {"divergent warp"}, "never come"),
    "outside its mask": ("out[i] = cuda.shfl_sync(0xFFFF, x[i], 0)", {"divergent warp"}, "its own lane"),
    "shuffle from the gone": ("if i < 60: out[i] = cuda.shfl_down_sync(ALL, x[i], 1)", {"undefined value"}, "lane 28"),
    "too much shared": ("t = cuda.shared.array(8192, np.float32); u = cuda.shared.array(4097, np.float32)\nt[i] = u[i] = x[i]\ncuda.syncthreads()\nout[i] = t[0] + u[1]", {"too much shared memory"}, "49,156 bytes"),
    "endless": ("while i < 1: out[i] = x[i]", {"endless loop"}, "Thread 0 was stopped"),
    "assert": ("assert x[i] < 9", {"error"}, "Thread 9 raises"),
    "not for the tracer": ("out[i] = cuda.float32x2(x[i], x[i]).y", {"not traced"}, "cannot say"),
}  # fmt: skip


def kernel_of(body, decorator="@cuda.jit", parameters="x, out"):
    """As if typed in a cell of its own. The body starts at line 4."""
    lines = ["i = cuda.grid(1)", *body.splitlines()]
    cell = f"{decorator}\ndef kernel({parameters}):\n" + "".join(f"    {line}\n" for line in lines)
    scope = {"__name__": "__main__"}
    for source in (HELPERS, cell):
        name = f"<cell {hash(source)}>"
        linecache.cache[name] = len(source), None, source.splitlines(True), name
        exec(compile(source, name, "exec"), scope)
    return scope["kernel"]
