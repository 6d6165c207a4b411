"""What `follow` warns of, and what it must leave in peace."""

import pickle

import numpy as np
import pytest

import toolkit as tk

HEADS = "batch heads tokens dim"


def kinds(flow):
    assert flow.error is None
    return [warning.kind for warning in flow.warnings]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ((1, 4, 6, 16), (1, 6, 64)),  # heads merged with no permute
        ((2, 2, 4, 8), (2, 4, 16)),  # the same, in lengths that divide one another
        ((2, 8, 4, 16), (2, 4, 128)),
        ((2, 4, 8, 16), (16, 64)),
        ((3, 4), (2, 3, 2)),  # heads split with no permute
        ((2, 8, 32), (2, 4, 8, 8)),
        ((8, 8, 3), (3, 8, 8)),  # in place of a transpose
        ((4, 8), (8, 4)),
        ((1, 8, 4, 4), (1, 16, 8)),  # a map as tokens
        ((1, 12, 5, 5), (1, 75, 4)),  # a detector's head with no permute
        ((6, 10), (4, 15)),  # which fits nothing
    ],
)
def test_a_reshape_that_cuts_across_axes(old, new):
    flow = tk.follow(lambda x: x.reshape(new), np.zeros(old))
    assert kinds(flow) == ["reshape"] and flow.warnings[0].endswith("?")
    assert flow.warnings[0].step is flow.steps[0] and flow.caption.startswith("⚠")


def group_norm(x, groups):
    grouped = x.reshape(len(x), groups, -1)
    normed = (grouped - grouped.mean(-1, keepdims=True)) / (grouped.std(-1, keepdims=True) + 1)
    return normed.reshape(x.shape)


def detect(x):
    last = x.transpose(0, 2, 3, 1)
    return last.reshape(len(x), -1, 4)


def windows(x):
    cut = x.reshape(len(x), 2, 4, 2, 4, -1)
    return cut.swapaxes(2, 3).reshape(-1, 16, x.shape[-1])


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x.reshape(2, 3, -1), (2, 6, 4, 4)),
        (lambda x: group_norm(x, 4), (2, 8, 5, 5)),
        (lambda x: group_norm(x, 4), (2, 8, 4, 4)),  # as many groups as rows
        (lambda x: x.reshape(-1, 32), (2, 3, 64)),
        (lambda x: x.reshape(1, 3, 4, 5, 5), (1, 12, 5, 5)),
        (detect, (1, 12, 5, 5)),
        (detect, (2, 12, 4, 4)),  # as many rows as a box has numbers
        (lambda x: x.reshape(2, 3, 4, 4, 4).transpose(0, 3, 4, 1, 2).reshape(2, -1, 4), (2, 12, 4, 4)),
        (lambda x: x.reshape(4, 2, 2, 4, 4).transpose(0, 3, 1, 4, 2).reshape(4, 8, 8), (16, 4, 4)),  # pixel shuffle
        (lambda x: x.reshape(2, 4, 4, 4).swapaxes(0, 1).reshape(x.shape), (8, 4, 4)),  # channel shuffle
        (lambda x: x.reshape(4, 2, 4, 2, 4).transpose(1, 3, 0, 2, 4).reshape(4, 64), (4, 8, 8)),  # patches
        (windows, (2, 8, 8, 4)),
        (lambda x: np.lib.stride_tricks.sliding_window_view(x, 3, 1), (4, 6)),
        (lambda x: x[:, :6].reshape(4, 2, 3), (4, 10)),
    ],
)  # fmt: skip
def test_regrouping_is_no_mistake(function, shape):
    assert tk.follow(function, np.zeros(shape)).warnings == []


def test_the_warning_names_the_axis_and_the_order_and_comes_once():
    def merge(x):
        flat = x.reshape(-1)
        merged = flat.reshape(1, 6, 64)
        return merged.reshape(1, 6, 4, 16).swapaxes(1, 2)

    (warning,) = tk.follow(merge, np.zeros((1, 4, 6, 16))).name_axes(x=HEADS).warnings
    assert warning.startswith("merged, line") and "cuts across tokens" in warning
    assert "tokens, heads·dim). Is a permute missing?" in warning
    assert pickle.loads(pickle.dumps(warning)) == warning


def test_a_wrong_reshape_is_seen_through_a_permute_on_the_same_line():
    for wrong in [
        lambda x: x.reshape(4, 8, 8).swapaxes(1, 2),
        lambda x: x.reshape(8, 4, 8).swapaxes(0, 1).reshape(8, 32),
    ]:
        assert kinds(tk.follow(wrong, np.zeros((8, 32)))) == ["reshape"]


def test_a_new_inf_warns_once_and_where_it_is_made():
    def norm(x):
        squares = x * x
        total = squares.sum(-1, keepdims=True)
        return squares / total

    with np.errstate(all="ignore"):
        flow = tk.follow(norm, np.float16([[1, 2], [300, 3]]))
        assert kinds(tk.follow(lambda x: np.log(x - 2), np.float32([1, 5]))) == [
            "nan"
        ]  # no inf here
        (cast,) = tk.follow(lambda x: x.astype("float16"), np.float32([-np.inf, 1, 1e5])).warnings
    assert kinds(flow) == ["inf"] and "squares[1, 0]" in flow.warnings[0]
    assert "1 of 3 elements, first at result[2], which was 100000" in cast
    assert tk.follow(norm, np.float16([[1, 2]])).warnings == []  # though the probes overflow


LOWEST, MASK = -np.inf, np.triu(np.full((3, 3), -np.inf), 1)
LOWEST_MASK = MASK.clip(-65504).astype("float16")


def masked_in_place(x):
    scores = x @ x.T
    scores[0, 1:] = float("-inf")
    shifted = scores - scores.max(-1, keepdims=True)
    return np.exp(shifted).astype("float16"), shifted.astype("float16")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + MASK,
        lambda x: np.float16(-99 * x) + LOWEST_MASK,
        lambda x: np.where(MASK < 0, -np.inf, x * 2),
        lambda x: np.where(np.eye(3), x, LOWEST),
        lambda x: np.empty((40, 40), "float16"),
        masked_in_place,
    ],
)
def test_a_masks_inf_is_not_new(function):
    with np.errstate(over="ignore"):
        assert kinds(tk.follow(function, np.ones((3, 3)))) == []


def test_a_cast_that_loses_integers():
    bfloat16 = tk.formats.FORMATS["bfloat16"].dtype

    def rotary(x):
        positions = np.arange(len(x))
        narrow = positions.astype(bfloat16)
        return x * narrow

    flow = tk.follow(rotary, np.zeros(300, "float32"))
    assert flow.steps[1].kind == "cast" and "22 of 300: 257 becomes 256" in flow.warnings[0]
    assert kinds(flow) == ["integers"] and not tk.follow(rotary, np.zeros(257, "float32")).warnings
    for x, to, lost in [
        (np.arange(300), bfloat16, True),
        (np.arange(300.0), bfloat16, True),
        (np.array([1, 2**24 + 1]), "float32", True),
        (np.array([1, 2**53 + 1]), "float64", True),
        (np.array([1, 200]), "int8", True),
        (np.array([1, -1], "int8"), "uint8", True),
        (np.arange(300), "float16", False),
        (np.arange(3), "bool", False),
        (np.array([0.0, -10000.0]), bfloat16, False),  # a mask, and no count
        (np.linspace(0, 999, 300), bfloat16, False),
    ]:
        flow = tk.follow(lambda x, to=to: x.astype(to), x)
        assert kinds(flow) == ["integers"] * lost, (x, to)


def test_torchs_own():
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional

    def positions(x):
        t = torch.arange(300).to(x.dtype)
        return t[:, None] * x

    def causal(x):
        mask = torch.nn.Transformer.generate_square_subsequent_mask(4)
        return (x + mask).softmax(-1), x.masked_fill(mask < 0, -torch.inf).half()

    assert kinds(tk.follow(positions, torch.ones(2, dtype=torch.bfloat16))) == ["integers"]
    for sound in [
        causal,
        torch.nn.GroupNorm(4, 8),
        lambda x: functional.pixel_shuffle(x, 2),
        lambda x: functional.pixel_unshuffle(x, 2),
        lambda x: functional.unfold(x, 2, stride=2),
        lambda x: functional.channel_shuffle(x, 2),
        lambda x: functional.interpolate(x, scale_factor=2),
    ]:
        assert kinds(tk.follow(sound, torch.zeros(2, 8, 4, 4))) == []
