from importlib.util import find_spec

import numpy as np
import pytest

import toolkit as tk
from tests.show.test_pictures import assert_readable


def test_every_case_is_checked_and_has_a_peer(monkeypatch):
    monkeypatch.setattr("tensorglass.bench.clock.ROUNDS", 1)
    results = tk.bench.run(size=50_000, repeats=1)
    assert list(results.timings) == list(tk.bench.CASES)
    assert all(
        {"Tensorglass", "NumPy", "plain copy"} <= set(row) for row in results.timings.values()
    )
    assert "ONNX Runtime" in results.timings["float32 to int4"]
    assert_readable(results.plot())


@pytest.mark.parametrize("name", tk.bench.CASES)
def test_cases_have_about_the_size_asked_for(name):
    inputs, _ = tk.bench.CASES[name].tensors(1 << 18)
    assert 0.7 < sum(x.size for x in inputs) / (1 << 18) < 1.6


def test_quantizing_is_timed_beside_peers_that_agree(monkeypatch):
    monkeypatch.setattr("tensorglass.bench.clock.ROUNDS", 1)
    seconds = tk.bench.quantizing(1 << 14).seconds
    assert "ONNX Runtime" in seconds["int8, axis=1"]
    assert all(("torchao" in row) == bool(find_spec("torchao")) for row in seconds.values())


def test_a_learners_function_is_checked_before_it_is_timed():
    results = tk.bench.run(
        "uint8 to float32", mine=lambda x, out: np.copyto(out, x), size=99, repeats=1
    )
    assert "and your function at" in results.plot().caption
    with pytest.raises(tk.ToolkitError, match="elements wrong"):
        tk.bench.run("uint8 to float32", mine=lambda x, out: x.astype("f4"), size=99)


@pytest.mark.parametrize(
    ("to", "axis"), [("mxfp4", None), ("nvfp4", None), ("int8", 0), ("int8", 1)]
)
def test_the_torch_code_that_races_on_a_gpu_gives_our_codes(to, axis, monkeypatch):
    """Here on the CPU, and eagerly."""
    torch = pytest.importorskip("torch")
    from tensorglass.bench import scaled_on_gpu

    monkeypatch.setattr(torch, "compile", lambda function: function)
    x = torch.from_numpy(np.random.default_rng(0).standard_normal((64, 64), np.float32))
    assert list(scaled_on_gpu._in_torch(x, to, axis)) == ["torch", "torch.compile"]
