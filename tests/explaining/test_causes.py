"""Several causes at once, and what must not be claimed."""

import ml_dtypes
import numpy as np
import pytest

import toolkit as tk
from tests.explaining import chains
from tests.explaining.quantisers import in_blocks, mxfp4, q4_0, q8_0, symmetric

RNG = np.random.default_rng(0)
W = (RNG.standard_t(6, (160, 64)) * RNG.uniform(0.05, 0.2, (160, 1))).astype("f4")
IMAGE = RNG.integers(256, size=(12, 10, 3)).astype("uint8")
HEADS = RNG.standard_normal((2, 3, 13, 32)).astype("f4")
MEAN, SPREAD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
Q4, Q8, MXFP4 = (in_blocks(rule, 32) for rule in (q4_0, q8_0, mxfp4))


def run(found, got=None):
    return eval(found.code, {"got": found.got if got is None else got, "np": np, "tk": tk})


def rotary(x):
    return x.reshape(-1, 2, 16, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)


def in_q_and_k(x):
    return np.concatenate([rotary(x[:128]), x[128:]])


def sharded(x, count):
    return np.hstack([part.reshape(count, -1) for part in np.split(x, [96, 128])]).reshape(x.shape)


@pytest.mark.parametrize(
    ("expected", "got", "kinds", "words"),
    [
        (W, Q8(rotary(W)), "moved rounded", "two halves within each 32; then the values are rounded to int8 in blocks of 32"),
        (W, Q4(in_q_and_k(W)), "moved rounded", "in 0:128, the two halves are interleaved within each 32; then the values are rounded to int4"),
        (W, np.roll(MXFP4(W.T).T, 5, 0), "moved rounded", "before the move, the values are rounded to float4_e2m1fn in blocks of 32 along axis 0"),
        (W, Q4(W), "rounded", "rounded to int4 in blocks of 32 along axis 1, which leaves a relative RMS error of 0.1."),
        (W, Q4(W * 8), "scaled rounded", "multiplied by about 8; then the values are rounded"),
        (W, Q8(W * RNG.uniform(0.5, 2, 64).astype("f4")), "scaled rounded", "each index of axis 1 are divided by a number each"),
        (W, MXFP4(W.T / 4), "moved scaled rounded", "exchanged; then every element is divided by about 4; then"),
        (W, rotary(W) + 0.01 * RNG.standard_normal(W.shape, "f4"), "moved", "something unknown adds noise"),
        (W * 99, np.trunc(W * 99).T, "moved cast", "exchanged; the values went through an integer type"),
        (IMAGE / np.float32(255), IMAGE[..., ::-1], "moved scaled", "reversed; then every element is multiplied by 255"),
        (IMAGE / np.float32(255), (IMAGE / np.float32(255) - MEAN) / SPREAD, "scaled", "lowered by (0.485, 0.456, 0.406) and then divided by (0.229, 0.224, 0.225)"),
        (IMAGE, ((IMAGE / np.float32(255) - MEAN) / SPREAD)[..., ::-1].transpose(2, 0, 1), "moved scaled", "(123.675, 116.28, 103.53)"),
        (W, in_q_and_k(W), "moved", "along axis 0, in 0:128, the two halves are interleaved within each 32"),
        (W[:, 0], in_q_and_k(W[:, 0]), "moved", "in 0:128, the two halves are interleaved"),
        (W, sharded(W, 4), "moved", "4 shards are joined whole, not piece by piece"),
        (W, sharded(W, 8).T, "moved", "8 shards are joined whole, not piece by piece"),
        (sharded(W, 8), W, "moved", "8 shards are joined piece by piece"),
        (HEADS.repeat(3, 1), np.tile(HEADS, (1, 3, 1, 1)), "moved", "axis 1 is tiled 3 times, where each index should be repeated."),
        (np.tile(HEADS, (1, 2, 1, 1)), HEADS.repeat(2, 1), "moved", "repeated 2 times, where it should be tiled."),
        (IMAGE, IMAGE.reshape(3, 12, 10), "moved", "only reshaped, where the shapes suggest a transpose"),
        (IMAGE > 99, IMAGE <= 99, "scaled", "inverted"),
    ],
)  # fmt: skip
def test_each_cause_is_named_and_the_code_leaves_the_noise(expected, got, kinds, words):
    found = tk.explain(expected, got)
    assert found.kinds == tuple(kinds.split()) and found.kind == found.kinds[0]
    assert words.lower() in str(found).lower()
    wanted = expected.astype(float)
    left = np.linalg.norm(run(found) - wanted) / np.linalg.norm(wanted)
    assert found.noise == pytest.approx(left, abs=1e-6)
    is_lossy = found.kinds[-1] in ("rounded", "cast") or "noise" in words
    assert left < (0.13 if is_lossy else 1e-6)


def test_code_with_several_causes_runs_on_a_torch_tensor():
    torch = pytest.importorskip("torch")
    mask = torch.tensor(IMAGE > 99)
    assert tk.explain(mask, ~mask).code == "~got"
    assert torch.equal(run(tk.explain(mask * 3.0 - 1, mask), mask), mask * 3.0 - 1)
    normal = torch.tensor((IMAGE / np.float32(255) - MEAN) / SPREAD, requires_grad=True)
    for got in normal.flip(2), normal.permute(2, 0, 1).half():
        assert np.allclose(run(tk.explain(IMAGE, got), got).detach(), IMAGE, atol=0.5)
    fused = torch.tensor(in_q_and_k(W))
    assert np.array_equal(run(tk.explain(W, fused), fused), W)


def test_where_holds_only_axes_with_all_the_differences_at_a_few_indices():
    one_head, tokens, both = HEADS.copy(), HEADS.copy(), HEADS.copy()
    one_head[:, 2] = both[:, 2] = HEADS[:, 2] ** 2
    tokens[:, :, [4, 5, 9]] = both[:, :, 4] = 0
    found = tk.explain(HEADS, one_head)
    assert (found.kinds, found.where) == ((), {1: [2]}) and "all in index 2 of axis 1" in str(found)
    assert "all in indices 4:6, 9 of axis 2" in str(tk.explain(HEADS, tokens))
    assert tk.explain(HEADS, both).where == tk.explain(HEADS, HEADS).where == {}
    assert tk.explain(HEADS, HEADS[:1]).where == {}


def test_a_given_tolerance_binds_every_element():
    got = Q4(rotary(W))
    assert tk.explain(W, got, tolerance=0.01).kinds == ()
    assert tk.explain(W, got, tolerance=0.9).kinds == ("moved", "rounded")


def test_nearness_and_too_many_numbers_earn_no_claim():
    rng = np.random.default_rng(1)
    norm = (1 + 0.3 * rng.standard_normal((1, 576))).astype(ml_dtypes.bfloat16).astype("f4")
    other = norm * (1.05 + 0.04 * rng.standard_normal(norm.shape, "f4"))
    ramp = np.linspace(0, 1, 600, dtype="f4").reshape(20, 30)
    for expected, got in [
        (norm, other),
        (norm, Q4(other)),
        (norm, other.T),
        (W, Q4(W + 0.01 * rng.standard_normal(W.shape, "f4"))),
        (W[:, :2], rng.standard_normal((160, 2))),
        (W[:4], W[:4] * rng.uniform(1, 2, 64)),
        (W, W * (np.arange(64) != 7)),
        (W, symmetric(7)(W).clip(0)),
        (ramp, (1 - ramp) ** 1.3),
    ]:
        found = tk.explain(expected, got)
        assert (found.kinds, found.code) == ((), None)
    assert tk.explain(norm, other).noise == pytest.approx(0.064, abs=0.005)


@pytest.mark.parametrize("got", [Q4(W), W * RNG.uniform(0.5, 2, 64).astype("f4")])
def test_what_is_explained_is_still_no_match(got):
    match = tk.match_outputs([W], [got])
    assert match.order == (None,) and not match.agrees
    assert match.suspects[0].explanation.kind in ("rounded", "scaled")
    assert "To fix it: candidate[0]." not in match.verdict and len(match.verdict) < 700


@pytest.mark.parametrize("change", [*chains.CHANGES, "unrelated"])
def test_random_chains_earn_no_false_claim(change):
    score = chains.score(0, 4, change)
    assert not score["false"] and score["found"] >= 3


def test_the_picture_says_what_else_changed_and_draws_the_axis_that_moved():
    picture = tk.explain(W, Q4(in_q_and_k(W))).picture
    texts = " ".join(mark.text for mark in picture.drawing.marks if hasattr(mark, "text"))
    assert picture.title == "Moved and rounded" and "32 values that share a scale" in texts
    assert "All 160 indices of axis 0" in texts and "The values have changed too." in texts
    assert picture.drawing.notes[16 * 64] == "expected[16, 0] is at got[1, 0]"
    rounded = tk.explain(W, Q4(W)).picture
    assert not any("✗" in getattr(mark, "text", "") for mark in rounded.drawing.marks)


@pytest.mark.parametrize("how", [{"to": "int4", "block": 32}, {"to": "uint4", "block": 128}])
def test_a_factor_for_each_column_is_found_under_four_bits(how):
    """As AWQ leaves a weight. The same with noise before the rounding is not rounding alone."""
    random = np.random.default_rng(5)
    weight = random.standard_t(6, (256, 384)).astype("f4")
    scaled = weight * random.uniform(0.5, 2, 384).astype("f4")
    noisy = scaled + random.normal(0, 0.1, weight.shape).astype("f4")
    got, trained = (tk.dequantize(tk.quantize(x, **how)) for x in (scaled, noisy))
    assert tk.explain(weight, got).kinds == ("scaled", "rounded")
    assert tk.explain(weight, trained).kinds == ()
