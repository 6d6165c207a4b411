import re
import sys
import time
from collections import Counter
from itertools import count

import numpy as np
import pytest
from numpy import array_split as cut

import toolkit as tk
from tensorglass.course import watchdog
from tensorglass.course.judging import judge
from tensorglass.course.source import evaluate, exercises

EXERCISES = exercises().values()
each = pytest.mark.parametrize("task", EXERCISES, ids=lambda task: task.name)
each_but_kernels_slowly = pytest.mark.parametrize(
    "task",
    [
        pytest.param(t, id=t.name, marks=[pytest.mark.slow] if t.is_kernel else [])
        for t in EXERCISES
    ],
)


def check(task, code, **options):
    return tk.check(task.name, evaluate(code, task.name), **options)


def test_there_are_enough_of_each_kind():
    kinds = Counter(task.kind for task in EXERCISES)
    assert kinds.total() >= 40 and set(kinds) == {"predict", "write", "mend"}
    assert sum("jit\n" in task.solution for task in EXERCISES) >= 10


@each
def test_the_solution_passes(task):
    assert check(task, task.solved, strict=True).passed
    if task.kind == "predict":
        assert tk.check(task.name, evaluate(task.truth))


@each_but_kernels_slowly
def test_the_starter_fails_without_giving_the_answer_away(task):
    verdict = check(task, task.starter)
    assert (
        not verdict
        and ("still there" if task.kind == "mend" else "Not answered") in verdict.message
    )
    assert task.wrong_answers[0][1] not in verdict.message
    with pytest.raises(AssertionError, match=task.name):
        check(task, task.starter, strict=True)


@each_but_kernels_slowly
def test_each_mistake_is_named(task):
    assert len(task.wrong_answers) >= 2
    for code, message in task.wrong_answers:
        # An extra statement, so that it is an attempt and not the untouched starter.
        verdict = check(task, code.replace("):\n", "):\n    _ = 0\n", 1))
        assert not verdict and verdict.mistake == message and message in verdict.message
    assert verdict.picture is None or verdict.picture.png


@pytest.mark.parametrize(
    ("name", "answer", "words"),
    [
        ("to_bgr", lambda x: np.concatenate(np.split(x, 3, 1)[::-1], 1), "Right"),
        ("to_bgr", lambda x: x[:, ::-1], "nothing was split"),
        ("to_bgr", lambda x: x[:, [1, 2, 0]], "In your result, "),
        ("to_bgr", lambda x: x[..., ::-1], "wrong axis"),
        ("to_bgr", lambda x: x[:, ::-1].astype("f4"), "Expected dtype uint8"),
        ("to_bgr", lambda x: print(x), "return missing"),
        ("to_bgr", lambda x: x[99], "raised IndexError"),
        ("to_bgr", lambda x: "no", "got a str"),
        ("to_bgr", np.ones(3), "Pass the function itself"),
        ("split_columns", lambda x, sizes: tk.split(x, sizes=sizes, axis=1), "Right"),
        (
            "split_columns",
            lambda x, sizes: np.hsplit(x, sizes),
            "sizes where NumPy wants positions",
        ),
        ("split_columns", lambda x, sizes: tk.split(x, sizes=sizes, axis=1)[::-1], "wrong order"),
        (
            "read_ids",
            lambda texts: tk.cast([int(text) for text in texts], "int64"),
            "scientific notation",
        ),
        ("to_pixels", lambda b: (b.clip(0, 1) * 255).astype("u1"), "truncated instead of rounded"),
        ("collect", lambda p: tk.cat([np.asarray(o[0]) for o in p]), "kept views"),
        (
            "balanced_sizes",
            lambda n, k: [len(p) for p in np.array_split(range(n), k)],
            "arithmetic",
        ),
        ("balanced_sizes", lambda n, k: [len(p) for p in cut(range(n), k)], "arithmetic"),
        ("balanced_sizes", lambda n, k: (n + np.arange(k)[::-1]) // k, "Right"),
        ("balanced_sizes", lambda n, k: (n // k + (j < n % k) for j in range(k)), "Right"),
        ("balanced_sizes", lambda n, k: [], "Expected [0] but got []."),
        (
            "same_outputs",
            lambda a, b: False,
            "Expected True but got False.",
        ),
        ("offset", lambda index, shape: sys.exit(), "raised SystemExit"),
        ("seven_in_three", (3, 3, 1), "Right"),
        ("seven_in_three", "3 3 1", "not text"),
        ("seven_in_three", [[3], {1: 2}], "Not that"),
    ],
)
def test_answers_written_in_other_ways(name, answer, words):
    assert words in tk.check(name, answer).message


ANSWERS = [
    ("without_red", "def f(image):\n view = image[:]\n view[..., 0] = 0\n return view.copy()", "changed input", None),
    ("all_ids", "def f(groups):\n return np.int64([k for g in [groups.pop(0) for _ in groups[:]] for k in g])", "changed input", None),
    ("in_order", "def f(d):\n return [d.pop(f'output_{k}') for k in range(len(d))]", "changed input", None),
    ("offset", "def f(index, shape):\n total = 0\n return shape[9]", "error", 3),
    ("offset", "def f(index, shape):\n while True: pass", "endless loop", 2),
    ("offset", "def f(index, shape):\n while index:\n  try: index[9]\n  except: pass", "endless loop", 4),
    ("offset", "def g():\n while np: yield 0\ndef f(index, shape):\n return sum(g())", "endless loop", 2),
    ("take_run", "@njit\ndef g(k):\n while k: pass\n@njit\ndef f(whole, piece, rows, start):\n g(rows)", "endless loop", 3),
    ("take_run", "@njit\ndef f(whole, piece, rows, start):\n piece[99] = 0", "error", 3),
    ("take_run", "@njit\ndef f(whole, piece, rows, start):\n piece[:] = tk.cast(rows, 'int64')", "does not compile", 3),
    ("take_run", "def f(w, p, rows, start):\n p[:] = w.reshape(rows, -1)[:, start:][:, :len(p) // rows].ravel()", "method", None),
    ("pack_nibbles", "@njit\ndef f(v, out):\n for k in range(len(out)): out[k] = v[2 * k] & 0xF | (v[2 * k + 1] & 0xFF) << 4", "right", None),
    ("pack_nibbles", "@njit\ndef f(v, out):\n for k in range(len(v)): v[k] &= 15; out[k // 2] += v[k] << 4 * (k % 2)", "changed input", None),
    ("widen", "def f(pixels, out):\n if (i := cuda.grid(1)) < len(out): out[i] = pixels[i] / 16", "not a kernel", 1),
    ("widen", "@cuda.jit\ndef f(pixels, out):\n out[:] = pixels / 16", "does not compile", 3),
    ("widen", "@cuda.jit\ndef f(pixels, out):\n if cuda.grid(1) == 0:\n  for i in range(len(out)): out[i] = pixels[i] / 16", "method", None),
    ("widen", "@cuda.jit\ndef f(pixels):\n pixels[0] = 1", "error", None),
    ("join", "@cuda.jit\ndef f(a, b, out):\n i, n = cuda.grid(1), cuda.gridsize(1)\n for k in range(i, len(a), n): out[k] = a[k]\n for k in range(i, len(b), n): out[len(a) + k] = b[k]", "right", None),
    ("block_amax", "@cuda.jit\ndef f(x, out):\n i, m = cuda.grid(1), 0.0\n for v in x[i // 32 * 32:][:32]: m = max(m, abs(v))\n if i % 32 == 0: out[i // 32] = m", "method", None),
    ("block_amax", "@cuda.jit\ndef f(x, out):\n i = cuda.grid(1); m = abs(x[i])\n for k in range(5): m = max(m, cuda.shfl_xor_sync(-1, m, 1 << k))\n if i % 32 == 31: out[i >> 5] = m", "right", None),
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "code", "kind", "line"),
    [pytest.param(*row, marks=[pytest.mark.slow] if "cuda" in row[1] else []) for row in ANSWERS],
    ids=[f"{row[0]}: {row[2]}" for row in ANSWERS],
)
def test_a_verdict_has_its_kind_and_line(name, code, kind, line):
    tracer = sys.gettrace()
    verdict = judge(exercises()[name], evaluate(code, "f"))
    assert (verdict.passed, verdict.kind, verdict.line) == (kind == "right", kind, line)
    assert line is None or f"line {line}" in verdict.message
    assert (
        not re.search(r"Watched|Typing|\b_[A-Za-z]|/\w+/", verdict.message)
        and sys.gettrace() is tracer
    )


def test_a_slow_endless_loop_is_stopped_by_the_clock(monkeypatch):
    monkeypatch.setattr(watchdog, "MOST_SECONDS", 0.05)
    assert tk.check("offset", lambda *_: [time.sleep(0.01) for _ in count()]).kind == "endless loop"


def test_torch_tensors_are_answers_too():
    torch = pytest.importorskip("torch")
    assert tk.check("seven_in_three", torch.tensor([3, 3, 1])) and tk.check(
        "runs_copied", torch.tensor(80)
    )
    assert tk.check("joined_shape", torch.zeros(2, 8, 4).shape)
    assert tk.check("split_columns", lambda x, sizes: torch.from_numpy(x).split(sizes, 1))
    assert tk.check("to_bgr", lambda x: torch.cat(torch.from_numpy(x).chunk(3, 1)[::-1], 1))
    assert tk.check("to_nchw", lambda x: torch.from_numpy(x).permute(0, 3, 2, 1)).mistake


def test_a_verdict_is_text_and_then_a_picture(monkeypatch, capsys):
    verdict, shown = tk.check("to_nchw", lambda x: x.transpose(0, 3, 1, 2) * 2), []
    monkeypatch.setattr(
        "IPython.display.display", lambda x: shown.append((capsys.readouterr().out, x))
    )
    verdict._ipython_display_()
    assert shown == [(f"{verdict!r}\n", verdict.picture)] and verdict.explanation.kind == "scaled"


def test_hints_come_in_steps_and_then_the_solution():
    first, second, last = (repr(tk.check("offset", ..., hint=k)) for k in (1, 2, 3))
    assert "Hint 1" in first and "Hint 2" not in first and "Hint 2" in second
    assert "def offset" not in second and "def offset" in last


def test_an_unknown_exercise():
    with pytest.raises(tk.ToolkitError, match="Did you mean 'strides'"):
        tk.check("stride", 1)


def test_a_kernel_that_rebinds_its_output_is_told_so():
    code = "@njit\ndef round_to_bfloat16(bits, out):\n    out = bits >> 16"
    verdict = tk.check("round_to_bfloat16", evaluate(code, "round_to_bfloat16"))
    assert "Nothing was written" in verdict.message
    label = f"out {verdict.case[1].shape} uint16"
    assert label in [getattr(mark, "text", "") for mark in verdict.picture.canvas.marks]
