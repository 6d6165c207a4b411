import math
import re
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import toolkit as tk
from tests import exact

STORAGES = ["U", ">U40", "S", object, np.dtypes.StringDType()]
GRAMMAR = re.compile(r"\s*[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)\s*", re.I | re.A)


def spelled(value):
    if not np.isfinite(value):
        return "NaN" if np.isnan(value) else "INF" if value > 0 else "-INF"
    return np.format_float_positional(value, unique=True, trim="-")


@pytest.mark.parametrize("name", ["float32", "float64", *exact.SMALL_FLOATS])
def test_floats_print_with_the_fewest_digits_and_read_back(name):
    x = exact.hard_inputs(name)
    if name == "float64":
        x = np.concatenate([x, 2.0 ** np.arange(-1074, 1024), 10.0 ** np.arange(-323, 309)])
    texts = tk.cast(x, "string")
    wide = np.array(exact.values_of(x), "f8" if name == "float64" else "f4")
    assert texts.dtype == object
    assert texts.tolist() == [spelled(value) for value in wide]
    back = tk.cast(texts, name, saturate=False, round_mode="nearest")
    pairs = zip(exact.values_of(back), exact.values_of(x), strict=True)
    # e8m0 refuses to round into its range, and the digits of its limits lie a hair outside it.
    limits = (2.0**-127, 2.0**127) if name == "float8_e8m0fnu" else ()
    assert all(exact.same(got, want) or want in limits for got, want in pairs)


@pytest.mark.parametrize("name", ["bool", *exact.INTEGERS])
def test_integers_print_and_read_back(name):
    x = exact.hard_inputs(name)
    texts = tk.cast(x, "string")
    assert texts.tolist() == [str(value) for value in exact.values_of(x)]
    assert tk.cast(texts, name).tobytes() == x.tobytes()


@pytest.fixture(scope="module")
def near_ties():
    """Decimal texts at ties and a hair from them, each with its exact value."""
    points = [v for v in exact.hard_inputs("float64")[::7].tolist() if 0 < abs(v) < math.inf]
    ties = [Fraction(v) + Fraction(math.ulp(v)) / 2 for v in points[::3]]
    texts = []
    for value in [*map(Fraction, points), *ties]:
        places = value.denominator.bit_length() + 25
        texts += [f"{int(value * 10**places) + hair}e-{places}" for hair in (-1, 0, 1)]
    return {text: Fraction(text) for text in texts}


@pytest.mark.parametrize("name", ["float32", "float64", *exact.SMALL_FLOATS])
def test_text_is_rounded_once_even_a_hair_from_a_tie(name, near_ties):
    got = exact.values_of(tk.cast(np.array(list(near_ties), object), name))
    wrong = [
        text
        for (text, number), value in zip(near_ties.items(), got, strict=True)
        if not exact.same(value, exact.reference(number, name))
    ]
    assert not wrong


def test_everyday_decimals_agree_with_python():
    rng = np.random.default_rng(0)
    digits = rng.integers(0, 2**63, 40_000) >> rng.integers(0, 63, 40_000)
    texts = [f"{d}e{p}" for d, p in zip(digits, rng.integers(-350, 320, 40_000), strict=True)]
    texts += [f"{value:.25f}" for value in rng.random(5000)]
    assert tk.cast(texts, "float64").tolist() == list(map(float, texts))


@settings(max_examples=1500)
@given(
    st.text("0123456789+-.eE \t\0_xinfaNty,\u0661\xa0", max_size=8)
    | st.from_regex(r" ?[+-]?[0-9]{0,24}\.?[0-9]{0,24}([eE][+-]?[0-9]{1,3})? ?", fullmatch=True)
)
def test_any_text_is_read_exactly_or_refused(text):
    x = np.array(["1", text], object)
    if not GRAMMAR.fullmatch(text):
        with pytest.raises(tk.ToolkitError, match=r"index 1 .* not a number"):
            tk.cast(x, "float64")
        return
    assert exact.same(tk.cast(x, "float64")[1].item(), float(text))
    number = Decimal(text.strip())
    assert tk.cast(x, "bool")[1] == (number != 0)
    for name in ("int64", "uint64", "int4"):
        low, high = exact.integer_range(name)
        if number.is_finite() and low - 1 < number < high + 1:
            assert int(tk.cast(x, name)[1]) == int(number)
        else:
            with pytest.raises(tk.ToolkitError, match=f"does not fit {name}"):
                tk.cast(x, name)


@pytest.mark.parametrize("storage", STORAGES, ids=str)
def test_every_way_of_storing_text(storage):
    x = np.array([[" 1e3 ", "-INF"], ["+.5", "Infinity"]], storage)
    assert tk.cast(x.T, "float16").tolist() == [[1000, 0.5], [-math.inf, math.inf]]
    assert tk.cast(x, "string").tolist() == [[" 1e3 ", "-INF"], ["+.5", "Infinity"]]
    assert tk.cast(x[:0], "int8").shape == (0, 2)
    assert tk.cast(x[0, 0, ...], "int16") == 1000
    for bad in ["", "1,5", "1_0", "0x10", "12abc", "1e", "1e+", ".", "- 1", "true", "1\0002"]:
        with pytest.raises(tk.ToolkitError, match=r"index \(0, 1\) is " + re.escape(repr(bad))):
            tk.cast(np.array([["1", bad]], storage), "float32")


def test_a_wide_character_is_not_read_as_its_low_byte():
    with pytest.raises(tk.ToolkitError, match="not a number"):
        tk.cast(np.array([chr(0x131)]), "int8")


def test_absurd_text_is_answered():
    texts = [
        "1e" + "9" * 5000,
        "-1e-" + "9" * 5000,
        "0e999999999",
        "0." + "0" * 10**6 + "1e1000001",
    ]
    assert tk.cast(np.array(texts, object), "float32").tolist() == [math.inf, 0, 0, 1]
    assert tk.cast(np.array(texts[1:], object), "int8").tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("text", "name"),
    [("256", "uint8"), ("-1", "uint8"), ("18446744073709551616", "uint64"), ("nan", "int8"),
     ("9223372036854775808", "int64"), ("1e20", "uint64"), ("2", "int2")],
)  # fmt: skip
def test_text_that_does_not_fit_is_refused(text, name):
    with pytest.raises(tk.ToolkitError, match="does not fit"):
        tk.cast([text], name)


def test_object_arrays_hold_str_or_utf8_bytes():
    assert tk.cast(np.array([b"2", "3"], object), "int8").tolist() == [2, 3]
    assert tk.cast(np.array(["é".encode()]), "string").tolist() == ["é"]
    with pytest.raises(tk.ToolkitError, match="index 1 is None"):
        tk.cast(np.array(["1", None]), "float32")
    with pytest.raises(tk.ToolkitError, match="not UTF-8"):
        tk.cast(np.array([b"\xff"]), "string")


def test_a_refusal_leaves_out_untouched():
    out = np.full(20_000, 7, "i4")
    with pytest.raises(tk.ToolkitError, match="index 19999"):
        tk.cast(["1"] * 19_999 + ["x"], "int32", out=out)
    assert (out == 7).all()
