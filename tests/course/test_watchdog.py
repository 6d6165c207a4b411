"""An endless answer is stopped on every Python, and an answer is judged by what it calls."""

import sys

import pytest

import toolkit as tk
from tensorglass.course import watchdog
from tensorglass.course.judging import judge
from tensorglass.course.source import Exercise, evaluate

ENDLESS = [
    "while True: pass",
    "while True:\n  pass",
    "while 1: continue",
    "for _ in iter(int, 1): pass",
    "[0 for _ in iter(int, 1) if False]",
    "any(False for _ in iter(int, 1))",
    "any(map(lambda _: False, iter(int, 1)))",
    "while True:\n  try: 1 / 0\n  except: pass",
    "while True:\n  try:\n   while True: pass\n  except: pass",
    "while True:\n  try:\n   while True: pass\n  except BaseException as error: continue",
    "try:\n  while True: pass\n finally:\n  f.ended = True",
]


@pytest.mark.parametrize("body", ENDLESS)
def test_an_endless_loop_is_stopped(body, monkeypatch):
    monkeypatch.setattr(watchdog, "MOST_STEPS", 2000)
    tracer = sys.gettrace()
    assert (
        tk.check("offset", evaluate(f"def f(index, shape):\n {body}", "f")).kind == "endless loop"
    )
    assert sys.gettrace() is tracer


SIZES = "[(n + k - 1 - j) // k for j in range(k)]"
LIBRARY = "[len(piece) for piece in np.array_split(range(n), k)]"
INT8 = "np.rint(w / (abs(w).max() / 127)).astype('i1')"


@pytest.mark.parametrize(
    ("name", "code", "kind"),
    [
        ("balanced_sizes", f"def split(n, k): return {SIZES}\ndef f(n, k): return split(n, k)", "right"),
        ("balanced_sizes", f"split = lambda n, k: {SIZES}\ndef f(n, k): return split(n, k)", "right"),
        ("balanced_sizes", f"def split(n, k): return {SIZES}\nf = split", "right"),
        ("balanced_sizes", f"class A:\n def chunk(_, n, k): return {SIZES}\nf = lambda n, k: A().chunk(n, k)", "right"),
        ("balanced_sizes", f"chunk = 1\ndef f(n, k): return chunk * {SIZES}", "right"),
        ("balanced_sizes", f"def array_split(n, k): return {LIBRARY}\nf = array_split", "method"),
        ("to_int8", f"def quantize(w): return {INT8}\ndef f(w): return quantize(w)", "right"),
        ("to_int8", "def quantize(w): return tk.quantize(w, 'int8').values\nf = lambda w: quantize(w)", "method"),
        ("to_bgr", "def split(x): return x[:, ::-1]\ndef cat(x): return x\nf = lambda x: cat(split(x))", "method"),
    ],
)  # fmt: skip
def test_an_answer_is_judged_by_the_function_called_and_not_by_its_name(name, code, kind):
    assert tk.check(name, evaluate(code, "f")).kind == kind


def test_a_lesson_can_ask_for_a_helper_that_it_gave():
    given = "def twice(x): return 2 * x\n"
    require = [["'twice' in used", "Use twice."]]
    task = Exercise("f", "write", "", f"{given}def f(x): return twice(x)", cases="[(3,)]", require=require)  # fmt: skip
    assert judge(task, evaluate(task.solved, "f"))
    assert judge(task, evaluate(f"{given}def f(x): return 2 * x", "f")).kind == "method"
