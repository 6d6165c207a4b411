"""Conversions as people write them, in plain NumPy, and random chains of such moves."""

import ml_dtypes
import numpy as np

from tests.explaining.quantisers import QUANTISERS

BF16 = ml_dtypes.bfloat16
SHAPES = {
    "q": (64, 64), "k": (32, 64), "v": (32, 64), "o": (64, 64), "gate": (96, 64), "up": (96, 64),
    "down": (64, 96), "embed": (250, 64), "conv": (32, 16, 3, 3), "conv2": (32, 16, 3, 3),
    "stem": (16, 3, 7, 7), "q_bias": (64,), "k_bias": (32,), "v_bias": (32,), "norm": (64,),
}  # fmt: skip
cat = np.concatenate
int4 = QUANTISERS["int4 in blocks of 32 along axis 1"]


def weights(seed, dtype=np.float32):
    rng = np.random.default_rng(seed)
    made = {name: 0.05 * rng.standard_normal(shape) for name, shape in SHAPES.items()}
    made["norm"] += 1
    return {name: x.astype(dtype) for name, x in made.items()}


def rotary(x, head=16):
    return x.reshape(-1, 2, head // 2, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)


def by_group(parts, groups):
    joined = cat([x.reshape(groups, -1, *x.shape[1:]) for x in parts], 1)
    return joined.reshape(-1, *parts[0].shape[1:])


def shuffled(count):
    return np.random.default_rng(count).permutation(count)


def factors(count):
    return np.random.default_rng(count).uniform(0.3, 3, count).astype("f4")


# Each gives the candidate's tensors, and the sentence for the one called x.
MOVES = {
    "renamed": (lambda w: w["q"], "q, unchanged"),
    "transposed": (lambda w: w["down"].T, "down, transposed"),
    "fused": (lambda w: cat([w["q"], w["k"], w["v"]]), "q, k and v joined on axis 0"),
    "fused and transposed": (lambda w: cat([w["q"], w["v"], w["k"]]).T, "q, v and k joined on axis 0; transposed"),
    "fused with rotary": (lambda w: cat([rotary(w["q"]), rotary(w["k"]), w["v"]]), "in q and k, on axis 0, the two halves are interleaved within each 16 (each head's halves"),
    "fused by group": (lambda w: by_group([w["q"], w["k"], w["v"]], 2), "2 shards"),
    "gate and up interleaved": (lambda w: np.stack([w["gate"], w["up"]], 1).reshape(-1, 64), "gate and up joined on axis 0; on axis 0, the two halves are interleaved"),
    "a shard of rows": (lambda w: w["gate"][48:], "48:96"),
    "a shard of columns": (lambda w: w["down"][:, 24:48], "on axis 1"),
    "a shard of a fused weight": (lambda w: cat([w["q"][32:], w["k"][16:], w["v"][16:]]), "q, k and v joined"),
    "AWQ's order": (lambda w: w["o"][:, np.arange(64).reshape(-1, 4, 2).swapaxes(1, 2).ravel()], "AWQ"),
    "a padded vocabulary": (lambda w: np.pad(w["embed"], ((0, 6), (0, 0))), "embed and zeros joined on axis 0"),
    "padded with its last row": (lambda w: np.pad(w["embed"], ((0, 6), (0, 0)), "edge"), "embed"),
    "padded on both axes": (lambda w: np.pad(w["down"], ((0, 8), (0, 32))), "padded with zeros"),
    "repeated heads": (lambda w: w["k"].reshape(2, 16, 64).repeat(2, 0).reshape(64, 64), "repeated 2 times"),
    "stacked experts": (lambda w: np.stack([w["gate"], w["up"]]), "gate and up joined on axis 0"),
    "stacked and transposed": (lambda w: np.stack([w["gate"].T, w["up"].T]), "gate and up"),
    "heads as an axis": (lambda w: w["q"].T.reshape(64, 4, 16), "q, reshaped to (4, 16, 64); its axes put in the order (2, 0, 1)"),
    "a linear layer as a convolution": (lambda w: w["down"][:, :, None, None], "down, reshaped to (64, 96, 1, 1)"),
    "OIHW to HWIO": (lambda w: w["conv"].transpose(2, 3, 1, 0), "conv, its axes put in the order (2, 3, 1, 0)"),
    "OIHW to OHWI": (lambda w: w["stem"].transpose(0, 2, 3, 1), "stem, its axes put in the order (0, 2, 3, 1)"),
    "a flipped kernel": (lambda w: w["conv"][:, :, ::-1, ::-1].swapaxes(0, 1), "reverse"),
    "RGB to BGR": (lambda w: w["stem"][:, ::-1], "on axis 1"),
    "fused convolutions": (lambda w: cat([w["conv"], w["conv2"]]).transpose(2, 3, 1, 0), "conv and conv2 joined on axis 0"),
    "patches as a matrix": (lambda w: w["stem"].reshape(16, -1), "stem, reshaped to (16, 147)"),
    "a reshape in place of a transpose": (lambda w: w["down"].reshape(96, 64), "down, reshaped to (96, 64)"),
    "flattened": (lambda w: cat([w["q"].ravel(), w["k"].ravel()]), "q and k"),
    "shuffled rows": (lambda w: w["embed"][shuffled(250)], "axis 0 is shuffled"),
    "both axes shuffled": (lambda w: w["gate"][shuffled(96)][:, shuffled(64)], "axis 1 is shuffled"),
    "fused, with shuffled columns": (lambda w: cat([w["gate"], w["up"]])[:, shuffled(64)], "gate and up joined"),
    "a tile": (lambda w: w["down"][32:, 48:], "on axis 1"),
    "a corner": (lambda w: w["down"][:50, :70], "on axis 1"),
    "a row as a vector": (lambda w: w["embed"][7], "embed"),
    "a fused bias": (lambda w: cat([w["q_bias"], w["k_bias"], w["v_bias"]]), "q_bias, k_bias and v_bias joined"),
    "half of a bias": (lambda w: w["q_bias"][32:], "32:64"),
    "a norm with more axes": (lambda w: w["norm"].reshape(1, 64, 1), "norm, reshaped to (1, 64, 1)"),
    "1 + w": (lambda w: w["norm"].astype("f4") - 1, "norm, minus 1"),
    "a scaled embedding": (lambda w: w["embed"].astype("f4") * 8, "embed, times 8"),
    "a scaled q": (lambda w: cat([w["q"].astype("f4") * 128**-0.5, w["k"].astype("f4")]), "in q, times 0.0883883"),
    "negated": (lambda w: -w["o"].astype("f4").T, "times -1"),
    "a folded norm": (lambda w: w["up"].astype("f4") * w["norm"].astype("f4"), "each column times its element of norm"),
    "a factor for each row": (lambda w: w["up"].astype("f4") * factors(96)[:, None], "each row times its own factor"),
    "fused, with a factor for each column": (lambda w: cat([w["gate"], w["up"]]).astype("f4") * factors(64), "each column times its own factor"),
    "factors both ways": (lambda w: w["up"].astype("f4") * factors(64) / factors(96)[:, None], "own factor; each"),
    "a folded batch norm": (lambda w: w["conv"].astype("f4") * (factors(32) - 1)[:, None, None, None], "each index of axis 0 times"),
    "float16": (lambda w: w["q"].T.astype("f2"), "cast to float16"),
    "float8": (lambda w: w["q"].T.astype(ml_dtypes.float8_e4m3fn), "cast to float8_e4m3fn"),
}  # fmt: skip


def random_chain(rng):
    """A function of the weights that joins, then moves up to three times; and what it reads."""
    pool = ["q", "k", "v", "o", "gate", "up", "embed"]
    names = [str(name) for name in rng.choice(pool, rng.integers(1, 4), replace=False)]
    moves = []
    x = cat([np.zeros(SHAPES[name]) for name in names])
    for _ in range(rng.integers(1, 4)):
        axis = int(rng.integers(2))
        count = x.shape[axis]
        order = np.arange(count)
        orders = [order[::-1], np.roll(order, rng.integers(1, count)), rng.permutation(count)]
        if count % 16 == 0:
            orders += [
                rotary(order),
                order.reshape(2, -1).T.ravel(),
                order.reshape(2, -1)[::-1].ravel(),
            ]
        picked = orders[rng.integers(len(orders))]
        moves.append(
            np.transpose
            if rng.random() < 0.25
            else lambda x, picked=picked, axis=axis: x.take(picked, axis)
        )
        x = moves[-1](x)

    def convert(w):
        x = cat([w[name] for name in names])
        for move in moves:
            x = move(x)
        return x

    return convert, set(names)
