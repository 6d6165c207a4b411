import ml_dtypes
import numpy as np
import pytest

from tensorglass.explaining.rounding import find_rounding
from tests.explaining.quantisers import QUANTISERS, symmetric

RNG = np.random.default_rng(0)
WEIGHT = (RNG.standard_t(6, (160, 192)) * RNG.uniform(0.05, 0.2, (160, 1))).astype("f4")


@pytest.mark.parametrize("stored", ["f4", "f2", ml_dtypes.bfloat16])
@pytest.mark.parametrize("words", QUANTISERS)
def test_each_grid_is_named(words, stored):
    got = QUANTISERS[words](WEIGHT).astype(stored)
    found = find_rounding(WEIGHT, got)
    assert str(found).startswith(f"rounded to {words}")
    error = np.linalg.norm(got.astype("f4") - WEIGHT) / np.linalg.norm(WEIGHT)
    assert found.noise == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize("words", QUANTISERS)
def test_a_grid_near_other_values_is_not_their_rounding(words):
    quantise, rng = QUANTISERS[words], np.random.default_rng(1)
    got = quantise(WEIGHT)
    noise = (got - WEIGHT).std() * rng.standard_normal(WEIGHT.shape, "f4")
    one_row_lost = got * (np.arange(160) != 70)[:, None]
    for wrong in (quantise(WEIGHT + noise), WEIGHT + noise, got.clip(0), one_row_lost, got * 1.2):
        assert find_rounding(WEIGHT, wrong) is None


def test_near_values_in_a_narrow_type_are_not_on_a_grid():
    rng = np.random.default_rng(2)
    for spread in (0.002, 0.01, 0.1):
        a, b = (1 + spread * rng.standard_normal((2, 576))).astype(ml_dtypes.bfloat16)
        assert find_rounding(a, b) is None
    ids = rng.integers(200, size=500)
    assert find_rounding(ids, ids + rng.integers(2, size=500)) is None
    assert find_rounding(WEIGHT, WEIGHT) is None


def test_clipping_is_counted():
    step = np.quantile(abs(WEIGHT), 0.995) / 127
    found = find_rounding(WEIGHT, np.round(WEIGHT / step).clip(-127, 127) * step)
    assert found.clipped == pytest.approx(np.count_nonzero(abs(WEIGHT) > 129 * step), abs=1)


def test_an_infinity_must_be_on_both_sides():
    expected, got = WEIGHT.copy(), symmetric(7)(WEIGHT)
    got[0, 0] = -np.inf
    assert find_rounding(expected, got) is None
    expected[0, 0] = -np.inf
    assert find_rounding(expected, got).grid == "int4"
