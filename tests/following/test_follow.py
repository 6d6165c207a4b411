import functools
import random
import threading
from collections import deque

import numba
import numpy as np
import pytest

import toolkit as tk
from tensorglass.following import limits, recording
from tensorglass.following import runs as following

ZEROS = np.zeros((3, 4), "float32")
MIXED = np.float32([[1, -2, 3, 4], [-5, 6, 0, 8], [9, -1, 2, -7]])
INDICES = np.arange(12).reshape(3, 4)


def sources(flow, name="result", root="x"):
    """The flat position in `root` of each element's source, or -1."""
    shapes = {step.name: step.shape for step in (*flow.inputs, *flow.steps)}
    first = next(step.shape for step in (*flow.inputs, *flow.steps) if step.name == root)
    found = [flow.source(name, index) for index in np.ndindex(shapes[name])]
    assert {source[0] for source in found if source} <= {root}
    flat = [np.ravel_multi_index(source[1], first) if source else -1 for source in found]
    return np.reshape(flat, shapes[name]).tolist()


def kinds(flow):
    return [(step.name, step.kind) for step in flow.steps]


def into_a_buffer(x):
    out = np.empty_like(x)
    for row, values in enumerate(x):
        out[2 - row] = values
    return out


def through_an_alias(x):
    top = x[:2]
    top[...] = top[::-1, ::-1].copy()
    return x


def through_opaque_objects(x):
    rows, queue = iter(np.split(x.copy(), 3)), deque()
    pick = lambda: next(rows) if queue is not None else None  # noqa: E731
    number = x[2, 3]
    queue.append(pick())
    out = np.concatenate([queue.pop()] * 2 + [pick()])
    out[0, 0] = number
    return out


def on_a_thread(x):
    out = np.zeros_like(x)

    def work():
        out[:] = x[::-1]

    (thread := threading.Thread(target=work)).start()
    thread.join()
    return out


def out_of_a_helper(x):
    def turned(y):
        x = np.rot90(y).copy()
        return x

    return turned(x[1:].copy())


@functools.wraps(out_of_a_helper)
def decorated(*arguments):
    return out_of_a_helper(*arguments)[::-1]


MOVES = [
    lambda x: x.T.reshape(2, 6),
    lambda x: np.concatenate(np.split(x, [1], 1)[::-1], 1),
    lambda x: np.stack([x[0], x[2]], 1),
    lambda x: np.repeat(x, 2, 0),
    lambda x: x[[2, 0, 0], 1:],
    lambda x: np.pad(x, 1, "reflect"),
    lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, 1),
    lambda x: np.einsum("ij->ji", x).copy(),
    lambda x: x[1, 2],
    lambda x: np.concatenate([x] * x.ndim + [x[:1]]),
    into_a_buffer,
    through_an_alias,
    out_of_a_helper,
    decorated,
]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8", "bool", "complex64"])  # fmt: skip
def test_moves_are_followed_whatever_the_values(dtype):
    for function in MOVES if dtype == "float32" else MOVES[1::6]:
        x = np.zeros((3, 4), dtype)
        flow = tk.follow(function, x)
        assert sources(flow) == function(INDICES.copy()).tolist(), flow.steps[-1].line
        assert not any(step.doubt for step in flow.steps) and not x.any()


def test_steps_have_their_lines_and_kinds_and_pick_up_after_arithmetic():
    def attention(x, w):
        qkv = x @ w
        q, k, _ = np.split(qkv, 3, axis=-1)
        q = np.concatenate(
            [k, q],
        )
        half = q.astype("float16")
        buffer = np.zeros((8, 2), "float16")
        buffer[:6] = half
        buffer[0] += 1
        return buffer, x.T

    flow = tk.follow(attention, ZEROS, np.zeros((4, 6), "float32"))
    assert kinds(flow) == [
        ("qkv", "computed"), ("q", "view"), ("k", "view"), ("_", "view"), ("q", "copy"), ("half", "cast"), ("buffer", "computed"),
        ("buffer", "copy"), ("buffer", "computed"), ("result[0]", "view"), ("result[1]", "view"),
    ]  # fmt: skip
    joined = flow.steps[4]
    assert (joined.line, joined.shape, joined.dtype) == ("q = np.concatenate( [k, q], )", (6, 2), "float32")  # fmt: skip
    assert joined.lineno == attention.__code__.co_firstlineno + 3
    assert flow.source("q", (0, 1)) == flow.source("half", (0, -1)) == ("qkv", (0, 3))
    assert flow.source("result[0]", (5, 1)) == ("qkv", (2, 1))
    assert flow.source("result[0]", (0, 0)) == ("buffer", (0, 0))
    assert flow.source("result[0]", (7, 0)) is flow.source("qkv", (0, 0)) is flow.source("x", (0, 0)) is None  # fmt: skip
    assert flow.result[0][0].tolist() == [1, 1]


@pytest.mark.parametrize("to", ["float64", "float16", "int32", "int8", "uint8", "bool"])
def test_casts_are_followed(to):
    flow = tk.follow(lambda x: x.T.astype(to), ZEROS)
    assert (sources(flow), kinds(flow)) == (INDICES.T.tolist(), [("result", "cast")])


def test_a_cast_there_and_back_is_a_cast():
    flow = tk.follow(lambda x: x.astype("float16").astype("float32"), ZEROS)
    assert (sources(flow), kinds(flow)) == (INDICES.tolist(), [("result", "cast")])


@pytest.mark.parametrize("x", [ZEROS, MIXED, abs(MIXED).astype("float16") + 1, MIXED.astype(int)])
def test_what_values_decide_is_said_and_never_drawn(x):
    picks = [
        lambda x: np.sort(x),
        lambda x: x.max(0),
        lambda x: np.maximum(x, 0),
        lambda x: np.clip(x, -9999, 9999),
        lambda x: np.where(x > 0, x, x[::-1]),
        lambda x: np.random.default_rng().permutation(x.ravel()),
    ]
    for function in picks:
        flow = tk.follow(function, x)
        assert np.max(sources(flow)) == -1 and flow.steps[-1].doubt == "values", flow.steps[-1].line
        assert "Not followed in full: result" in flow.caption
    assert tk.follow(lambda x: x[x > 2], x).steps[-1].doubt == "values"


def test_a_sort_of_many_bytes_is_said_to_depend_on_values():
    assert tk.follow(np.sort, np.zeros((60, 60), "uint8")).steps[-1].doubt == "values"


def test_arithmetic_that_leaves_some_values_alone_is_still_arithmetic():
    ones, table = np.ones(4, "float32"), np.float32([0, 1, 0, 2])
    for function in [
        lambda x: x * ones,
        lambda x: (x + table).T,
        lambda x: np.cumsum(x, 0),
        lambda x: np.round(x).astype(int),
        lambda x: np.matmul(np.eye(3), x),
    ]:
        flow = tk.follow(function, ZEROS)
        assert np.max(sources(flow)) == -1 and kinds(flow) == [("result", "computed")]


@pytest.mark.parametrize("dtype", ["float64", "float16", "int64"])
def test_the_half_of_a_rotation_that_is_not_negated_is_followed(dtype):
    for shape in (1, 2), (2, 2), (2, 4), (3, 8):
        x = np.zeros(shape, dtype)
        flow = tk.follow(lambda x: np.stack([-x[:, 1::2], x[:, ::2]], -1).reshape(x.shape), x)
        wanted = np.where(np.arange(x.size) % 2, np.arange(x.size) - 1, -1).reshape(shape)
        assert sources(flow) == wanted.tolist() and not flow.steps[-1].doubt


def test_a_computed_tensor_of_few_values_is_followed_in_full():
    def parity(x):
        odd = x % 2
        return odd.T.copy()

    flow = tk.follow(parity, np.zeros((30, 40), int))
    assert sources(flow, root="odd") == np.arange(1200).reshape(30, 40).T.tolist()


def test_equal_values_are_not_taken_for_a_move():
    def twins(x):
        a = x * 2
        b = x * 2
        c = b.T.copy()
        gram = a @ a.T
        return c, gram.T.copy()

    flow = tk.follow(twins, ZEROS)
    assert dict(kinds(flow))["b"] == "computed" and flow.source("c", (1, 0)) == ("b", (0, 1))
    assert sources(flow, "result[1]", "gram") == [[0, -1, -1], [-1, 4, -1], [-1, -1, 8]]
    assert flow.steps[-1].doubt == "equals"


def test_a_few_equal_elements_do_not_hide_a_permute():
    def merge(x):
        heads = np.concatenate([np.broadcast_to(x[:1, :1], (3, 1, 2)), x[:, 1:]], 1) * 2
        return heads.swapaxes(0, 1).copy()

    flow = tk.follow(merge, np.zeros((3, 4, 2)))
    assert sources(flow, root="heads") == np.arange(24).reshape(3, 4, 2).swapaxes(0, 1).tolist()


def test_a_branch_and_an_index_are_followed_as_they_were():
    def either(x):
        if x.sum() > 0:
            return x.T.copy()
        return x[::-1].copy()

    assert sources(flow := tk.follow(either, MIXED)) == INDICES.T.tolist()
    assert "another path" in flow.caption
    assert sources(tk.follow(either, -MIXED)) == INDICES[::-1].tolist()
    flow = tk.follow(lambda x, rows: x[rows], ZEROS, np.array([2, 0]))
    assert sources(flow) == INDICES[[2, 0]].tolist() and "rows kept the values" in flow.caption


def test_a_loop_that_random_values_never_end_is_cut_short():
    def settle(x):
        while x.any():
            pass
        return x.T

    assert tk.follow(settle, ZEROS).steps[-1].doubt == "unreached"


def test_a_copy_of_what_its_line_does_not_name_is_doubted():
    def twice(x):
        first = np.exp(x)  # noqa: F841
        second = np.exp(x)
        return second.T.copy()

    flow = tk.follow(twice, ZEROS)
    assert [step.doubt for step in flow.steps] == ["", "equals", ""]
    assert sources(flow, root="second") == INDICES.T.tolist()
    for function in through_opaque_objects, on_a_thread:
        assert "Not followed in full" in tk.follow(function, ZEROS).caption


def test_strides_and_shared_memory_are_the_callers():
    assert kinds(tk.follow(lambda x: x.reshape(-1), ZEROS)) == [("result", "view")]
    assert kinds(tk.follow(lambda x: x.reshape(-1), ZEROS.T)) == [("result", "copy")]

    def clear(a, b):
        a[0] = 0
        return b

    x = MIXED.copy()
    assert not tk.follow(clear, x, x.T).result[:, 0].any() and np.array_equal(x, MIXED)


def test_dropped_and_repeated_elements_are_counted():
    def lossy(x):
        a, b = np.split(x, 2, 1)
        c = a[:2]
        return np.concatenate([c, c, b])

    flow = tk.follow(lossy, ZEROS)
    assert [(step.dropped, step.repeated) for step in flow.steps] == [
        (0, 0),
        (0, 0),
        (2, 0),
        (0, 4),
    ]
    assert "Dropped on the way: 2 of the 12 in x. Repeated: 4 of the 12 in x." in flow.caption


def test_an_input_that_is_dropped_whole_is_named():
    def slide(cache, new):
        joined = np.concatenate([new, cache])
        return joined[-3:]

    assert "4 of the 4 in new" in tk.follow(slide, ZEROS, ZEROS[:1].copy()).caption


def test_a_result_is_not_said_to_come_from_an_input_whose_name_was_used_again():
    def residual(x):
        x = x + np.tanh(x)
        return x.T

    assert "12 elements: all computed in x." in tk.follow(residual, ZEROS).caption


def test_an_error_keeps_the_steps_so_far():
    def broken(x):
        y = x.T.copy()
        y = y.reshape(5, 5)

    flow = tk.follow(broken, ZEROS)
    assert isinstance(flow.error, ValueError) and flow.result is None
    assert sources(flow, "y") == INDICES.T.tolist() and len(flow.steps) == 1
    assert "y = y.reshape(5, 5)" in flow.html() and "cannot reshape" in flow.caption


HISTORY, TOTAL = [], np.zeros(4)


def test_state_and_randomness_are_put_back_and_only_one_run_prints(capsys):
    class Cache:
        uses = 0

        def __init__(self):
            self.rows = np.zeros((0, 4))

    rng, cache, calls = np.random.default_rng(0), Cache(), 0

    def stateful(x, log):
        global TOTAL
        nonlocal calls
        calls += 1
        TOTAL += x.sum(0)
        HISTORY.append(x)
        log.append(1)
        Cache.uses += 1
        print("once")
        cache.rows = np.concatenate([cache.rows, x[rng.permutation(3)][np.random.permutation(3)]])
        return cache.rows[:, random.sample(range(4), 4)], TOTAL

    flow = tk.follow(stateful, MIXED, log := [])
    assert (calls, HISTORY, log, cache.rows.size, TOTAL.any()) == (0, [], [], 0, False)
    assert Cache.uses == 0
    assert capsys.readouterr().out == "once\n" and flow.result[1].tolist() == MIXED.sum(0).tolist()
    assert np.array_equal(MIXED.ravel()[sources(flow, "result[0]")], flow.result[0])
    assert np.array_equal(stateful(MIXED, [])[0], flow.result[0])


def test_code_with_no_source_or_with_other_source(tmp_path):
    code, path = "def f(x):\n    y = x.T.copy()\n    return y[::-1]\n", tmp_path / "edited.py"
    path.write_text("def f(x):\n    y = other * 2\n    return z\n")
    for filename in ("<string>", str(path)):
        exec(compile(code, filename, "exec"), names := {})
        flow = tk.follow(names["f"], ZEROS)
        assert sources(flow) == INDICES.T[::-1].tolist()
        assert [(step.lineno, step.line) for step in flow.steps] == [(2, ""), (3, "")]


def test_a_compiled_function_is_followed_without_being_entered():
    flipped = numba.njit(lambda x: x[::-1].copy())
    assert sources(tk.follow(flipped, ZEROS)) == INDICES[::-1].tolist()


def test_refusals(monkeypatch):
    flow = tk.follow(np.transpose, ZEROS)
    monkeypatch.setattr(following, "MOST_ELEMENTS", 100)
    monkeypatch.setattr(recording, "MOST_ELEMENTS", 100)
    monkeypatch.setattr(limits, "MOST_SAVED", 50)
    for call, words in [
        (lambda: tk.follow(ZEROS), "Pass the function itself"),
        (lambda: tk.follow(np.transpose, [1, 2]), "no input is a tensor"),
        (lambda: tk.follow(np.transpose, np.zeros(3, "i4,f4")), "Pass numbers"),
        (lambda: tk.follow(np.transpose, np.zeros(101)), "limit is 100.*small input"),
        (lambda: tk.follow(lambda x: np.tile(x, 9), ZEROS), "more than 100 elements.*small input"),
        (lambda: tk.follow(lambda x: x + INDICES, ZEROS), "weights and data"),
        (lambda: tk.follow(np.transpose, ZEROS, colour_by=2), "no axis 2"),
        (lambda: flow.colour_by(0, parts=9), "8 colours"),
        (lambda: flow.source("reslt", (0, 0)), "Did you mean 'result'"),
        (lambda: flow.source("result", (4, 0)), "no element"),
    ]:
        with pytest.raises(tk.ToolkitError, match=words):
            call()
