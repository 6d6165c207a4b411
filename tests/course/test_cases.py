"""Generated cases reach the awkward inputs, and mutants show what a lesson's cases let through."""

import base64
import json
import zlib
from dataclasses import replace

import numpy as np
import pytest

import toolkit as tk
from tensorglass.course import authoring, source
from tensorglass.course.cases import Pick, cases_of
from tensorglass.course.judging import judge
from tensorglass.course.mutants import mutants_of, survivors
from tensorglass.course.source import Exercise

LARGEST = Exercise(
    "largest", "write", "", "def largest(x):\n    return np.abs(x).max(axis=1)",
    generate="return (pick.values(pick.lengths(2, least=1)),)",
)  # fmt: skip


def picks():
    return [Pick(number, 40) for number in range(40)]


def test_each_length_reaches_its_edges_and_most_differ():
    shapes = [pick.lengths(3) for pick in picks()]
    for axis in range(3):
        assert {0, 1, 8} <= {shape[axis] for shape in shapes}
        assert any(shape[axis] == 0 and shape.count(0) == 1 for shape in shapes)
    assert sum(len(set(shape)) == 3 for shape in shapes) >= 30
    assert {pick.length(3, 5) for pick in picks()} == {3, 4, 5}


def test_values_are_fractional_negative_large_and_zero():
    arrays = [pick.values((2, 4)) for pick in picks()]
    every = np.concatenate(arrays, axis=None)
    assert (every % 1).any() and every.min() < -(2**31) and every.max() > 2**31 and 0 in every
    assert any((x < 0).all() for x in arrays) and any((abs(x) < 1).all() for x in arrays)
    assert all(len(np.unique(x)) == 8 for x in arrays)


@pytest.mark.parametrize(
    "name", ["uint8", "int64", "uint64", "float16", "bfloat16", "int4", "bool"]
)
def test_values_and_outputs_fit_their_type(name):
    dtype = tk.formats.FORMATS[name].dtype
    for pick in picks():
        values, bounded, output = pick.values(20, dtype), pick.values(9, dtype, 0, 1), pick.output(3, dtype)  # fmt: skip
        assert values.dtype == dtype and np.isfinite(values.astype(float)).all()
        assert 0 <= bounded.astype(float).min() <= bounded.astype(float).max() <= 1
        assert output.astype(float).all()


def test_launches_are_odd_short_and_long():
    launches = [pick.launch(20) for pick in picks()]
    assert {np.sign(grid * block - 20) for grid, block in launches} == {-1, 0, 1}
    assert any(block % 2 and block > 1 for _, block in launches)
    assert all(np.prod(pick.launch(20, enough=True)) >= 20 for pick in picks())


def test_cases_are_fresh_the_same_each_time_and_smallest_first():
    first, second = ([x for (x,) in cases_of(LARGEST)] for _ in range(2))
    assert len(first) == 40 and [x.size for x in first] == sorted(x.size for x in first)
    assert all(a is not b and np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def test_a_rejected_case_is_drawn_again_and_a_repeat_is_dropped():
    task = replace(LARGEST, cases="[(1,)]", generate="n = pick.whole(0, 5)\nreturn (n,) if n % 2 else None")  # fmt: skip
    assert list(cases_of(task)) == [(1,), (3,), (5,)]


def test_a_verdict_gives_a_small_failing_input_and_what_was_printed_there(capsys):
    def answer(x):
        print("rows:", len(x))
        return x.max(axis=1)

    verdict = judge(LARGEST, answer)
    (x,) = verdict.case
    assert x.size <= 6 and (x.max(axis=1) != abs(x).max(axis=1)).any()
    assert str(x[0, 0]) in verdict.message and verdict.message.endswith(f"    rows: {len(x)}")
    assert capsys.readouterr().out == ""


def test_mutants_cover_each_kind_of_slip():
    solution = """
def f(x, out):
    if len(x) > 2 and x[0]:
        cuda.syncthreads()
        out[0] = np.abs(x.copy()).sum(axis=1)[1:] * 2
"""
    names = {mutant.name for mutant in mutants_of(Exercise("f", "write", "", solution))}
    assert names >= {
        "len(x) > 2 -> len(x) >= 2",
        "len(x) > 2 -> len(x) > 3",
        "len(x) > 2 and x[0] -> x[0]",
        "if len(x) > 2 and x[0]: -> if True:",
        "cuda.syncthreads() -> pass",
        "x.copy() -> x",
        "np.abs(x.copy()) -> x.copy()",
        "axis=1 -> axis=0",
        "out[0] = np.abs(x.copy()).sum(axis=1)[1:] * 2 -> out[0] += np.abs(x.copy()).sum(axis=1)[1:] * 2",
    }


def test_an_instructor_is_warned_of_what_friendly_cases_let_through(tmp_path):
    (path := tmp_path / "mine.md").write_text("```py\nx = 1\n```\n")
    friendly = replace(LARGEST, generate="", cases="[(np.array([[1, 2], [2, 3]]),)]")
    assert [m.name for m in survivors(friendly)] == ["np.abs(x) -> x", "axis=1 -> axis=0"]
    assert survivors(LARGEST) == []
    excused = replace(friendly, harmless=[["np.abs(x) -> x", "No value is negative."]])
    fence, mutants = authoring.warnings_about([excused], path)
    assert "line 1: a `py` fence" in fence
    assert "1 changed solution:\n    axis=1 -> axis=0\n" in mutants


def test_the_checks_in_a_notebook_that_was_handed_out_still_load(monkeypatch):
    fields = {
        "name": "twice", "kind": "write", "ask": "", "solution": "def twice(x): return 2 * x",
        "hints": [], "mistakes": [], "truth": "", "cases": "[(3,), (1,)]", "require": [], "line": 9,
    }  # fmt: skip
    monkeypatch.setitem(source.ADOPTED, "twice", None)
    source.adopt(base64.b64encode(zlib.compress(json.dumps([fields]).encode())).decode())
    assert tk.check("twice", lambda x: x + x).message == "✓ Right. It passed all 2 cases."
    assert tk.check("twice", lambda x: x).case == (3,)
