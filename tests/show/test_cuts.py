"""What the pictures of split and cat say, show and play."""

import numpy as np
import pytest

import toolkit as tk
from tensorglass.scene import theme
from tensorglass.scene.canvas import Bitmap, Box, Key
from tests.show.readable import assert_readable, texts

show = tk.show
X = np.arange(12).reshape(2, 6)


def played(picture):
    """The whole's indices that each step moves."""
    return [[source.at for source, _ in step.moves] for step in picture.drawing.steps]


def marks(picture, kind):
    return {m.key: m for m in reversed(picture.drawing.marks) if isinstance(m, kind)}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: show.split(X, 2), "Each is one unbroken run"),
        (lambda: show.split(X, 2, axis=1), "2 runs of 3 elements"),
        (lambda: show.split(X, 2, copy=False), "nothing is copied"),
        (lambda: show.split(X.T, 2), "As x is not contiguous"),
        (lambda: show.split(X.T, 1), "As x is not contiguous"),
        (lambda: show.split(X, 1, axis=1), "plain copy"),
        (lambda: show.split(X, sizes=[0, 6], axis=1), "plain copy"),
        (lambda: show.split(X.astype(">i8"), 2), "byte-swapped"),
        (lambda: show.cat([X.T.copy(), X.T], names=["a", "b"]), "As b is not contiguous"),
    ],
)
def test_the_caption_is_true_of_the_memory(call, words):
    assert words in call().caption


def test_play_follows_the_kernel():
    assert played(show.split(X[:, :3].copy(), sizes=[2, 1], axis=1)) == [[(0, 0), (0, 1)], [(1, 0), (1, 1)], [(0, 2)], [(1, 2)]]  # fmt: skip
    assert played(show.split(X[:, :2], 2, axis=1)) == [[(0, 0), (1, 0)], [(0, 1), (1, 1)]]
    (move,), *_ = (step.moves for step in show.cat([[1], [2]]).drawing.steps)
    assert move == (Key(0, (0,)), Key("whole", (0,)))


def test_play_is_not_offered_where_nothing_would_move():
    assert not played(show.split(X, 2, copy=False))
    assert not played(show.split(tk.samples.photo(), 3, axis=2))
    assert "<button" not in show.split(X, 2, copy=False).markup()


@pytest.mark.parametrize("shape", [(1, 16, 64, 64), (3,) * 9, (40, 5000), (9, 9, 9, 9, 9)])
def test_a_window_has_both_sides_of_the_cut(shape):
    x = np.broadcast_to(np.float32(-1.25e-10), shape)
    shown = {key.at[1] for key in marks(show.cat([x, x], 1), Box) if key and key.tensor == "whole"}
    assert {shape[1] - 1, shape[1]} <= shown


def test_a_skip_connection_shows_planes_of_both_inputs_with_all_the_contrast():
    skip = np.random.default_rng(0).standard_normal((1, 16, 64, 64))
    skip[0, :, 0, 0] = 1000
    picture = show.cat([skip, skip / 1e4], "C", layout="NCHW", names=["skip", "up"])
    frames, planes = marks(picture, Box), marks(picture, Bitmap)
    for piece, channel in ((0, 15), (1, 16)):
        key = Key("whole", (0, channel))
        assert frames[key].fill == theme.PIECES[piece] and planes[key].pixels.std() > 40
    assert {"C=15 skip", "C=16 up", "6 of the 32 planes of result"} <= set(texts(picture))
    assert_readable(picture)


def test_a_photograph_keeps_its_values_and_each_channel_is_framed_in_its_colour():
    photo = tk.samples.photo()[::4, ::4] // 2 + 20
    picture = show.split(photo, 3, axis="C", layout="HWC")
    frames, planes = marks(picture, Box), marks(picture, Bitmap)
    whole = planes[Key("whole", (0, 0))]
    assert (whole.pixels == photo).all() and whole.width > 250
    for c in range(3):
        assert (planes[Key(c, (0, c))].pixels == photo[..., c : c + 1]).all()
        assert np.argmax(list(bytes.fromhex(frames[Key(c, (0, c))].fill[1:]))) == c


def test_names_label_the_pieces():
    picture = show.split(X, 3, axis=1, names=["Q", "K", "V"])
    assert texts(picture).count("K") == 3 and not any("#" in text for text in texts(picture))
    assert "is 11, at offset 11. It is V [1, 1]" in picture.drawing.notes[Key("whole", (1, 5))]
    for names in (["Q", "K"], "QKV", [1, 2, 3]):
        with pytest.raises(tk.ToolkitError, match="one string for each piece"):
            show.split(X, 3, axis=1, names=names)
