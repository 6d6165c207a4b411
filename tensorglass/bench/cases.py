"""What is timed. The values are ones on which every framework's rule gives the same answer."""

from dataclasses import dataclass
from math import prod

import numpy as np

from toolkit.ops.cast import cast

USUAL_SIZE = 1 << 24
USUAL_GPU_SIZE = 1 << 28  # many times a GPU's cache, and long beside a launch
SAMPLE = 1_000_003  # random values, which then repeat: a prime, so that no two pieces are alike


@dataclass(frozen=True)
class Case:
    op: str
    dtype: str
    to: str = ""
    shape: tuple[int, ...] = (USUAL_SIZE,)  # of the whole; a smaller run shortens its first axes
    axis: int = 0
    parts: int = 1

    def shape_for(self, size: int) -> tuple[int, ...]:
        """The whole's shape at about `size` elements. The axis that is cut keeps its length."""
        shape = list(self.shape)
        for axis in (k for k in range(len(shape)) if self.op == "cast" or k != self.axis):
            scale = size / USUAL_SIZE * prod(self.shape) / prod(shape)
            shape[axis] = max(1, round(shape[axis] * scale))
            if shape[axis] > 1:
                break
        return tuple(shape)

    def sample(self, count: int = SAMPLE) -> np.ndarray:
        random = np.random.default_rng(0)
        if self.dtype == "uint8":
            return random.integers(0, 256, count, np.uint8)
        values = random.standard_normal(count, np.float32).clip(-5, 5)
        return cast(np.rint(values) if self.to == "int4" else values, self.dtype)

    def tensors(self, size: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The inputs, and the outputs that NumPy gives for them."""
        shape = self.shape_for(size)
        sample = self.sample(min(SAMPLE, prod(shape)))
        whole = np.resize(sample, shape)
        if self.op == "cast":
            return [whole], [np.resize(sample.astype(self.to), shape)]
        pieces = [piece.copy() for piece in np.split(whole, self.parts, self.axis)]
        return ([whole], pieces) if self.op == "split" else (pieces, [whole])


def _short(name: str) -> str:
    return name.removeprefix("float8_").removesuffix("_e2m1fn")


_CASTS = [
    *(("float32", to) for to in ("float16", "bfloat16", "float8_e4m3fn", "float4_e2m1fn")),
    ("float32", "int4"),
    ("float32", "int32"),
    ("bfloat16", "float8_e5m2"),
    ("float8_e4m3fn", "float32"),
    ("uint8", "float32"),
    ("float64", "float16"),
]
_CUTS = {
    "NCHW channels": ("float32", (16, 64, 128, 128), 1, 2),
    "NHWC channels": ("float32", (16, 128, 128, 64), 3, 2),
    "4K RGB planes": ("uint8", (2160, 3840, 3), 2, 3),
    "rows 4 wide": ("float32", (USUAL_SIZE // 4, 4), 1, 2),
}
CASES = {f"{_short(dtype)} to {_short(to)}": Case("cast", dtype, to) for dtype, to in _CASTS} | {
    f"{op} {name}": Case(op, dtype, "", shape, axis, parts)
    for name, (dtype, shape, axis, parts) in _CUTS.items()
    for op in ("cat", "split")
}
