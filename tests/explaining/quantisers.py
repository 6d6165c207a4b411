"""Quantise and dequantise a matrix, in plain NumPy that shares no code with what it tests."""

import ml_dtypes
import numpy as np


def in_blocks(rule, size):
    def run(x):
        return np.hstack([rule(x[:, k : k + size]) for k in range(0, x.shape[1], size)])

    return run


def symmetric(top, axis=1):
    def run(x):
        step = abs(x).max(axis, keepdims=True) / top
        return np.round(x / step).clip(-int(top) - 1, int(top)) * step

    return run


def with_zero_point(top):
    def run(x):
        low, high = x.min(1, keepdims=True).clip(None, 0), x.max(1, keepdims=True).clip(0)
        step = (high - low) / top
        zero = np.round(-low / step)
        return ((np.round(x / step) + zero).clip(0, top) - zero) * step

    return run


def with_offset(x):
    low, step = x.min(1, keepdims=True), np.ptp(x, axis=1, keepdims=True) / 15
    return np.round((x - low) / step) * step.astype("f2") + low.astype("f2")


def q4_0(x):
    step = np.take_along_axis(x, abs(x).argmax(1)[:, None], 1) / -8
    return np.round(x / step).clip(-8, 7) * step.astype("f2")


def q8_0(x):
    step = abs(x).max(1, keepdims=True) / 127
    return np.round(x / step) * step.astype("f2")


def mxfp4(x):
    scale = 2 ** (np.floor(np.log2(abs(x).max(1, keepdims=True))) - 2)
    return (x / scale).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).astype("f4") * scale


def nvfp4(x):
    scale = (abs(x).max(1, keepdims=True) * 9).astype(ml_dtypes.float8_e4m3fn).astype("f4") / 54
    return (x / scale).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).astype("f4") * scale


def fp8(x):
    scale = abs(x).max() / 448
    return (x / scale).astype(ml_dtypes.float8_e4m3fn).astype("f4") * scale


QUANTISERS = {
    "int8 with one scale": symmetric(127, None),
    "int8 with a scale for each index of axis 0": symmetric(127),
    "int4 with a scale for each index of axis 1": symmetric(7, 0),
    "int4 in blocks of 64 along axis 1": in_blocks(symmetric(7.5), 64),
    "int4 in blocks of 32 along axis 1": in_blocks(q4_0, 32),
    "int8 in blocks of 32 along axis 1": in_blocks(q8_0, 32),
    "int4 with zero points in blocks of 128 along axis 1": in_blocks(with_zero_point(15), 128),
    "int8 with zero points in blocks of 32 along axis 0": lambda x: in_blocks(with_zero_point(255), 32)(x.T).T,
    "int4 with offsets in blocks of 32 along axis 1": in_blocks(with_offset, 32),
    "float4_e2m1fn in blocks of 32 along axis 1": in_blocks(mxfp4, 32),
    "float4_e2m1fn in blocks of 16 along axis 1": in_blocks(nvfp4, 16),
    "float8_e4m3fn with one scale": fp8,
    "float8_e4m3fn in blocks of 128 by 128": lambda x: np.vstack([in_blocks(fp8, 128)(x[k : k + 128]) for k in range(0, len(x), 128)]),
}  # fmt: skip
