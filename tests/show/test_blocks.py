"""A large tensor as a shape: all that its blocks, magnifiers and notes say is true."""

import itertools
import re

import numpy as np
import pytest

import toolkit as tk
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Face, Key, Text
from tensorglass.scene.maps import fill_map
from tests.show.readable import assert_readable, texts

show = tk.show
QKV = np.arange(2 * 8 * 960).reshape(2, 8, 960)


def fronts(picture):
    """Each block's first face, by its key."""
    return {m.key: m for m in reversed(picture.drawing.marks) if isinstance(m, Face)}


def cells(picture):
    pairs = itertools.pairwise(picture.drawing.marks)
    return [(a, b.text) for a, b in pairs if isinstance(b, Text) and a.key and a.key == b.key]


def dots(picture):
    return [m for m in picture.drawing.marks if isinstance(m, Box) and m.key is None and m.width <= 2]  # fmt: skip


def test_a_qkv_split_names_its_axes_and_keeps_its_pieces_in_proportion():
    picture = show.split(QKV, sizes=[576, 192, 192], axis=2, names=["Q", "K", "V"], axis_names="batch tokens features")  # fmt: skip
    assert {"batch", "2", "tokens", "8", "features: ", "960", "(2, 8, 576)"} <= set(texts(picture))
    assert picture.title.endswith("on axis 2 (features)")
    faces = fronts(picture)
    assert faces[Key(0)].sides[0][0] == pytest.approx(3 * faces[Key(1)].sides[0][0])
    for piece, step in enumerate(picture.drawing.steps):
        source, target = step.moves[0]
        assert (source, target) == (Key("part", piece), Key(piece))
        assert faces[source].sides == faces[target].sides and faces[source].x < faces[target].x


@pytest.mark.parametrize("seed", range(25))
def test_each_slice_and_each_magnified_value_is_true(seed):
    random = np.random.default_rng(seed)
    shape = random.permutation([40, 3, 1, 2, 5][: random.integers(2, 6)])
    x, axis = np.arange(shape.prod()).reshape(shape), int(random.integers(len(shape)))
    sizes = random.multinomial(shape[axis], [0.2, 0.5, 0.3]).tolist()
    picture = show.split(x, sizes=sizes, axis=axis, names=["a", "b", "c"])
    scope = dict(zip("abc", picture.result, strict=True), x=x)
    for piece, array in enumerate(picture.result):
        if array.size:
            part = picture.drawing.notes[Key(piece)].split(" is ")[1]
            assert np.array_equal(eval(part, scope), array)
    shown = {box.key: text for box, text in cells(picture) if box.key.tensor != "run"}
    for key, text in shown.items():
        own = re.search(r"It is (\w) (\[.*\])", picture.drawing.notes[key])
        assert int(text) == x[key.at] == eval("".join(own.groups()), scope)
    values = sorted(int(text) for key, text in shown.items() if key.tensor == "whole")
    titles = [re.findall(r"\w\[.*?\]", text) for text in texts(picture) if "[" in text and ":" in text]  # fmt: skip
    assert titles
    for slices in titles:
        assert sorted(np.concatenate([eval(s, scope).ravel() for s in slices])) == values


def test_dots_stand_only_where_the_tensor_goes_on():
    middle, end = (show.split(np.arange(100), at=[k]) for k in (50, 99))
    assert len(dots(middle)) == 2 * len(dots(end)) == 12  # three to a gap, in two magnifiers
    assert not dots(show.split(np.arange(6), 2))


def test_one_new_token_is_seen_beside_a_long_cache():
    picture = show.cat([np.zeros((1, 8, 4095, 8)), np.ones((1, 8, 1, 8))], 2)
    assert fronts(picture)[Key("part", 1)].sides[1][1] >= 5
    runs = [m for m in picture.drawing.marks if isinstance(m, Box) and m.key and m.key[0] == "run"]
    assert min(run.width for run in runs) >= 4


def test_views_do_not_play_and_a_stopped_copy_leaves_the_rest_hollow():
    assert not show.split(QKV, 3, axis=2, copy=False).drawing.steps
    picture = show.split(np.arange(99), 3, copied=1)
    assert [fronts(picture)[Key(k)].fill for k in range(3)] == [theme.PIECES[0], *[theme.SOLID] * 2]
    assert {box.key.tensor for box, _ in cells(picture)} == {"whole", 0, "run"}


@pytest.mark.parametrize("shape", [(4, 4), (30, 50)])
def test_axes_of_length_one_take_no_room(shape):
    def size(x, axis):
        picture = show.split(x, 2, axis=axis, names=["a", "b"])
        boxes = [box for box, _ in cells(picture) if box.key.tensor == "whole"]
        return picture.drawing.height, len({box.y for box in boxes}), len(boxes)

    x = np.zeros(shape, int)
    assert size(x[None, :, None, :, None], 3) == size(x, 1)


def test_a_cast_puts_its_dots_on_the_column_that_was_harmed():
    x = np.full((64, 100), 0.3)
    x[:, 75], x[9, 75] = 1000, 2000
    picture = show.cast(x, "e4m3", axis_names=["tokens", "dim"])
    face = fronts(picture)[Key("block", "after")]
    marked = [m for m in picture.drawing.marks if m.key and m.key[0] == "dot"]
    assert face.fill == theme.FATES["rounded"][1] and len(marked) > 10
    for dot in marked:
        assert (dot.x + dot.width / 2 - face.x) / face.sides[0][0] == pytest.approx(0.755)
        assert "is 448: saturated" in picture.drawing.notes[dot.key]
    assert {"the worst is x[9, 75]", "2000", "▲ 448", "float64, 51.2 kB"} <= set(texts(picture))


def test_a_photograph_stays_one_in_a_cast():
    picture = show.cast(tk.samples.photo(), "int8")
    assert not fronts(picture) and picture.markup().count("<image") == 2


def test_a_large_cat_that_fails_marks_the_axis_on_its_blocks():
    picture = show.cat([np.zeros((1, 64, 57, 57)), np.zeros((1, 64, 56, 56))], 1)
    red = {m.text for m in picture.drawing.marks if isinstance(m, Text) and m.colour == theme.ALARM}
    assert {"57", "56", "axis 2"} <= red and fronts(picture)
    assert_readable(picture)


@pytest.mark.parametrize("names", ["batch tokens", ["a", "b", 3], 3])
def test_each_axis_needs_one_name(names):
    for call in (show.tensor, lambda x, **k: show.split(x, 2, **k), lambda x, **k: show.cast(x, "int8", **k)):  # fmt: skip
        with pytest.raises(tk.ToolkitError, match="one word for each axis"):
            call(QKV, axis_names=names)


def test_a_name_is_not_shortened_beside_empty_space():
    for axis in (0, 1):
        picture = show.split(np.zeros((5, 5), int), at=[4], axis=axis, names=["top half", "bottom half"])  # fmt: skip
        assert not any("…" in text for text in texts(picture))
        assert_readable(picture)


@pytest.mark.parametrize(("value", "to"), [(470, "int4"), (470.0, "int4"), (271, "uint4")])
def test_a_wrapped_or_undefined_value_has_no_number_line(value, to):
    assert "on the number line" not in texts(show.cast([value], to))
    assert not any("chosen" in text for text in texts(show.bits(value, to)))


@pytest.mark.parametrize(("value", "to"), [(2**53 + 1, "float64"), (2**60 + 1, "float64"), (2**53 + 1, "float32")])  # fmt: skip
def test_a_number_lines_neighbours_have_different_labels(value, to):
    marks = show.cast([value], to).drawing.marks
    line = next(m for m in marks if isinstance(m, Box) and m.edge == theme.ACCENT)
    lower, upper = (m.text for m in marks if isinstance(m, Text) and line.y < m.y < line.y + 30)
    assert float(lower) < float(upper)


def test_no_fate_is_green_and_a_map_has_dark_colours_too():
    for _, colour in theme.FATES.values():
        red, green, blue = bytes.fromhex(colour[1:])
        assert green <= max(red, blue)
    (mark,) = fill_map(np.array([[0, 1]]), theme.PIECES, 20, 10).marks
    assert f"#{mark.dark_pixels[0, 1].tobytes().hex()}" == theme.DARK[theme.PIECES[1]]
