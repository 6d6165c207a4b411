"""A recipe is right if it converts *other* weights as the true conversion does."""

from types import MappingProxyType

import numpy as np
import pytest

import toolkit as tk
from tensorglass.scene import theme
from tests.checkpoints.mapping.conversions import (
    BF16,
    MOVES,
    by_group,
    cat,
    factors,
    int4,
    random_chain,
    rotary,
    weights,
)  # fmt: skip
from tests.explaining.quantisers import QUANTISERS

REFERENCE, OTHER = weights(0), weights(1)


def run_script(mapping, given):
    names = {}
    exec(mapping.script, names)
    return names["convert"](given)


def assert_converts(mapping, given, wanted, tolerance=2e-5):
    applied, scripted = mapping.apply(given), run_script(mapping, given)
    assert set(applied) == set(scripted) == set(wanted)
    for name, x in wanted.items():
        np.testing.assert_array_equal(applied[name], scripted[name], strict=True)
        assert (applied[name].shape, applied[name].dtype) == (x.shape, x.dtype)
        np.testing.assert_allclose(applied[name].astype("f4"), x.astype("f4"), tolerance, 1e-7)


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(BF16, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", MOVES)
def test_a_conversion_is_named_and_repeated(case, dtype):
    convert, words = MOVES[case]
    reference, other = weights(0, dtype), weights(1, dtype)
    mapping = tk.map_weights(reference, {"x": convert(reference)})
    assert words in str(mapping.recipes["x"])
    assert mapping.recipes["x"].noise < 1e-6 and not mapping.recipes["x"].is_guess
    assert_converts(mapping, other, {"x": convert(other)})
    assert mapping.picture.drawing.steps and mapping.picture.drawing.width <= theme.ROOM


ROUNDED = [
    case
    for case, (convert, _) in MOVES.items()
    if convert(REFERENCE).ndim == 2 and "float" not in case
]


@pytest.mark.parametrize("case", ROUNDED)
def test_a_conversion_is_found_through_4_bits(case):
    convert, _ = MOVES[case]
    with np.errstate(invalid="ignore"):
        got = np.nan_to_num(int4(convert(REFERENCE)))
    mapping = tk.map_weights(REFERENCE, {"x": got})
    recipe = mapping.recipes["x"]
    assert "int4" in recipe.rounding and 0.05 < recipe.noise < 0.15
    assert "does not quantise" in mapping.script
    assert_converts(mapping, OTHER, {"x": convert(OTHER)}, 0.3 if "factor" in case else 2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("grid", QUANTISERS)
def test_weights_that_were_rounded_first_and_then_moved(grid):
    q, k = (QUANTISERS[grid](REFERENCE[name]) for name in "qk")
    recipe = tk.map_weights(REFERENCE, {"x": cat([rotary(q), k]).T}).recipes["x"]
    assert recipe.sources == ("q", "k") and "rounded" in recipe.rounding


@pytest.mark.parametrize("seed", range(15))
def test_random_chains(seed):
    convert, sources = random_chain(np.random.default_rng(seed))
    got = convert(REFERENCE)
    mapping = tk.map_weights(REFERENCE, {"x": [got, got.astype(BF16), int4(got)][seed % 3]})
    assert set(mapping.recipes["x"].sources) == sources
    assert_converts(mapping, OTHER, {"x": convert(OTHER).astype(BF16 if seed % 3 == 1 else "f4")})


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_a_bias_follows_its_weight(dtype):
    def convert(w):
        return {
            f"qkv{end}": by_group([rotary(w[f"q{end}"]), rotary(w[f"k{end}"]), w[f"v{end}"]], 2)
            for end in ("", "_bias")
        }

    reference, other = weights(0, dtype), weights(1, dtype)
    assert_converts(tk.map_weights(reference, convert(reference)), other, convert(other))


def test_rows_that_are_equal_or_zero_follow_the_pattern():
    reference = weights(0)
    reference["q"][5:9] = 0
    reference["q"][[20, 21, 40, 63]] = reference["q"][19]
    reference["embed"][0] = 0

    def convert(w):
        return {"q": rotary(w["q"]), "embed": np.pad(w["embed"], ((0, 6), (0, 0)))}

    assert_converts(tk.map_weights(reference, convert(reference)), OTHER, convert(OTHER))


def test_small_counting_tensors():
    reference = {"q": np.arange(12.0).reshape(3, 4), "k": np.arange(12.0, 24).reshape(3, 4)}
    mapping = tk.map_weights(reference, {"x": cat([reference["k"], reference["q"]]).T})
    assert str(mapping.recipes["x"]) == "k and q joined on axis 0; transposed"


def test_unrelated_weights_have_no_recipes():
    plain = {"ones": np.ones(64, "f4"), "zeros": np.zeros(64, "f4")}
    candidate = {case: convert(OTHER) for case, (convert, _) in list(MOVES.items())[::5]} | plain
    mapping = tk.map_weights(REFERENCE | plain, candidate)
    assert not mapping.recipes and mapping.unexplained == list(candidate)
    assert mapping.unused == [*REFERENCE, *plain]


@pytest.mark.parametrize("dtype", [BF16, pytest.param(np.float32, marks=pytest.mark.slow)])
@pytest.mark.parametrize("change", [0.003, pytest.param(0.2, marks=pytest.mark.slow)])
def test_weights_that_were_trained_further_are_near_but_have_no_recipe(change, dtype):
    trained = {
        name: (
            x
            + change
            * OTHER[name]
            * (OTHER["norm"] - 1 if name == "norm" else 1)
            * (20 if name == "norm" else 1)
        ).T
        for name, x in REFERENCE.items()
    }
    mapping = tk.map_weights(
        weights(0, dtype), {name: x.astype(dtype) for name, x in trained.items()}
    )
    assert not mapping.recipes
    assert "down (transposed)" in mapping.notes["down"]


@pytest.mark.parametrize("rounded", [np.copy, int4])
def test_one_wrong_element_or_a_few_new_rows_leave_no_recipe(rounded):
    damaged = REFERENCE["q"].copy()
    damaged[3, 5] += 0.1
    longer = cat([REFERENCE["embed"], OTHER["k"][:4]])
    mapping = tk.map_weights(REFERENCE, {"damaged": rounded(damaged), "longer": rounded(longer)})
    assert not mapping.recipes
    assert "4 rows in 250:254" in mapping.notes["longer"]
    assert rounded is int4 or "all but 1 element" in mapping.notes["damaged"]


def test_fitted_factors_are_declared():
    mapping = tk.map_weights(REFERENCE, {"x": REFERENCE["up"] * factors(64)})
    assert "fitted to these two checkpoints" in mapping.script


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_batch_norm_that_was_folded_into_a_convolution(has_bias):
    def layer(seed):
        vectors = np.random.default_rng(seed).uniform(0.1, 2, (5, 32)).astype("f4")
        return {
            "conv": weights(seed)["conv"],
            **dict(zip(["bias", "gamma", "beta", "mean", "var"], vectors, strict=True)),
        }

    def fold(w):
        scale = w["gamma"] / np.sqrt(w["var"] + 1e-3)
        return {
            "w": w["conv"] * scale[:, None, None, None],
            "b": (w["bias"] * has_bias - w["mean"]) * scale + w["beta"],
        }

    mapping = tk.map_weights(layer(0), fold(layer(0)))
    assert mapping.unused == ([] if has_bias else ["bias"])
    assert_converts(mapping, layer(1), fold(layer(1)), 1e-4)


@pytest.mark.parametrize(
    ("layout", "change", "is_found"),
    [("GPTQ", 0.06, True), ("GPTQ", 0.3, False), ("Q4_0", 0.06, False)],
)
def test_only_a_quantiser_that_searches_may_miss_the_nearest_level(layout, change, is_found):
    class Stored(dict):
        stored_as = MappingProxyType({"x": layout})

    mapping = tk.map_weights(REFERENCE, Stored(x=int4(REFERENCE["up"] + change * OTHER["up"])))
    assert ("x" in mapping.recipes) == is_found
    assert ("would not show" if is_found else "away from up") in str(mapping)
