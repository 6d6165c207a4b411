"""The names of a flow's axes, and its patterns, which real einops must bear out."""

import numpy as np
import pytest

import toolkit as tk
from tests.following.patterns import assert_patterns_hold

einops = pytest.importorskip("einops")
HEADS = "batch heads tokens dim"
X = np.random.default_rng(0).standard_normal((2, 3, 5, 4))


@pytest.mark.parametrize(
    ("move", "axes", "pattern"),
    [
        (lambda x: x.swapaxes(1, 2).reshape(2, 5, 12), "batch tokens heads·dim", "batch tokens (heads dim)"),
        (lambda x: x.reshape(-1, 4), "batch·heads·tokens dim", "(batch heads tokens) dim"),
        (lambda x: np.repeat(x, 2, 1), "batch heads·copies tokens dim", "batch (heads 2) tokens dim"),
        (lambda x: np.tile(x, (1, 2, 1, 1)), "batch copies·heads tokens dim", "batch (2 heads) tokens dim"),
        (lambda x: x[:, None], "batch 1 heads tokens dim", "batch 1 heads tokens dim"),
        (lambda x: x.copy(), HEADS, HEADS),
        (lambda x: x[:, :, 1:].swapaxes(1, 2), "batch tokens heads dim", None),
        (lambda x: x[:, 0], "batch tokens dim", None),
        (lambda x: np.roll(x, 1, 2)[::-1], HEADS, None),
        (lambda x: x.T.astype("float16"), "dim tokens heads batch", None),
        (lambda x: np.concatenate([x, x[:, :, :1] * 2], 2), HEADS, None),
        (lambda x: x.reshape(2, 5, 12), "batch mixed mixed", None),
        (lambda x: x @ x.swapaxes(2, 3), "batch heads tokens tokens", None),
        (lambda x: x.sum(1), "batch tokens dim", None),
    ],
)  # fmt: skip
def test_a_step_is_written_in_the_inputs_names(move, axes, pattern):
    flow = tk.follow(move, X).name_axes(x=HEADS)
    (step,) = flow.steps
    assert step.axes == tuple(axes.split()) and step.pattern == (
        pattern and f"{HEADS} -> {pattern}"
    )
    assert_patterns_hold(flow)


def test_without_names_the_axes_are_numbered_and_naming_leaves_the_flow_as_it_was():
    flow = tk.follow(lambda x: x.T, np.zeros((2, 3)))
    assert flow.name_axes(x="rows columns").colour_by("rows").steps[0].axes == ("columns", "rows")
    assert flow.steps[0].pattern == "x0 x1 -> x1 x0"


def attention(x, w):
    q = x @ w
    heads = q.reshape(1, 5, 2, 3).swapaxes(1, 2)
    keys = heads.swapaxes(2, 3)
    scores = heads @ keys
    mixed = scores @ heads
    return mixed.swapaxes(1, 2).reshape(1, 5, 6)


def test_names_pass_through_arithmetic_and_can_be_given_in_three_ways():
    flow = tk.follow(attention, np.zeros((1, 5, 6)), np.zeros((6, 6)))
    plain = flow.name_axes(x="batch tokens width")
    assert [step.axes[-2:] for step in plain.steps] == [
        ("tokens", "width"), ("tokens", "width_b"), ("width_b", "tokens"), ("tokens", "tokens"), ("tokens", "width_b"), ("tokens", "width"),
    ]  # fmt: skip
    for named in [
        plain.name_axes(heads=2, dim=3),
        plain.name_axes(heads=HEADS),
        flow.name_axes(x="batch tokens (heads dim)", dim=3),
    ]:
        assert named.steps[-1].pattern == f"{HEADS} -> batch tokens (heads dim)"
        assert assert_patterns_hold(named) == 3


def test_equal_lengths_make_a_wrong_merge_valid_and_the_names_show_it():
    flow = tk.follow(lambda x: (x * 2).reshape(1, 4, 32), np.zeros((1, 4, 4, 8))).name_axes(x=HEADS)
    assert (
        "tokens" not in flow.steps[0].axes
    )  # it was computed, so its lengths are all that is known
    flow = tk.follow(lambda x: x.reshape(1, 4, 32), np.zeros((1, 4, 4, 8))).name_axes(x=HEADS)
    assert flow.steps[0].axes == ("batch", "heads", "tokens·dim") and not flow.warnings


def test_a_square_that_is_turned_on_a_line_of_arithmetic_gets_no_names():
    flow = tk.follow(lambda x: (x + 1).T, np.zeros((3, 3))).name_axes(x="rows columns")
    assert not {"rows", "columns"} & set(flow.steps[0].axes)


def test_padding_is_not_taken_for_a_move():
    def padded(x):
        wide = np.concatenate([x, [[0, 1, 2], [3, 4, 5]]])
        flat = wide.reshape(-1)
        return wide[[0, 1, 3, 2]], flat

    flow = tk.follow(padded, np.zeros((2, 3)))
    assert flow.steps[1].pattern == "x0 x1 -> (x0 x1)" and flow.steps[2].pattern is None


def grouped(names, rng):
    cuts = sorted(rng.integers(0, len(names) + 1, rng.integers(1, 4)))
    return " ".join(f"({' '.join(group)})" for group in np.split(names, cuts))


@pytest.mark.parametrize("seed", range(60))
def test_any_two_einops_moves_in_a_row_get_patterns_that_einops_bears_out(seed):
    rng = np.random.default_rng(seed)
    lengths = dict(zip("abcde", rng.integers(1, 5, 5).tolist(), strict=True))
    sides = [grouped(rng.permutation(list(names)), rng) for names in ("abcd", "abcde", "abcde")]

    def moves(x):
        y = einops.repeat(x, f"{sides[0]} -> {sides[1]}", **lengths)
        return einops.rearrange(y, f"{sides[1]} -> {sides[2]}", **lengths)

    x = rng.standard_normal([lengths[name] for name in "abcd"])
    flow = tk.follow(moves, einops.rearrange(x, f"a b c d -> {sides[0]}"))
    assert_patterns_hold(flow)
    assert flow.steps[0].pattern or flow.steps[0].same_as
    # Copies cannot be told apart, so a permute of them may be read in a way that has no pattern.
    assert flow.steps[1].pattern or flow.steps[1].same_as or lengths["e"] > 1


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ({"y": "a b"}, "no tensor 'y'"),
        ({"x": "a b c"}, r"shape \(2, 6\), but 'a b c' has 3 names"),
        ({"x": "a (b c)"}, "not known"),
        ({"x": "a (b c)", "b": 4}, "b=4 does not fit an axis of length 6"),
        ({"x": "a, b"}, "cannot be the name"),
        ({"x": "a <b>"}, "cannot be the name"),
        ({"x": ["a", "b"]}, "not one string"),
        ({"heads": 0}, "1 or more"),
    ],
)
def test_bad_names(names, words):
    with pytest.raises(tk.ToolkitError, match=words):
        tk.follow(lambda x: x.T, np.zeros((2, 6))).name_axes(**names)
