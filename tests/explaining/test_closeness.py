import numpy as np
import pytest

import toolkit as tk
from tensorglass.explaining.closeness import measure, relative_error
from toolkit.formats import FORMATS

BOXES = np.float32([[320, 240, 100, 80, 0.9], [500, 400, 60, 90, 0.8]])


@pytest.mark.parametrize(
    ("expected", "scores", "column"),
    [(BOXES, 0, (1, 4)), (BOXES, 0.3, (1, 4)), (BOXES[:1], 0, (1, 4)), (BOXES[0], 0, (0, 4))],
)
def test_a_small_column_cannot_hide_beside_large_ones(expected, scores, column):
    got = expected.astype("f2")
    assert measure(expected, got).agrees
    got[..., 4] = scores
    found = measure(expected, got)
    assert not found.agrees and found.column == column and found.worst[-1] == 4


@pytest.mark.parametrize("shape", [(2, 1000), (1, 10), (3, 3), (8, 5), (64, 256, 8)])
def test_float16_noise_agrees_at_any_size(shape):
    random = np.random.default_rng(0)
    for _ in range(100 if np.prod(shape) < 5000 else 1):
        x = random.normal(size=shape).astype("f4")
        noise = random.standard_t(4, shape) if x.size > 5000 else random.normal(size=shape)
        assert measure(x, (x + 0.0015 * noise * x.std()).astype("f2")).agrees


def test_a_few_elements_may_stray_but_not_far_and_not_past_a_given_tolerance():
    x = np.random.default_rng(0).normal(size=(100, 100)).astype("f4")
    got = x.astype("f2")
    got[3, 7] += 0.1
    found = measure(x, got)
    assert found.agrees and (found.worst, found.share) == ((3, 7), 1e-4)
    assert found.rms == pytest.approx(np.linalg.norm(got - x) / np.linalg.norm(x), rel=1e-3)
    assert not measure(x, got, found.tolerance).agrees
    assert measure(x, got.astype("f4"), precision=FORMATS["float16"]).agrees
    for wrong in (3, np.nan, np.inf):
        got[3, 7] += wrong
        assert not measure(x, got).agrees


@pytest.mark.parametrize(
    ("expected", "got", "agrees"),
    [
        (np.int64([2**60]), np.uint64([2**60 + 1]), False), (np.int64([3]), tk.cast([3], "int4"), True),
        (np.array(["a"]), np.array(["a"], object), True), (np.array(["1"]), np.array([1.0]), False),
        (np.array(1.0), np.array(2.0), False), (np.array(1), np.array(2), False), (np.array([1j]), np.array([-1j]), False),
        (np.float32([np.nan, np.inf, 1]), np.float16([np.nan, np.inf, 1]), True), (np.zeros(3), np.ones(3), False),
        (np.float32([-3e38, 1]), np.float16([-65504, 1]), True), (np.float32([-1e9, 1]), np.float32([-1e9, 2]), False),
        (np.float32([3e38]), np.float32([-3e38]), False), (np.array([True]), np.float32([1]), True),
    ],
)  # fmt: skip
def test_every_kind_of_value(expected, got, agrees):
    assert measure(expected, got).agrees is agrees


@pytest.mark.parametrize("mask", [-9984, -10_000, -1e9])
def test_no_usual_mask_hides_the_error_beside_it(mask):
    found = measure(np.float32([1, 2, 3, mask]), np.float32([3, 2, 1, mask]))
    assert found.rms == pytest.approx((8 / 14) ** 0.5)


@pytest.mark.parametrize(
    ("got", "expected", "error"),
    [([3, 5], [3, 4], 0.2), ([0, 0], [0, 0], 0), ([1], [0], np.inf), ([1, 2], [1], np.inf), ([np.nan, 1], [2, 1], np.inf),
     ([np.nan, np.inf, 3, 5], [np.nan, np.inf, 3, 4], 0.2), ([3e30, 5e30], [3e30, 4e30], 0.2), ([3e-30, 5e-30], [3e-30, 4e-30], 0.2)],
)  # fmt: skip
def test_relative_error(got, expected, error):
    assert relative_error(np.float32(got), np.float32(expected)) == pytest.approx(error)


LARGEST = np.finfo("f4").max


@pytest.mark.parametrize(
    ("expected", "got", "agrees"),
    [
        (np.float32([-20000, 1, 2]), np.float32([-20000.002, 1, 2]), True),
        (np.float32([-20000, -20001]), np.float32([-20000.002, -20001]), True),
        (np.float32([-20000, 1, 2]), np.float32([-25000, 1, 2]), False),
        (np.int64([50256, 50257]), np.float32([50257, 50256]), False),
        (np.float32([40005, 3]), np.int32([40000, 3]), False),
        (np.int64([40000, 64]), np.float16([40032, 64]), False),
        (np.int64([50256, 50257]), np.float16([50256, 50257]), True),
        (np.int64([255, 3]), np.float32([254.99998, 3]), True),
        (np.int64([2**40 + 1]), np.float32([2**40]), True),
        (np.float32([np.inf, 1]), np.float32([LARGEST, 1]), False),
        (np.float32([LARGEST, 1]), np.float64([np.inf, 1]), False),
        (np.float32([-np.inf, 1]), np.float32([-LARGEST, 1]), True),
        (np.float32([9e4, 1]), np.float16([np.inf, 1]), True),
    ],
)
def test_large_negatives_whole_numbers_and_infinity(expected, got, agrees):
    assert measure(expected, got).agrees is agrees
    assert (tk.match_outputs([expected], [got]).order == (0,)) is agrees
    assert agrees or tk.explain(expected, got).kind != "same"


def test_a_large_negative_is_an_ordinary_value_unless_both_hold_it():
    x = np.random.default_rng(0).standard_normal(100).astype("f4")
    assert measure(x - 20000, x - 25000).rms == pytest.approx(0.25, rel=1e-3)
    assert measure(x - 20000, (x - 20000) * np.float32(1.00001)).agrees
