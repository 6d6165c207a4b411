from collections import Counter

import numpy as np
import pytest

import toolkit as tk
from toolkit.course.outcomes import evaluate
from toolkit.course.source import exercises

EXERCISES = exercises().values()
each = pytest.mark.parametrize("task", EXERCISES, ids=lambda task: task.name)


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


@each
def test_the_starter_fails_without_giving_the_answer_away(task):
    verdict = check(task, task.starter)
    assert (
        not verdict
        and ("still there" if task.kind == "mend" else "Not answered") in verdict.message
    )
    assert task.wrong_answers[0][1] not in verdict.message
    with pytest.raises(AssertionError, match=task.name):
        check(task, task.starter, strict=True)


@each
def test_each_mistake_is_named(task):
    assert len(task.wrong_answers) >= 2
    for code, message in task.wrong_answers:
        # An extra statement, so that it is an attempt and not the untouched starter.
        verdict = check(task, code.replace("):\n", "):\n    _ = 0\n", 1))
        assert not verdict and message in verdict.message
        assert task.kind == "predict" or verdict.picture.png


@pytest.mark.parametrize(
    ("name", "answer", "words"),
    [
        ("to_bgr", lambda x: x[:, ::-1], "Right"),
        ("to_bgr", lambda x: x[..., ::-1], "wrong axis"),
        ("to_bgr", lambda x: x[:, ::-1].astype("f4"), "Expected dtype int64"),
        ("to_bgr", lambda x: print(x), "return missing"),
        ("to_bgr", lambda x: x[9], "raised IndexError"),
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
            lambda n, k: np.array([len(p) for p in np.array_split(range(n), k)]),
            "Right",
        ),
        ("seven_in_three", (3, 3, 1), "Right"),
        ("seven_in_three", "3 3 1", "not text"),
        ("seven_in_three", [[3], {1: 2}], "Not that"),
    ],
)
def test_answers_written_in_other_ways(name, answer, words):
    assert words in tk.check(name, answer).message


def test_hints_come_in_steps_and_then_the_solution():
    first, second, last = (repr(tk.check("offset", ..., hint=k)) for k in (1, 2, 3))
    assert "Hint 1" in first and "Hint 2" not in first and "Hint 2" in second
    assert "def offset" not in second and "def offset" in last


def test_an_unknown_exercise():
    with pytest.raises(tk.ToolkitError, match="Did you mean 'strides'"):
        tk.check("stride", 1)
