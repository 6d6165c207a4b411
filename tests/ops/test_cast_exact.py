"""All 625 numeric pairs against the exact reference."""

import numpy as np
import pytest

import toolkit as tk
from tests import exact

FLOAT8 = [name for name in exact.SMALL_FLOATS if name.startswith("float8")]


def assert_matches_reference(source, target, **options):
    x = exact.hard_inputs(source)
    result = tk.cast(x, target, **options)
    assert result.dtype == np.dtype(target)
    if source == target:
        assert result.tobytes() == x.tobytes()
        return
    wrong = [
        (value, got, want)
        for value, got in zip(exact.values_of(x), exact.values_of(result), strict=True)
        if not exact.same(got, want := exact.reference(value, target, **options))
    ]
    assert not wrong, f"{source} to {target}, (value, got, want): {wrong[:5]}"


@pytest.mark.parametrize("target", exact.NUMERIC)
@pytest.mark.parametrize("source", exact.NUMERIC)
def test_every_pair(source, target):
    assert_matches_reference(source, target)


@pytest.mark.parametrize("target", [*FLOAT8, "float4_e2m1fn", "float6_e3m2fn", "float16"])
@pytest.mark.parametrize("source", ["float32", "float64", "int64", "float8_e5m2"])
def test_without_saturation(source, target):
    assert_matches_reference(source, target, saturate=False)


@pytest.mark.parametrize("saturate", [True, False])
@pytest.mark.parametrize("round_mode", ["down", "nearest"])
@pytest.mark.parametrize("source", ["float32", "float64", "uint64", "bfloat16"])
def test_e8m0_round_modes(source, round_mode, saturate):
    assert_matches_reference(source, "float8_e8m0fnu", round_mode=round_mode, saturate=saturate)


@pytest.mark.parametrize("opset", [19, 23, 24])
@pytest.mark.parametrize("target", FLOAT8[:4])
def test_opsets(target, opset):
    assert_matches_reference("float64", target, opset=opset)


@pytest.mark.parametrize("name", ["int2", "int4", "uint2", "uint4"])
@pytest.mark.parametrize("source", ["float32", "float64", "int16", "int64"])
def test_tiny_integers_leave_their_spare_bits_clear(source, name):
    assert tk.cast(exact.hard_inputs(source), name).view("u1").max() == 2 ** int(name[-1]) - 1
