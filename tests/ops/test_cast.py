from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import toolkit as tk
from tests.exact import NUMERIC
from tests.tensors import random_bits, same_bits, storages, stored, tensors
from toolkit.kernels import streaming

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("x", "to", "options", "want"),
    [
        (np.float32([NAN, INF, 3e9]), "int32", {}, [0, 2**31 - 1, 2**31 - 1]),
        (np.float64([2049.00001]), "float16", {}, [2050]),
        ([464, 470, INF], "e4m3fn", {}, [448, 448, 448]),
        ([70000], "e5m2", {}, [57344]),
        ([INF], "e4m3fnuz", {"opset": 21}, [NAN]),
        ([INF], "e4m3fnuz", {"opset": 24}, [240]),
        ([0.5, 1.5, 2.5], "int4", {}, [0, 2, 2]),
        (np.float32([-3.4e38]), "float16", {}, [-INF]),
    ],
)
def test_where_the_frameworks_disagree(device, x, to, options, want):
    np.testing.assert_array_equal(tk.cast(x, to, device=device, **options).astype(float), want)


@given(x=tensors(NUMERIC, least_rank=0), storage=storages, to=st.sampled_from(NUMERIC))
def test_storage_makes_no_difference(device, x, storage, to):
    want = tk.cast(x.reshape(-1), to).reshape(x.shape)
    assert same_bits(tk.cast(stored(x, storage), to, device=device), want)


@pytest.mark.parametrize(
    ("source", "to"),
    [
        ("float32", "e4m3"), ("float32", "float16"), ("float32", "bfloat16"), ("int8", "float64"),
        ("bfloat16", "e5m2"), ("float64", "float16"), ("float8_e5m2", "int64"),
    ],
)  # fmt: skip
def test_a_large_tensor_is_cast_as_its_parts_are(source, to):
    x = random_bits([9_000_011], source)
    parts = [tk.cast(part, to) for part in np.array_split(x, 700)]
    assert same_bits(tk.cast(x, to), np.concatenate(parts))


@pytest.mark.parametrize(
    ("source", "to"), [("float64", "float16"), ("float32", "uint8"), ("uint8", "float64")]
)
def test_streamed_casts_fill_out_and_nothing_else(monkeypatch, source, to):
    x = random_bits([2049], source)
    want = tk.cast(x, to)
    monkeypatch.setattr(streaming, "STREAMS", True)
    monkeypatch.setattr(streaming, "BYTES_WORTH_STREAMING", 1)
    for start, length in product([1, 8, 63], [1, 127, 128, 1025, 2049]):
        memory = np.ones(2200, to)
        out = tk.cast(x[:length], to, out=memory[start : start + length])
        assert same_bits(out, want[:length])
        out[:] = 1
        assert (memory == 1).all()


def test_out_that_overlaps_the_input(device):
    memory = np.zeros(64, np.float32)
    memory.view(np.uint8)[:64] = range(64)
    assert tk.cast(memory.view(np.uint8)[:64], "float32", out=memory, device=device) is memory
    assert memory.tolist() == list(range(64))


def test_the_same_type_gives_a_copy():
    x = np.arange(3.0)
    assert not np.shares_memory(tk.cast(x, "float64"), x)


def test_refused_text_leaves_out_untouched():
    out = np.full(2, 7)
    with pytest.raises(tk.ToolkitError, match="index 1"):
        tk.cast(["1", "x"], "int64", out=out)
    assert out.tolist() == [7, 7]


@pytest.mark.parametrize(
    ("to", "name"),
    [
        ("FLOAT", "float32"), ("Double", "float64"), ("FP16", "float16"), (17, "float8_e4m3fn"),
        ("FLOAT8E4M3FN", "float8_e4m3fn"), (np.dtype(">i2"), "int16"), (float, "float64"),
        ("torch.bfloat16", "bfloat16"), (str, "object"),
    ],
)  # fmt: skip
def test_ways_to_name_a_type(to, name):
    assert tk.cast([1], to).dtype == np.dtype(name)


@pytest.mark.parametrize(
    ("x", "to", "options", "message"),
    [
        ([1], "float", {}, "'float32' or 'float64'"),
        ([1], "bflaot16", {}, "Did you mean 'bfloat16'"),
        ([1], "fp8", {}, "several types. Choose one of float8_e4m3fn, float8_e4m3fnuz,"),
        ([1], "float6", {}, "several types. Choose one of float6_e2m3fn, float6_e3m2fn.$"),
        ([1], "complex64", {}, "not a type that ONNX casts to"),
        ([1j], "float32", {}, "x.real"),
        ([1], "int4", {"opset": 20}, "opset 21 or later"),
        (["1"], "int8", {"opset": 8}, "opset 9 or later"),
        ([1], "e8m0", {"round_mode": "even"}, "'nearest'"),
        ([1], "e4m3", {"saturate": "no"}, "True or False"),
        ([1], "int8", {"out": np.zeros(2, "i1")}, r"shape \(1,\)"),
        ([1], "int8", {"out": [0]}, "in place"),
        ([1], "uint8", {"out": np.frombuffer(b"a", "u1")}, "read-only"),
    ],
)
def test_refusals(x, to, options, message):
    with pytest.raises(tk.ToolkitError, match=message):
        tk.cast(x, to, **options)


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    x = torch.tensor([[0.5, -3.0], [1.5, 8.0]], requires_grad=True)
    for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn):
        assert tk.cast(x.to(dtype).T, torch.float64).tolist() == x.T.tolist()
        assert tk.split(x.to(dtype), 2)[1].dtype.name == str(dtype).removeprefix("torch.")
    out = torch.empty(2, 2, dtype=torch.bfloat16)
    assert tk.cast(x, "bf16", out=out) is out and out.tolist() == x.tolist()


@pytest.mark.parametrize("to", ["uint64", "int64", "int8", "float32", "string"])
@pytest.mark.parametrize(
    "numbers",
    [[2**63 + 1, 5], [2**64 - 1, -1], [2**53 + 1, 0.5], [np.uint64(2**60 + 1), np.int8(-1)]],
)
def test_a_list_is_cast_as_each_number_alone(numbers, to):
    assert tk.cast([numbers], to).tolist() == [[tk.cast(number, to).item() for number in numbers]]


def test_what_a_list_or_a_frame_would_lose_is_refused():
    masked = np.ma.array([1, 2], mask=[0, 1])
    for x in ([masked], [[1, np.ma.masked]]):
        with pytest.raises(tk.ToolkitError, match="mask"):
            tk.cast(x, "int8")
    with pytest.raises(tk.ToolkitError, match="no one type holds") as refused:
        tk.split([2**64 - 1, -1], 2)
    assert (refused.value.call, refused.value.mend) == (
        "split",
        "Say which you want, with tk.cast.",
    )
    pandas = pytest.importorskip("pandas")
    holed = pandas.Series([1, None], dtype="Int64")
    for x in (holed, holed.to_frame(), holed.array, [1, pandas.NA]):
        with pytest.raises(tk.ToolkitError, match=r"pd\.NA"):
            tk.cast(x, "int8")
    assert tk.cast(pandas.DataFrame({"a": [2**53 + 1], "b": [1.5]}), "int64").tolist() == [
        [2**53 + 1, 1]
    ]


def test_a_lazily_negated_out_is_refused():
    torch = pytest.importorskip("torch")
    conjugate = torch.zeros(2, dtype=torch.complex64).conj()
    for x, out in ((np.ones(2, "c8"), conjugate), (np.ones(2, "f4"), conjugate.imag)):
        with pytest.raises(tk.ToolkitError, match="conjugated or negated"):
            tk.cat([x], out=out)


@pytest.mark.filterwarnings("error")
def test_an_option_that_is_ignored_is_warned_of():
    for to, option in [
        ("int8", {"round_mode": "nearest"}),
        ("int8", {"round_mode": "up"}),
        ("int4", {"saturate": True}),
        ("f16", {"saturate": 1}),
        ("fp4", {"saturate": False}),
    ]:
        with pytest.warns(UserWarning, match=r"ignores.*tk\.quantize"):
            got = tk.cast([0.9, 1e9], to, **option)
        assert same_bits(got, tk.cast([0.9, 1e9], to))
    tk.cast([1.0], "e8m0", saturate=True, round_mode="down")
    tk.cast([1.0], "int8", saturate=True)
