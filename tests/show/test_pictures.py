import io
import itertools

import matplotlib
import numpy as np
import pytest
from PIL import Image

import toolkit as tk
from tensorglass.scene import theme
from tensorglass.scene.canvas import Bitmap, Box, Key
from tests.show.readable import assert_readable, texts
from toolkit.formats import FORMATS

show, compare = tk.show, tk.compare
X = np.arange(24).reshape(2, 3, 4)
NOISE = np.random.default_rng(0).standard_normal(1 << 20, np.float32)
AWKWARD = {
    "rank 6": np.arange(4 * 3**5).reshape(4, 3, 3, 3, 3, 3),
    "rank 20": np.zeros((2,) * 20, np.int8),
    "large": NOISE.reshape(4, 4, 256, 256),
    "long": NOISE,
    "empty": np.zeros((0, 3)),
    "empty inside": np.zeros((4, 0, 2)),
    "all NaN": np.full((20, 30), np.nan),
    "limits": np.array([1e308, -5e-324, 0, -np.inf] * 30),
    "long integers": np.full((4, 9), -(2**63)),
    "long strings": np.array([["1" * 5000, "$x^$ <b>", "漢字\n"]] * 2, object),
    "complex": np.ones((2, 2), complex),
    "broadcast": np.broadcast_to(np.arange(3), (4, 3)),
    "reversed": X[::-1, :, ::-2],
    "photo": tk.samples.photo(),
    "noise image": np.random.default_rng(0).integers(0, 256, (6, 300, 300, 3), np.uint8),
    "narrow": tk.cast(X, "int4"),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_any_tensor_gives_readable_pictures(name):
    x = AWKWARD[name]
    for picture in (
        show.tensor(x), show.split(x, 2), show.split(x, 40, axis=-1, rule="balanced"), show.split(x, 2, copy=False),
        show.cat([x, x], -1), show.cat([x, x[:1]], -1), show.cast(x, "e4m3"), show.cast(x, "uint4"),
        show.cast(x.ravel()[:999], "string"), show.outputs({"$a$ <i>" * 40: x}),
        compare.split(x, 3), compare.cat([x, x]),
    ):  # fmt: skip
        assert_readable(picture)


@pytest.mark.parametrize("to", FORMATS)
def test_every_type_has_its_cast_and_bit_pictures(to):
    for x in (NOISE[:500].astype(float) * 1e3, [0.3, -1e30, np.nan, 2.5]):
        assert_readable(show.cast(x, to))
        assert_readable(compare.cast(x, to))
    others = (2**60 + 1, "0.1") if to in ("int64", "float16") else ()  # each pair is a kernel
    for value in (0.3, -7.5, 1e300, 1e-300, np.nan, *others):
        assert_readable(show.bits(value, to))


def test_a_few_dozen_elements_are_drawn_in_full_at_rank_four():
    x = np.arange(100, 148).reshape(2, 2, 3, 4)
    assert set(map(str, x.ravel())) <= set(texts(show.split(x, 2, axis=1)))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_cell_has_its_pieces_colour_and_its_value_everywhere_it_is_drawn(axis):
    picture = show.split(X, 2, axis=axis)
    marks = picture.canvas.marks
    cells = [(box, text) for box, text in itertools.pairwise(marks) if isinstance(box, Box)]
    assert len(cells) == 4 * X.size  # whole and pieces, each as a grid and as memory
    for box, text in cells:
        assert text.text == str(X[box.key.at])
        assert X[box.key.at] in picture.result[theme.PIECES.index(box.fill)]


def test_partners_are_named_with_both_indices_and_offsets():
    notes = show.split(X, 2, axis=2).canvas.notes
    assert (
        notes[Key("whole", (1, 0, 3))]
        == "x[1, 0, 3] is 15, at offset 15. It is piece #1 [1, 0, 1], at offset 7"
    )


def test_an_image_is_drawn_as_one_and_the_right_way_up():
    image = np.zeros((64, 64, 3), np.uint8)
    image[:32, :, 0] = image[32:, :, 2] = 255
    picture = show.tensor(image)
    (mark,) = [m for m in picture.canvas.marks if isinstance(m, Bitmap)]
    pixels = Image.open(io.BytesIO(picture.png)).convert("RGB")
    assert pixels.getpixel((1.5 * (mark.x + 20), 1.5 * (mark.y + 20))) == (255, 0, 0)


def test_a_refusal_is_drawn_with_its_axis():
    picture = show.cat([X, X[:, :2]], 2)
    assert picture.result is None and isinstance(picture.error, tk.ToolkitError)
    assert {"✗ axis 1 has length 3", "✗ axis 1 has length 2"} <= set(texts(picture))
    assert "✗ axis 0 has length 7" in texts(show.split(range(7), 5))


def test_cast_pictures_show_fates_nibbles_and_the_round_trip():
    assert {"▲ 448", "▼ 0", "≈ 0.3125", "= 1"} <= set(texts(show.cast([470, 1e-9, 0.3, 1], "e4m3")))
    assert {"byte 0: 0xe1", "1110", "0001", "pad"} <= set(texts(show.cast([1, -2, 3], "int4")))
    assert {"'1e3'", "= 1000", "'1000'"} <= set(texts(show.cast(["1e3"], "int32")))
    large = show.cast(np.r_[NOISE[:1000].clip(0.5), 1e9, 1e9], "float16")
    assert {"overflow zone", "flush zone", "the worst is x[1000]"} <= set(
        texts(large)
    ) and "2 overflowed" in large.caption


@pytest.mark.parametrize(
    ("value", "to", "wanted"),
    [
        (
            0.3,
            "e4m3",
            {"+(1 + 2/8) * 2^(5 - 7) = 0.3125", "0.28125", "0.296875", "neighbour: chosen"},
        ),
        (2049.00001, "float16", {"2048", "2049", "2050"}),
        (2**24 + 1, "float32", {"16777216", "16777218"}),
        (-3, "int4", {"-8 (the sign bit) + 5 (the value bits, in binary) = -3"}),
    ],
)
def test_bits(value, to, wanted):
    assert wanted <= set(texts(show.bits(value, to)))


def test_saving(tmp_path):
    picture = show.cast(["$1$", "<b>"], "string")
    with matplotlib.rc_context({"text.usetex": True, "figure.facecolor": "black"}):
        for suffix, start in (
            ("png", b"\x89PNG"),
            ("svg", b"<?xml"),
            ("html", b"<!doctype"),
            ("PDF", b"%PDF"),
        ):
            assert picture.save(tmp_path / f"p.{suffix}").read_bytes().startswith(start)
    assert "'$1$'" in [text.get_text() for text in picture.figure.texts]
    assert picture._repr_png_()[1]["alt"] == repr(picture)
    with pytest.raises(tk.ToolkitError, match=r"png, .svg or .pdf"):
        picture.save(tmp_path / "p.gif")
