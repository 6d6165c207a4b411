"""Random moves with known causes, and a score of what `explain` says of them.

Run it for a larger trial than the tests make: python -m tests.explaining.chains SEED COUNT
"""

import sys
from collections import Counter

import numpy as np

import toolkit as tk
from tensorglass.explaining.wording import code
from tests.explaining.quantisers import QUANTISERS

LENGTHS = [2, 3, 4, 6, 8, 12, 16, 32, 64]
CHANGES = {
    "exact": ("moved",),
    "noisy": ("moved",),
    "scaled": ("moved", "scaled"),
    "by channel": ("moved", "scaled"),
    "rounded": ("moved", "rounded"),
    "scaled and rounded": ("moved", "scaled", "rounded"),
}


def random_step(rng, x):
    axis = int(rng.integers(x.ndim))
    n = x.shape[axis]
    step = rng.choice(["permute", "split", "flip", "roll", "reshape", "pieces", "part", "shards"])
    indices = np.arange(n)
    if step == "permute":
        return x.transpose(rng.permutation(x.ndim))
    if step == "split":
        return x.reshape(*x.shape[:axis], 2 - n % 2, -1, *x.shape[axis + 1 :])
    if step == "reshape":
        return x.reshape(rng.permutation(x.shape))
    if step == "flip":
        indices = indices[::-1]
    elif step == "roll":
        indices = np.roll(indices, rng.integers(n))
    elif step == "pieces":
        pieces = np.array_split(indices, 3)
        indices = np.concatenate([pieces[k] for k in rng.permutation(3)])
    elif step == "part" and n % 16 == 0:
        indices[: n * 3 // 4] = indices[: n * 3 // 4].reshape(3, 2, -1).swapaxes(1, 2).ravel()
    elif step == "shards" and n % 16 == 0:
        pieces = np.split(indices, [n // 2, n * 3 // 4])
        indices = np.hstack([piece.reshape(4, -1) for piece in pieces]).ravel()
    return x.take(indices, axis)


def random_sources(rng):
    """A shape, and for each element of the result, its flat position in the source."""
    while True:
        shape = tuple(rng.choice(LENGTHS, rng.integers(2, 5)).tolist())
        if 512 <= np.prod(shape) <= 20_000:
            sources = np.arange(np.prod(shape)).reshape(shape)
            for _ in range(rng.integers(1, 4)):
                sources = random_step(rng, sources)
            if (np.diff(sources.ravel()) != 1).any():
                return shape, sources


def random_values(rng, shape):
    return rng.standard_t(rng.choice([5, 50]), shape).astype("f4") * np.float32(10 ** rng.uniform(-2, 1))  # fmt: skip


def changed(rng, x, sources, change):
    if change.startswith("scaled"):
        x = x * np.float32(rng.choice([255, 1 / 8, -2, rng.uniform(1.5, 9)]))
    if change == "scaled" and rng.integers(2):
        x = x + rng.standard_normal(dtype="f4") * x.std()
    if change == "by channel":
        axis = rng.choice([k for k, n in enumerate(x.shape) if x.size >= 16 * n])
        each = [n if k == axis else 1 for k, n in enumerate(x.shape)]
        x = (x - x.std() * rng.standard_normal(each, "f4")) / rng.uniform(0.2, 3, each).astype("f4")
    got = x.ravel()[sources]
    if change == "noisy":
        got = got + np.float32(10 ** rng.uniform(-5, -1)) * x.std() * rng.standard_normal(got.shape, "f4")  # fmt: skip
    if change.endswith("rounded"):
        # Those that scale along the last axis, or the whole: a matrix's columns are no axis here.
        names = [n for n in QUANTISERS if "one scale" in n or ("along axis 1" in n and got.shape[-1] >= 16)]  # fmt: skip
        got = QUANTISERS[rng.choice(names)](got.reshape(-1, got.shape[-1])).reshape(got.shape)
    return got


def outcome(rng, change):
    """ "found"; "partly", if true but not all; "missed"; or "false"."""
    shape, sources = random_sources(rng)
    x = random_values(rng, shape)
    if change == "unrelated":
        other = random_values(rng, shape)
        got = changed(rng, other * (x.std() / other.std()), sources, rng.choice([*CHANGES]))
        return "false" if tk.explain(x, got).kinds else "found"
    found = tk.explain(x, changed(rng, x, sources, change))
    if not found.kinds:
        return "missed"
    if not {*found.kinds} <= {*CHANGES[change]} or "moved" not in found.kinds:
        return "false"
    if not found.code:
        return "partly"
    # Indices show whether the move is the true one, whatever the values were.
    move = found.code if "scaled" not in found.kinds else _move_of(found)
    if not np.array_equal(eval(move, {"got": sources, "np": np}).ravel(), np.arange(x.size)):
        return "false"
    fixed = eval(found.code, {"got": found.got, "np": np})
    if abs(np.linalg.norm(fixed - x) / np.linalg.norm(x) - found.noise) > 1e-4:
        return "false"
    return "found" if found.kinds == CHANGES[change] else "partly"


def _move_of(found):
    return code(found.order, found.expected.shape, found.got.shape, for_torch=False)


def score(seed, count, change):
    return Counter(outcome(np.random.default_rng([seed, k]), change) for k in range(count))


if __name__ == "__main__":
    for name in [*CHANGES, "unrelated"]:
        print(name, dict(score(int(sys.argv[1]), int(sys.argv[2]), name)), flush=True)
