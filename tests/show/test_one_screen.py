"""Any split, cat or cast fits one screen, with no text overlapping: seeded, over many shapes."""

from math import prod

import numpy as np
import pytest

import toolkit as tk
from tensorglass.scene import theme
from tests.show.readable import assert_readable

LENGTHS = (1, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 12, 16, 31, 64, 128, 1000, 8400)
WORDS = ("Q", "k", "skip", "batch", "tokens", "bottom half", "model.layers.0.self_attn/" * 3)
TARGETS = ("float16", "e4m3", "int8", "int4", "bool", "float64", "string")
VALUES = {
    "counting": lambda random, size: np.arange(size),
    "normal": lambda random, size: random.standard_normal(size, np.float32),
    "wide": lambda random, size: random.standard_normal(size) * 10.0 ** random.integers(-12, 12, size),
    "odd": lambda random, size: random.choice([0, 1.5, np.nan, -np.inf, 1e-30, 470], size),
    "long": lambda random, size: random.integers(-(2**63), 2**63 - 1, size),
    "bytes": lambda random, size: random.integers(0, 256, size, np.uint8),
}  # fmt: skip


def one_of(random, choices):
    return choices[random.integers(len(choices))]


def tensor_and_names(random):
    """A tensor of a few elements or of many, and the keywords that name its axes."""
    most, rank = one_of(random, (24, 64, 500, 40_000)), one_of(random, (1, 2, 2, 3, 3, 4, 4, 5, 7))
    shape = [one_of(random, LENGTHS) for _ in range(rank)]
    keywords = {}
    if random.random() < 0.2:
        keywords["layout"] = one_of(random, ("HW", "HWC", "CHW", "NCHW", "NHWC"))
        sides, counts = (8, 30, 64, 200), (1, 1, 2, 3, 3, 16)
        shape = [one_of(random, sides if c in "HW" else counts) for c in keywords["layout"]]
        most = 200_000
    while prod(shape) > most:
        shape[np.argmax(shape)] //= 2
    if random.random() < 0.4:
        keywords["axis_names"] = [one_of(random, WORDS) for _ in shape]
    x = one_of(random, list(VALUES.values()))(random, prod(shape)).reshape(shape)
    return (np.flip(x) if random.random() < 0.1 else x), keywords


def pictures(seed):
    """A split, the cat that undoes it, a cat that is refused, a cast, and the tensor itself."""
    random = np.random.default_rng(seed)
    x, keywords = tensor_and_names(random)
    axis, count = int(random.integers(x.ndim)), one_of(random, (1, 2, 2, 3, 3, 4, 5, 8, 12, 16, 40))
    shares = random.dirichlet(np.full(count, one_of(random, (0.3, 1000))))
    sizes = random.multinomial(x.shape[axis], shares).tolist()
    names = [one_of(random, WORDS) for _ in sizes] if random.random() < 0.5 else None
    copy = bool(random.random() < 0.85)
    split = tk.show.split(x, sizes=sizes, axis=axis, names=names, copy=copy, **keywords)
    to = one_of(random, TARGETS if x.size < 1000 else TARGETS[:-1])
    return {
        "split": split,
        "cat": tk.show.cat(split.result, axis, names=names, **keywords),
        "other cat": tk.show.cat(split.result, (axis + 1) % x.ndim, names=names, **keywords),
        "cast": tk.show.cast(x, to, **keywords),
        "tensor": tk.show.tensor(x, **keywords),
    }


def assert_fits(seed):
    for name, picture in pictures(seed).items():
        assert picture.drawing.height <= theme.SCREEN, name
        assert picture.canvas.height <= 768, name
        assert picture.is_drawing_first != bool(picture.error), name
        assert_readable(picture)


@pytest.mark.parametrize("seed", range(40))
def test_each_picture_fits(seed):
    assert_fits(seed)


@pytest.mark.slow
@pytest.mark.parametrize("hundred", range(1, 10))
def test_many_more_fit(hundred):
    for seed in range(100 * hundred, 100 * hundred + 100):
        assert_fits(seed)
