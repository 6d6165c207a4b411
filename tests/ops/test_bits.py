import numpy as np
import pytest
from hypothesis import given
from onnx import numpy_helper

import toolkit as tk
from tests.exact import NUMERIC
from tests.tensors import random_bits, same_bits, storages, stored, tensors

PACKED = ["int2", "uint2", "int4", "uint4", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"]


@given(x=tensors([*NUMERIC, *PACKED * 3, "complex64"], least_rank=0), storage=storages)
def test_unpack_undoes_pack(device, x, storage):
    raw = tk.pack(stored(x, storage), device=device)
    assert raw.dtype == np.uint8 and raw.ndim == 1
    assert same_bits(tk.unpack(raw, x.dtype, x.shape, device=device), x)


@pytest.mark.parametrize("name", PACKED[:5])
def test_bytes_are_those_of_an_onnx_file(device, name):
    x = random_bits((3, 7), name)
    assert tk.pack(x, device=device).tobytes() == numpy_helper.from_array(x).raw_data


def test_first_element_in_the_lowest_bits(device):
    assert tk.pack(tk.cast([1, -2, 3], "int4"), device=device).tobytes() == b"\xe1\x03"
    sixes = np.uint8([1, 2, 3, 63, 5]).view("float6_e2m3fn")
    want = 1 | 2 << 6 | 3 << 12 | 63 << 18 | 5 << 24
    assert tk.pack(sixes, device=device).tobytes() == want.to_bytes(4, "little")


@pytest.mark.parametrize("name", ["int2", "uint4", "float6_e3m2fn"])
def test_large_tensors_pack_on_several_threads(name):
    x = random_bits([5_000_003], name)
    assert same_bits(tk.unpack(tk.pack(x).tobytes(), name, x.shape), x)


def test_bitcast(device):
    assert tk.bitcast(np.array([1.0, -0.0], ">f4"), "uint32", device=device).tolist() == [
        0x3F80_0000,
        0x8000_0000,
    ]
    assert tk.bitcast(tk.cast([-1], "int4"), "uint4", device=device).tolist() == [15]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tk.bitcast(np.int8([1]), "int4"), "8 bits but int4 has 4"),
        (lambda: tk.pack(["a"]), "no bit pattern"),
        (lambda: tk.unpack(b"ab", "int4", 5), "takes 3 bytes"),
        (lambda: tk.unpack(np.zeros(2), "int4", 4), "uint8"),
        (lambda: tk.unpack(b"", "int4", -1), "0 or more"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(tk.ToolkitError, match=message):
        call()


@pytest.mark.parametrize("word", ["int8", "uint16", "int32", ">u4"])
@pytest.mark.parametrize("count", [15, 16])
def test_words_are_unpacked_from_their_lowest_bits(device, word, count):
    words = np.uint32([0x76543210, 0xFEDCBA98]).view(np.dtype(word).name).astype(word)
    assert tk.unpack(words, "uint4", count, device=device).tolist() == list(range(count))


def test_only_the_last_word_may_be_part_full(device):
    words = np.int32([[0x76543210], [0x98]])
    assert tk.unpack(words, "uint4", (2, 5), device=device).ravel().tolist() == list(range(10))
    with pytest.raises(tk.ToolkitError, match="takes 4 bytes, but raw has 8"):
        tk.unpack(words, "uint4", 8, device=device)
