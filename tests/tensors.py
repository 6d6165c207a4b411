"""Hypothesis strategies for tensors of every type, stored in every way."""

import numpy as np
from hypothesis import strategies as st

from tests.exact import NUMERIC

FIXED_WIDTH = [*NUMERIC, "complex64", "complex128", "datetime64[s]", "S3", "u1,<u2"]
STORAGE = ["plain", "fortran", "reversed", "gaps", "swapped", "unaligned", "read-only"]


def random_bits(shape, dtype, seed=0):
    dtype = np.dtype(dtype)
    size = int(np.prod(shape, dtype=int)) * dtype.itemsize
    raw = np.random.default_rng(seed).integers(0, 256, size, dtype=np.uint8)
    narrow = {"bool": 1, "int2": 3, "int4": 15, "float4": 15, "float6": 63}
    raw &= narrow.get(dtype.name.removeprefix("u").split("_")[0], 255)
    return raw.view(dtype).reshape(shape)


def stored(x, how):
    """The same elements, laid out another way."""
    if how == "fortran":
        return x.copy(order="F")
    if how == "reversed" and x.ndim:
        return x[::-1].copy()[::-1]
    if how == "gaps" and x.ndim:
        return np.repeat(x, 2, axis=-1)[..., ::2]
    if how == "swapped" and (x.dtype.kind in "iufc" or x.dtype.name == "bfloat16"):
        word = x.itemsize // (2 if x.dtype.kind == "c" else 1)
        swapped = x.reshape(-1).view(f"u{word}").byteswap()
        return swapped.view(x.dtype.newbyteorder()).reshape(x.shape) if word > 1 else x
    if how == "unaligned":
        return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)
    x = x.copy()
    x.flags.writeable = how != "read-only"
    return x


def same_bits(got, want):
    return (got.shape, got.dtype, got.tobytes()) == (want.shape, want.dtype, want.tobytes())


@st.composite
def tensors(draw, dtypes=FIXED_WIDTH, least_rank=1):
    shape = draw(st.lists(st.integers(0, 5), min_size=least_rank, max_size=4))
    return random_bits(shape, draw(st.sampled_from(dtypes)), draw(st.integers(0, 99)))


storages = st.sampled_from(STORAGE)
