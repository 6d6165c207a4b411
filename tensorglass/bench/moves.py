"""How long `follow` and `explain` take on tensors of a real model's size."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tensorglass.bench.clock import median_seconds
from tensorglass.explaining.explanation import explain
from tensorglass.following.flow import follow

Floats = NDArray[np.float32]
TOKENS, HEADS, WIDTH = 128, 12, 768


def figures(size: int = 16_000_000) -> Iterator[tuple[str, str, str]]:
    """What was timed, how long it took, and the target. `size` is the larger pair's."""
    rng = np.random.default_rng(0)
    fused, mixing = (rng.standard_normal((WIDTH, n * WIDTH), np.float32) / 28 for n in (3, 1))

    def attention(x: Floats) -> Floats:
        qkv = x @ fused
        q, k, v = (t.reshape(1, TOKENS, HEADS, -1).swapaxes(1, 2) for t in np.split(qkv, 3, -1))
        scores = q @ k.swapaxes(2, 3) / 8
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        heads = weights / weights.sum(-1, keepdims=True) @ v
        merged = heads.swapaxes(1, 2).reshape(x.shape)
        return x + merged @ mixing

    x = rng.standard_normal((1, TOKENS, WIDTH), np.float32)
    taken = median_seconds(lambda: follow(attention, x).html(), 3, patience=3)
    yield f"follow and draw attention on {x.shape}", f"{taken:.2f} s", "under 2 s"

    for count in (size // 10, size):
        heads = rng.standard_normal((count // 16_000 or 1, 10, 25, 64), np.float32)
        wrong = heads.swapaxes(1, 2).reshape(heads.shape) * np.float32(1.00001)
        taken = median_seconds(partial(explain, heads, wrong), 3)
        yield f"explain {heads.size:,} moved, noisy elements", f"{taken:.2f} s", "under 5 s"
