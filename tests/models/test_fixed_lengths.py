import io
import warnings

import numpy as np
import onnx
import pytest

import toolkit as tk
from tests.onnx_text import model as parse

HEADS = "g (float[batch,tokens,8] x) => (float[batch,tokens,8] y)"
SHAPE = "b = Shape<end=1>(x) t = Shape<start=1, end=2>(x)"


def ints(name, *values):
    return f"{name} = Constant<value_ints={list(values)}>()"


def there_and_back(target):
    """Splits the last axis into heads by the tensor `s`, mixes each head, and joins them again."""
    return parse(
        f"""{HEADS} <float[4,4] w = {{{", ".join(["1"] * 16)}}}> {{{SHAPE} {target}
        heads = Reshape(x, s) mixed = MatMul(heads, w)
        rest = Constant<value_ints=[0, 0, -1]>() y = Reshape(mixed, rest)}}"""
    )


@pytest.mark.parametrize("shape", [None, (1, 6, 8), (3, 5, 8)])
@pytest.mark.parametrize(
    ("target", "axes"),
    [
        (ints("s", 1, 6, 2, 4), ("batch", "tokens")),
        (ints("s", 0, 6, 2, 4), ("tokens",)),
        (ints("s", 2, 32, 2, 4), ("batch", "tokens")),  # the very lengths of the seeded feeds
        (ints("k", 6, 2, 4) + " s = Concat<axis=0>(b, k)", ("tokens",)),
        (ints("s", 0, 4, -1, 4), ("tokens",)),
        (ints("s", 0, 6, 2, -1), ("tokens",)),
        (ints("s", 1, -1, 2, 4), ("batch",)),
    ],
)
def test_a_length_written_into_a_reshape_is_found(target, axes, shape):
    report = tk.inspect(there_and_back(target), shape and np.ones(shape, np.float32))
    assert report.fixed_length[:2] == ("heads", axes)
    assert report.findings == (report.fixed_length.sentence,)


@pytest.mark.parametrize(
    ("target", "outcome"),
    [
        (ints("s", 0, 6, 2, 4), "make (2, 6, 2, 4) from (2, 32, 8), and the run stops there"),
        (ints("s", 0, 4, 2, -1), "the run stops at the MatMul 'mixed'"),
        (ints("s", 1, -1, 2, 4), "'y' comes back as (1, 64, 8) with no error"),
    ],
)
def test_the_finding_says_what_a_real_run_did(target, outcome):
    assert outcome in tk.inspect(there_and_back(target)).findings[0]


@pytest.mark.parametrize(
    "healthy",
    [
        there_and_back(ints("s", 0, 0, 2, 4)),
        there_and_back(ints("s", 0, -1, 2, 4)),
        there_and_back(ints("k", 2, 4) + " s = Concat<axis=0>(b, t, k)"),
        parse(f"g (float[n,8] x) => (float[1,m] y) {{{ints('s', 1, -1)} y = Reshape(x, s)}}"),
        parse(f"g (float[n,t] x) => (float[n,m,3] y) {{{ints('s', 0, -1, 3)} y = Reshape(x, s)}}"),
        parse("g (float[n,8] x, int64[2] s) => (float[a,b] y) {y = Reshape(x, s)}"),
        parse(  # the mask must be as long as the cache and the new tokens together
            """g (float[past] cache, float[new] x, float[total] mask) => (float[total] y) {
            all = Concat<axis=0>(cache, x) s = Shape(all) y = Reshape(mask, s)}"""
        ),
    ],
)  # fmt: skip
def test_a_reshape_that_follows_its_inputs_is_not_run_or_flagged(healthy):
    report = tk.inspect(healthy)
    assert not report.findings and "read, and not run" in repr(report)


@pytest.mark.parametrize("length", [int, lambda traced: traced])
def test_on_what_torch_exports(length):
    torch = pytest.importorskip("torch")

    class Heads(torch.nn.Module):
        def forward(self, x):
            heads = x.view(x.shape[0], length(x.shape[1]), 2, 4).transpose(1, 2)
            return heads @ heads.transpose(2, 3)

    file, free = io.BytesIO(), {"x": {0: "batch", 1: "tokens"}}
    with warnings.catch_warnings(action="ignore"):
        example = (torch.ones(1, 6, 8),)
        torch.onnx.export(
            Heads(), example, file, input_names=["x"], dynamic_axes=free, dynamo=False
        )
    found = tk.inspect(onnx.load_from_string(file.getvalue())).fixed_length
    assert (found and found.axes) == (("tokens",) if length is int else None)
