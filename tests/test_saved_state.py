"""`follow` and `diff` both run the user's module, and leave it as it was."""

import numpy as np
import pytest

import toolkit as tk
from tensorglass.saved_state import SavedState
from tests.onnx_text import model as parse

torch = pytest.importorskip("torch")
X = np.float32([1, 2, 3, 5])


class Accumulating(torch.nn.Module):
    """It writes through one name of a tied buffer, and returns the other in a list that it keeps."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        self.register_buffer("tied", self.total)
        self.history = []

    def forward(self, x):
        self.total += x
        self.history.append(self.tied)
        return self.history


def is_as_new(module):
    return module.tied is module.total and not module.total.any() and module.history == []


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_diff_keeps_tied_buffers_tied_and_a_returned_buffer_whole(mode):
    with mode():
        module = Accumulating()
        found = tk.diff(module, parse("g (float[4] x) => (float[4] y) {y = Identity(x)}"), X, always_search=True)  # fmt: skip
    assert found.agrees and is_as_new(module)


def test_follow_does_the_same():
    flow = tk.follow(module := Accumulating(), torch.from_numpy(X))
    assert flow.result[0].tolist() == X.tolist() and is_as_new(module)


def test_a_tensor_that_is_not_on_the_cpu_is_saved_where_it_is():
    buffer = torch.zeros(4, device="meta")
    saved = SavedState(state := {"buffer": buffer})
    assert saved.arrays == [] and saved.unshared(buffer) is not buffer
    state["buffer"] = None
    saved.restore()
    assert state["buffer"] is buffer
