import ml_dtypes
import numpy as np
import pytest

import toolkit as tk
from tensorglass.explaining import explanation as explaining

SHAPE = (2, 4, 24)
X = np.random.default_rng(0).standard_normal(SHAPE).astype("float32")
BYTES = np.random.default_rng(1).integers(256, size=SHAPE).astype("uint8")

MOVES = {
    "The last axis has its second and third pieces of 8 exchanged.": lambda x: x[..., np.r_[0:8, 16:24, 8:16]],
    "The last axis has its pieces in the order 0:14, 19:24, 14:19.": lambda x: x[..., np.r_[0:14, 19:24, 14:19]],
    "The last axis has its two halves of 12 exchanged.": lambda x: np.roll(x, 12, 2),
    "The last axis is rolled by 5.": lambda x: np.roll(x, 5, 2),
    "The flattened tensor is rolled by -7.": lambda x: np.roll(x, -7),
    "Axis 1 is reversed.": lambda x: x[:, ::-1],
    "Axes 1 and 2 are exchanged.": lambda x: x.swapaxes(1, 2),
    "The axes are in the order (2, 0, 1).": lambda x: x.transpose(2, 0, 1),
    "The last axis is laid out as (2, 3, 4) where (3, 2, 4) was expected.": lambda x: x.reshape(2, 4, 3, 2, 4).swapaxes(2, 3).reshape(SHAPE),
    "The last axis has in two halves what belongs in neighbouring pairs.": lambda x: np.concatenate([x[..., ::2], x[..., 1::2]], -1),
    "The last axis has in neighbouring pairs what belongs in two halves within each 8.": lambda x: x.reshape(2, 4, 3, 2, 4).swapaxes(3, 4).reshape(SHAPE),
    "Axes 1 and 2 are exchanged in memory, as when a reshape takes the place of a permute.": lambda x: x.swapaxes(1, 2).reshape(SHAPE),
    "The elements are in the right order, but the shape is (192,) in place of (2, 4, 24).": np.ravel,
}  # fmt: skip
VALUES = {
    "distinct": (X, lambda x: x),
    "noisy": (X, lambda x: x + np.float32(1e-5) * np.cos(np.arange(x.size, dtype="f4")).reshape(x.shape)),
    "rounded to float16": (X, lambda x: x.astype("float16")),
    "float16 held in float32": (X, lambda x: x.astype("float16").astype("float32")),
    "a ReLU's zeros": (X.clip(0), lambda x: x * np.float32(1.00001)),
    "a mask": (BYTES > 127, lambda x: x),
    "NaN and infinity": (np.where(X > 1, np.nan, np.where(X < -1, -np.inf, X)), lambda x: x),
    "signs": (np.sign(BYTES - 127.5), lambda x: x),
    "beyond float64": (BYTES.astype("int64") + 2**60, lambda x: x),
    "text": (BYTES.astype(str), lambda x: x.astype(object)),
    "complex": (X + 1j * X[::-1], lambda x: x),
}  # fmt: skip


def run(code, got):
    return eval(code, {"got": got, "np": np, "tk": tk})


def undoes(code, move, shape):
    """On indices, so that it holds for any values."""
    indices = np.arange(np.prod(shape)).reshape(shape)
    return np.array_equal(run(code, move(indices)), indices)


@pytest.mark.parametrize("values", VALUES)
def test_each_move_is_named_and_undone(values):
    x, spoil = VALUES[values]
    start = list(VALUES).index(values)
    for sentence, move in list(MOVES.items())[start % 2 :: 2 if start else 1]:
        found = tk.explain(x, spoil(move(x)))
        assert (found.kind, str(found)) == ("moved", sentence)
        assert undoes(found.code, move, SHAPE)


def random_chain(rng):
    shape = tuple(rng.choice([1, 2, 3, 4, 4, 6], rng.integers(2, 5)).tolist())
    x = np.arange(np.prod(shape)).reshape(shape)
    for _ in range(rng.integers(1, 5)):
        axis = int(rng.integers(x.ndim))
        n = x.shape[axis]
        x = [
            x.transpose(rng.permutation(x.ndim)),
            x.reshape(*x.shape[:axis], 2 - n % 2, -1, *x.shape[axis + 1 :]),
            np.flip(x, axis),
            np.roll(x, rng.integers(n), axis),
            x.reshape(rng.permutation(x.shape)),
        ][rng.choice(5, p=[0.35, 0.2, 0.15, 0.15, 0.15])]
    return shape, lambda values: values.ravel()[x]


def test_random_chains_are_undone_for_other_values_too():
    rng, coded = np.random.default_rng(0), 0
    for _ in range(150):
        shape, move = random_chain(rng)
        x = rng.standard_normal(shape)
        found = tk.explain(x, move(x) * (1 + 1e-12 * rng.integers(2)))
        assert found.kind in ("moved", "same")
        assert not found.code or undoes(found.code, move, shape)
        coded += bool(found.code)
    assert coded >= 140  # the rest regroup a permuted or rolled axis across its edges


@pytest.mark.parametrize(
    "shapes",
    [[(24,), (4, 6), (4, 4, 4)] * 5, pytest.param([(300, 400)], marks=pytest.mark.slow)],
    ids=["small", "large"],
)
def test_unrelated_pairs_are_never_explained(shapes):
    rng = np.random.default_rng(0)
    sources = [
        rng.standard_normal,
        lambda shape: rng.random(shape).astype("float16"),
        lambda shape: rng.standard_normal(shape).clip(0),
        lambda shape: rng.random(shape) < 0.5,
        lambda shape: rng.integers(3, size=shape),
        lambda shape: rng.integers(256, size=shape).astype("uint8"),
        lambda shape: np.arange(np.prod(shape)).reshape(shape) == rng.integers(np.prod(shape)),
    ]
    for source in sources:
        for shape in shapes:
            a, b = source(shape), source(shape)
            assert tk.explain(a, b).kind == ("same" if np.array_equal(a, b) else None)


@pytest.mark.parametrize(
    ("expected", "got", "kind", "words"),
    [
        (X, X.copy(), "same", "They are the same."),
        (X, X * np.float32(1.000001), "same", "within 0.0002"),
        (X, X.astype("float16"), "same", "within 0.02"),
        (np.zeros((0, 3)), np.zeros((0, 3)), "same", "same"),
        (3.0, 3, "same", "same"),
        (np.zeros((0, 3)), np.zeros((3, 0)), "moved", "shape is (3, 0)"),
        (3.0, [[3.0]], "moved", "shape is (1, 1)"),
        (X[:1], X[:1].transpose(0, 2, 1)[0], "moved", "exchanged"),
        (np.arange(1e5, dtype="f4"), np.arange(1e5, dtype="f4").reshape(-1, 2)[:, ::-1].ravel(), "moved", "reversed within each 2"),
        (np.arange(6e4, dtype="f4").reshape(-1, 2, 3), np.arange(6e4, dtype="f4").reshape(-1, 2, 3).mT, "moved", "axes 1 and 2 are exchanged"),
        (np.arange(99), np.r_[0:20, 70, 21:70, 20, 71:99], "moved", "70:71, 21:70, 20:21"),
        (np.float32([1, 2, 9e4]), np.float16([1.001, 2, np.inf]), "cast", "1 element overflowed"),
        (X, X.astype("float16").astype("float32"), "cast", "through float16: 192 elements rounded"),
        (X, X.astype(ml_dtypes.bfloat16).astype("float32"), "cast", "through bfloat16"),
        (X, (X * np.float32(1.0001)).astype("float16").astype("float32"), "cast", "through float16"),
        (X / np.float64(3), (X / np.float64(3)).astype("f4").astype("f8"), "cast", "through float32"),
        (X * 300, tk.cast(X * 300, "e4m3").astype("float32"), "cast", "clamped to its range"),
        (np.float32([1, 2, 7e4]), np.float16([1, 2, np.inf]), "cast", "float16: 1 element overflowed"),
        (X * 9, np.trunc(X * 9), "cast", "an integer type: 192 elements truncated"),
        (X * 9, np.rint(X * 9).astype("int32"), "cast", "int32: 192 elements rounded"),
        (np.array([1, 300, -2]), np.array([1, 44, 254]), "cast", "uint8: 2 elements wrapped around"),
        (np.array([1, 2**24 + 1]), np.array([1, 2**24]), "cast", "through float32"),
        (abs(X) / 9, np.zeros(SHAPE, "uint8"), "cast", "truncated"),
        (X, X.view("int32"), "bitcast", "bytes of float32 are read as int32"),
        (X, X.view("uint8"), "bitcast", "read as uint8"),
        (X.astype(ml_dtypes.bfloat16), X.astype(ml_dtypes.bfloat16).view("float16"), "bitcast", "bfloat16 are read as float16"),
        (X, X.byteswap(), "bitcast", "other order"),
        (X, X.view(">f4"), "bitcast", "other order"),
        (BYTES, BYTES / 255, "scaled", "is divided by 255."),
        (BYTES / np.float32(255), BYTES, "scaled", "is multiplied by 255."),
        (X, X * np.float32(1.001), "scaled", "multiplied by 1.001."),
        (X, X + np.float32(0.01), "scaled", "raised by 0.01."),
        (X / np.float64(3), 1 - X / np.float64(3), "scaled", "multiplied by -1 and then raised by 1."),
        (X, -X, "scaled", "multiplied by -1."),
        (BYTES.astype(int), BYTES.astype(int) + 1, "scaled", "is raised by 1."),
        (X.clip(2), X.clip(2) / 8, "scaled", "divided by 8."),
        (BYTES, BYTES / np.float32(127.5) - 1, "scaled", "divided by 127.5 and then lowered by 1."),
        (X, np.zeros(SHAPE), None, "they differ in 192 of 192"),
        (X, np.where(np.arange(192).reshape(SHAPE) == 30, 9, X), None, "worst is at (0, 1, 6): 9.0"),
        (X, X[:, :2], None, "96 elements against 192"),
        (np.arange(-9, 9), np.arange(-9, 9).clip(0), None, "differ in 9"),
        (X, X + 1j, None, "differ in 192"),
        (X, abs(X).astype(ml_dtypes.float8_e8m0fnu), None, "differ"),
        (X * 1e9, np.full(SHAPE, np.nan), None, "differ"),
        (X, X**3, None, "relative RMS error"),
        (X + 1000, X[::-1] ** 2 / 100 + 500, None, "differ"),
        ([0.3], [0.5], None, "differ"),
        (np.zeros(4, "f4"), np.zeros(2, "f8"), None, "shape"),
        (["a", "b"], [1, 2], None, "differ"),
    ],
)  # fmt: skip
def test_each_kind(expected, got, kind, words):
    found = tk.explain(expected, got)
    assert found.kind == kind and words.lower() in str(found).lower()
    assert (found.code is None) == (kind in ("cast", None))
    if found.code:
        mended = run(found.code, np.asarray(got))
        assert mended.shape == np.shape(expected)
        assert np.allclose(mended.astype(float), np.asarray(expected, float), rtol=1e-3, atol=1e-3)


def test_a_shuffle_has_no_code_and_a_move_among_equal_values_says_that_it_is_not_alone():
    found = tk.explain(X, np.random.default_rng(0).permutation(X.ravel()).reshape(SHAPE))
    assert (found.kind, found.code) == ("moved", None)
    rows = np.tile(np.arange(40.0), (3, 1))
    assert "others do too" in str(tk.explain(rows, rows.T))


def test_a_loose_tolerance_finds_a_move_under_the_noise_of_int8():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1, 16, 192))
    for move in (lambda x: x[..., np.r_[64:128, 0:64, 128:192]], lambda x: x.reshape(1, 16, 6, 32).swapaxes(1, 2).reshape(x.shape)):  # fmt: skip
        found = tk.explain(x, move(x) + 0.2 * rng.standard_normal(x.shape), tolerance=1)
        assert undoes(found.code, move, x.shape)


def test_code_for_a_torch_tensor_runs_on_it():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, dtype=torch.bfloat16, requires_grad=True)
    indices = np.arange(X.size).reshape(SHAPE)
    for got in [*(x.flatten()[move(indices).copy()] for move in MOVES.values()), x * 4]:  # fmt: skip
        assert torch.equal(run(tk.explain(x, got).code, got), x)
    assert tk.explain(x, x.detach().view(torch.int16)).code == "tk.bitcast(got, 'bfloat16')"


def test_refusals(monkeypatch):
    monkeypatch.setattr(explaining, "LIMIT", 100)
    for arguments, words in [((X, X), "one sample"), ((None, 1), "expected is None"), (([1], [object()]), "got holds object")]:  # fmt: skip
        with pytest.raises(tk.ToolkitError, match=words):
            tk.explain(*arguments)
    with pytest.raises(tk.ToolkitError, match="tolerance is -1"):
        tk.explain(1, 1, tolerance=-1)
