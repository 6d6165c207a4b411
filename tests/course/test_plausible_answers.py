"""Answers as learners write them: wrong ones that friendly cases pass, and unusual right ones."""

import pytest

from tensorglass.course.judging import judge
from tensorglass.course.source import evaluate, exercises

STRIDE = "for i in range(cuda.grid(1), {}, cuda.gridsize(1)):"
TRANSPOSE = exercises()["tiled_transpose"].solved.replace("tiled_transpose", "f")
QUANTIZE = exercises()["quantize_blocks"].solved.replace("quantize_blocks", "f")
VIEWS_BYTES = (
    "def f(w):\n b = w.view('u1')\n return np.stack([b & 15, b >> 4], -1).reshape(len(w), -1)"
)

PLAIN = [
    ("in_order", "f = lambda d: sorted(d.values())", "wrong value", "sorts the values"),
    ("in_order", "f = lambda d: [d[k] for k in sorted(d, key=lambda k: k[7:].zfill(2))]", "wrong value", ""),
    ("in_order", "f = lambda d: [d[k] for k in sorted(d, key=lambda k: (len(k), k))]", "right", ""),
    ("collect", "def f(p):\n kept = []\n for o in p: kept.extend(o[0].as_array())\n return np.array(kept)", "wrong value", "kept views"),
    ("collect", "f = lambda p: np.vstack([o[0].as_array().copy() for o in p])", "right", ""),
    ("collect", "f = lambda p: np.vstack([np.array(o[-1]) for o in p])", "wrong value", ""),
    ("keep_last", "def f(c, n, w):\n j = np.concatenate([c, n], 1)\n return j[:, 1:] if j.shape[1] > w else j", "wrong value", ""),
    ("keep_last", "def f(c, n, w):\n j = np.concatenate([c, n], 1)\n return j[:, j.shape[1] - w:]", "wrong value", ""),
    ("to_bgr", "f = lambda x: tk.cat(tk.split(x, 3)[::-1])", "error", "split is on the wrong axis"),
    ("to_bgr", "f = lambda x: tk.cat(tk.split(x, 3)[::-1], axis=1)", "error", "split is on the wrong axis"),
    ("to_bgr", "f = lambda x: tk.cat(tk.split(x, 3, axis=1), 1)", "wrong value", "same order"),
    ("keep_scores", "f = lambda b, s: tk.dequantize(tk.cat([tk.quantize(b, 'int8'), tk.quantize(s, 'int8')], 1))", "error", "Dequantise first"),
    ("to_pixels", "f = lambda b: (b.clip(0, 1) * 255 + 0.5).astype('u1')", "right", ""),
    ("to_int8", "f = lambda w: np.round(w * 127 / max(w.max(), -w.min())).astype('i1')", "right", ""),
    ("to_int8", "f = lambda w: np.rint(w / (abs(w).max() / 127 + 1e-3)).astype('i1')", "wrong value", ""),
    ("safe_half", "f = lambda s: np.nan_to_num(s.astype('f2'))", "right", ""),
    ("safe_half", "f = lambda s: np.where(abs(s) > 65504, -65504, s).astype('f2')", "wrong value", ""),
    ("unpack_uint4", "f = lambda r, n: np.uint8([r[k // 2] >> 4 * (k % 2) & 15 for k in range(n)])", "right", ""),
    ("unpack_uint4", "f = lambda r, n: np.c_[r & 15, r >> 4].ravel()[:2 * len(r) - n % 2]", "wrong value", ""),
    ("read_ids", "from decimal import Decimal\nf = lambda ts: np.int64([int(Decimal(t)) for t in ts])", "right", ""),
    ("read_ids", "def f(ts):\n try: return np.int64([*map(int, ts)])\n except ValueError: return np.float64(ts).astype('i8')", "wrong value", ""),
    ("find_order", "f = lambda r, c: [j for a in r for j, b in enumerate(c) if a.size == b.size and np.allclose(a, b)]", "wrong value", ""),
    ("same_outputs", "f = lambda r, c: all(k in c and np.allclose(r[k], c[k]) for k in r)", "wrong value", ""),
    ("same_outputs", "f = lambda r, c: r.keys() == c.keys() and all(abs(r[k] - c[k]).max() < 1e-6 for k in r)", "right", ""),
    ("flagged", "f = lambda m, x: [n.name for n in tk.inspect(m, x).nodes if n.flags][:1]", "wrong value", ""),
    ("pairs_to_halves", "f = lambda x: x.reshape(*x.shape[:-1], -1, 2).swapaxes(-1, -2).reshape(x.shape)", "right", ""),
    ("join_skip", "def f(s, g):\n m = (s.shape[1] - g.shape[1]) // 2\n return np.vstack([s[:, m:m + g.shape[1], m:m + g.shape[2]], g])", "wrong value", ""),
    ("to_int8", "f = lambda w: np.rint(w / (abs(w).max() / 127 + 1e-8)).astype('i1')", "wrong value", ""),
    ("row_scales", "f = lambda w: np.maximum(abs(w).max(1) / 127, 1e-5)", "wrong value", ""),
    ("read_ids", "from decimal import Decimal\nf = lambda ts: np.int64([int(Decimal(t) if 'e' in t else t) for t in ts])", "error", ""),
    ("read_ids", "f = lambda ts: np.int64([int(t if t.lstrip('-').isdigit() else float(t)) for t in ts])", "wrong value", ""),
    ("per_head_qkv", "f = lambda x, h: np.moveaxis(x.reshape(len(x), h, 3, -1), 2, 0)", "right", ""),
    ("per_head_qkv", "f = lambda x, h: x.reshape(len(x), h, 3, -1)", "wrong value", ""),
    ("join_shards", "def f(ss):\n h = len(ss[0]) // 2\n return np.vstack([s[:h] for s in ss] + [s[h:] for s in ss])", "wrong value", ""),
    ("unpack_int4", VIEWS_BYTES, "error", ""),
    ("read_groups", "def f(c, s, z):\n n = c.shape[1] // s.shape[1]\n return (c - z.repeat(n, 1)).astype('i1') * s.repeat(n, 1)", "wrong value", ""),
    ("same_outputs", "f = lambda r, c: r.keys() == c.keys() and all(abs(r[k] - c[k]).mean() < 0.1 for k in r)", "wrong value", ""),
    ("flagged", "f = lambda m, x: [n.name for n in tk.inspect(m, x).nodes for _ in n.flags]", "wrong value", ""),
    ("flagged", "f = lambda m, x: [n.name for n in tk.inspect(m, x).nodes if n.flags and n.op_type == 'Cast']", "wrong value", ""),
]  # fmt: skip
KERNELS = [
    ("quantize_blocks", QUANTIZE.replace("np.rint(", "np.floor(0.5 + "), "wrong value", ""),
    ("quantize_blocks", QUANTIZE.replace("x[i] / scales[k]", "x[i] / largest * 7"), "right", ""),
    ("join", f"@cuda.jit\ndef f(a, b, out):\n k = cuda.grid(1)\n if k < len(a): out[k] = a[k]\n {STRIDE.format('len(b)')} out[len(a) + i] = b[i]", "never written", ""),
    ("split_at", "@cuda.jit\ndef f(x, l, r):\n for i in range(cuda.grid(1), len(x), 8):\n  if i < len(l): l[i] = x[i]\n  else: r[i - len(l)] = x[i]", "never written", ""),
    ("widen", "@cuda.jit\ndef f(p, out):\n i = cuda.grid(1)\n if i < len(p): out[i] += p[i] / 16", "wrong value", ""),
    ("widen", "@cuda.jit\ndef f(p, out):\n i = cuda.blockIdx.x * 4 + cuda.threadIdx.x\n if i < len(p): out[i] = p[i] / 16", "never written", ""),
    ("pack_pairs", f"@cuda.jit\ndef f(v, out):\n {STRIDE.format('len(out)')} out[i] += v[2 * i] + 16 * v[2 * i + 1]", "wrong value", ""),
    ("pack_pairs", f"@cuda.jit\ndef f(v, out):\n {STRIDE.format('len(v)')}\n  if i % 2 == 0: out[i // 2] = v[i]\n cuda.syncthreads()\n {STRIDE.format('len(v)')}\n  if i % 2: out[i // 2] |= v[i] << 4", "write race", ""),
    ("pack_pairs", f"@cuda.jit\ndef f(v, out):\n {STRIDE.format('len(v)')}\n  if i % 2: out[i // 2] = v[i] * 16 + v[i - 1]", "right", ""),
    ("tiled_transpose", TRANSPOSE.replace("float32", "uint8"), "wrong value", ""),
    ("tiled_transpose", TRANSPOSE.replace("float32", "int32"), "wrong value", ""),
    ("tiled_transpose", TRANSPOSE.replace("float32", "float64"), "right", ""),
    ("left_columns", "@cuda.jit\ndef f(x, out):\n c, r = cuda.grid(2)\n if r < len(out):\n  v = x[r, c]\n  if c < out.shape[1]: out[r, c] = v", "out of bounds", ""),
    ("left_columns", "@cuda.jit\ndef f(x, out):\n a, b = cuda.grid(2)\n r, c = divmod(b * cuda.gridsize(2)[0] + a, out.shape[1])\n if r < len(out): out[r, c] = x[r, c]", "right", ""),
    ("round_to_bfloat16", "@njit\ndef f(b, out):\n for k in range(len(b)): out[k] = ((b[k] >> 8) + 0x7F + (b[k] >> 16 & 1)) >> 8", "wrong value", ""),
    ("round_to_bfloat16", "@njit\ndef f(b, out):\n out[:] = (b + 0x7FFF + (b >> 16 & 1)) >> 16", "right", ""),
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "code", "kind", "words"),
    [*PLAIN, *(pytest.param(*row, marks=pytest.mark.slow) for row in KERNELS)],
    ids=[f"{name}: {kind}" for name, _, kind, _ in PLAIN + KERNELS],
)
def test_it_is_judged_truly(name, code, kind, words):
    verdict = judge(exercises()[name], evaluate(code, "f"))
    assert verdict.kind == kind and words in verdict.mistake, verdict.message


def test_a_kernel_that_skips_a_short_run_is_not_told_that_it_rebinds_its_output():
    code = QUANTIZE.replace("range(len(scales))", "range(len(x) // block)")
    verdict = judge(exercises()["quantize_blocks"], evaluate(code, "f"))
    assert verdict.kind == "wrong value" and "makes a new array" not in verdict.message


def test_the_failing_case_keeps_its_layout_in_memory():
    verdict = judge(exercises()["unpack_int4"], evaluate(VIEWS_BYTES, "f"))
    assert not verdict.case[0].flags.c_contiguous


def test_a_whole_float16_is_spelled_in_full():
    verdict = judge(
        exercises()["safe_half"], evaluate("lambda s: s.clip(None, 65504).astype('f2')")
    )
    assert "expected -65504.0 but got -inf" in verdict.message
