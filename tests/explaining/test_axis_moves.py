import numpy as np
import pytest

from tensorglass.explaining.axis_moves import axis_move

PARTS = {"q": 576, "k": 192, "v": 192}
Q, K, V = np.split(np.arange(960), [576, 768])


def rotary(x):
    return x.reshape(-1, 2, 32).swapaxes(1, 2).ravel()


def sharded(count, *parts):
    return np.hstack([x.reshape(count, -1) for x in parts]).ravel()


@pytest.mark.parametrize(
    ("sources", "words"),
    [
        (np.r_[Q, K, V], "nothing is moved"),
        (np.r_[rotary(Q), rotary(K), V], "in q and k, the two halves are interleaved within each 64"),
        (np.r_[Q, rotary(K), V], "in k, the two halves are interleaved within each 64"),
        (np.argsort(np.r_[Q, K, rotary(V)]), "in v, the even indices come before the odd ones within each 64"),
        (np.r_[Q, V, K], "the pieces are in the order q, v, k"),
        (K, "only k is taken"),
        (K[:64], "only k[0:64] is taken"),
        (np.arange(960)[::-1], "the indices are in reverse order"),
        (np.arange(960).reshape(-1, 64).repeat(3, 0).ravel(), "each run of 64 is repeated 3 times"),
        (np.tile(np.arange(960), 2), "the whole is tiled 2 times"),
        (sharded(8, Q, K, V), "8 shards are joined whole, not piece by piece: each holds its share of q, k and v"),
        (sharded(3, rotary(Q), K, V), "3 shards are joined whole, not piece by piece: each holds its share of q, k and v; in q, the two halves are interleaved within each 64"),
        (sharded(4, *np.split(np.arange(960), 2)), "2 equal parts are interleaved, 120 at a time, as when 4 shards are joined whole, not piece by piece"),
        (np.arange(960).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel(), "the even indices come before the odd ones within each 8"),
    ],
)  # fmt: skip
def test_words_and_code_both_ways(sources, words):
    move = axis_move(sources, 960)
    assert move.words(PARTS) == words
    x = np.arange(960)[None]
    assert np.array_equal(eval(move.code("x", 1), {"np": np, "x": x})[0], sources)
    if sorted(sources) == list(range(960)):
        back = axis_move(np.argsort(sources)).code("x")
        assert np.array_equal(eval(back, {"np": np, "x": sources}), x[0])


def test_random_pieces_are_found_and_shuffles_are_not():
    rng = np.random.default_rng(0)
    for _ in range(200):
        pieces, length = [], 0
        for _ in range(rng.integers(1, 4)):
            shape = rng.integers(2, 7, 3)
            x = length + np.arange(shape.prod()).reshape(shape).transpose(rng.permutation(3))
            length += x.size
            pieces.append([x, x[::-1], x[:, ::2], x.repeat(2, 1)][rng.integers(4)].ravel())
        sources = np.concatenate(pieces)
        move = axis_move(sources, length)
        if move or len(sources) > 60:
            assert move.words()
            made = eval(move.code("x"), {"np": np, "x": np.arange(length)})
            assert np.array_equal(made, sources)
    assert not any(axis_move(rng.permutation(n)) for n in (12, 40, 5000))
