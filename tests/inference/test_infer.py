import numpy as np
import pytest

import toolkit as tk
from tests.onnx_text import model as parse

IMAGES = tk.samples.digits().images[:50]
MODEL = tk.samples.DIGITS_MODEL


@pytest.mark.parametrize(
    ("order", "names"),
    [
        ("field", "high.id odd.id high.value odd.value"),
        ("output", "high.id high.value odd.id odd.value"),
    ],
)
def test_orders(order, names):
    raw = tk.Model(MODEL).run(IMAGES)
    got = tk.infer(MODEL, IMAGES, ["high", "odd"], ["id", "value"], order=order)
    assert got.names == tuple(names.split())
    for name in ("high", "odd"):
        assert np.array_equal(got[f"{name}.value"], raw[name])
        assert np.array_equal(got[f"{name}.id"], raw[name].argmax(1))


def test_prob_is_the_softmax_at_the_id_even_for_huge_scores():
    model = parse("g (float[n,2] x) => (float[n,2] y) {y = Identity(x)}")
    x = np.float32([[0, np.log(3)], [1e30, 0], [np.inf, 0], [-np.inf, 5]])
    assert tk.infer(model, x, fields="prob")[0] == pytest.approx([0.75, 1, 1, 1])


def test_flatten_joins_outputs_of_equal_width():
    got = tk.infer(MODEL, IMAGES, ["odd", "high"], ["value", "id"], flatten=True, batch_size=7)
    assert got.names == ("value", "id") and got["id"].shape == (100,)
    assert np.allclose(got["value"], np.vstack(tk.infer(MODEL, IMAGES)[1:]), atol=1e-5)
    with pytest.raises(tk.ToolkitError, match=r"'digit' is \(50, 10\)"):
        tk.infer(MODEL, IMAGES, flatten=True)


@pytest.mark.parametrize("count", [0, 50])
@pytest.mark.parametrize("size", [1, 7, 25, 99])
def test_mini_batches_change_nothing(count, size):
    whole = tk.infer(MODEL, IMAGES[:count], fields=["value", "id", "prob"])
    parts = tk.infer(MODEL, IMAGES[:count], fields=["value", "id", "prob"], batch_size=size)
    assert parts.names == whole.names
    assert all(
        a.shape == b.shape and np.allclose(a, b, atol=1e-5)
        for a, b in zip(parts, whole, strict=True)
    )


@pytest.mark.parametrize("declared", ["[4]", "[k]", "[]"])
def test_an_output_with_no_batch_axis_is_refused_even_if_its_length_fits(declared):
    model = parse(
        f"g (float[n,4] x) => (float[n,4] y, float{declared} total) <int64[1] a = {{0}}> {{y = Neg(x) total = ReduceSum<keepdims=0>(x, a)}}"
    )
    x = np.ones((8, 4), np.float32)
    with pytest.raises(tk.ToolkitError, match=r"'total'.*no batch axis"):
        tk.infer(model, x, batch_size=4)
    assert tk.infer(model, x, "y", batch_size=4)[0].shape == (8, 4)


def test_inputs_without_the_batch_go_whole():
    model = parse(
        "g (float[n,2] q, float[k,2] keys, float gain) => (float[n,k] y) {s = Gemm<transB=1>(q, keys) y = Mul(s, gain)}"
    )
    x = np.arange(12, dtype=np.float32).reshape(6, 2)
    got = tk.infer(model, {"q": x, "keys": x, "gain": 2.0}, batch_size=4)
    assert np.array_equal(got[0], 2 * x @ x.T)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fields": "probs"}, "Did you mean 'prob'"),
        ({"fields": []}, "one or more"),
        ({"outputs": ["odd", "odd"]}, "twice"),
        ({"outputs": {"odd", "high"}}, "in order"),
        ({"order": "name"}, "Choose one of"),
        ({"batch_size": 0}, "1 or more"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(tk.ToolkitError, match=message):
        tk.infer(MODEL, IMAGES, **arguments)
