"""What is timed. The values are ones on which every framework's rule gives the same answer."""

from dataclasses import dataclass
from math import prod

import numpy as np

from toolkit.ops.cast import cast

USUAL_SIZE = 1 << 24


@dataclass(frozen=True)
class Case:
    op: str
    dtype: str
    to: str = ""
    shape: tuple[int, ...] = (USUAL_SIZE,)  # of the whole; a smaller run shortens its first axes
    axis: int = 0
    parts: int = 1

    def tensors(self, size: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The inputs, and the outputs that NumPy gives for them."""
        shape = list(self.shape)
        for axis in (k for k in range(len(shape)) if self.op == "cast" or k != self.axis):
            scale = size / USUAL_SIZE * prod(self.shape) / prod(shape)
            shape[axis] = max(1, round(shape[axis] * scale))
            if shape[axis] > 1:
                break
        random = np.random.default_rng(0)
        if self.dtype == "uint8":
            whole: np.ndarray = random.integers(0, 256, shape, np.uint8)
        else:
            values = random.standard_normal(shape, np.float32).clip(-5, 5)
            whole = cast(np.rint(values) if self.to == "int4" else values, self.dtype)
        if self.op == "cast":
            return [whole], [whole.astype(self.to)]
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
