"""Running a torch model on feeds, and seeing each call."""

import numpy as np
import pytest

import toolkit as tk

torch = pytest.importorskip("torch")
calls = pytest.importorskip("tensorglass.models.torch_calls")
X = np.float32([[1, 2, 3, 5]])


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.5))

    def forward(self, x, scale=1.0):
        y = self.blocks(x)
        return {"y": y.T / scale}


class Log(calls.CallWatcher):
    def __init__(self):
        super().__init__()
        self.seen = []

    def on_call(self, call):
        self.seen.append((call.op, call.module, call.line.text))
        return call.run()


def watched(model, feeds):
    given = calls.torch_feeds(model, feeds)
    with calls.evaluating(model), Log() as log:
        result = calls.call_model("test", model, given)
    return log.seen, result


@pytest.mark.parametrize("wrap", ["module", "function", "compiled"])
def test_each_call_has_its_operator_submodule_and_line(wrap):
    net = Net()
    model = {"module": net, "function": lambda x, scale: net(x, scale)}.get(wrap)
    seen, result = watched(model or torch.compile(net), {"scale": 2.0, "x": X})
    assert [row for row in seen if row[0] in ("linear", "T", "div")] == [
        ("linear", "blocks.0", "y = self.blocks(x)"),
        ("T", "", 'return {"y": y.T / scale}'),
        ("div", "", 'return {"y": y.T / scale}'),
    ]
    assert [leaf.path for leaf in calls.output_leaves(result)] == [("y",)] and net.training


def test_an_overridden_train_is_called_and_undone():
    class Merging(torch.nn.Linear):
        def train(self, mode=True):
            self.weight.data += -1 if mode else 1
            return super().train(mode)

    net = Merging(4, 4)
    before = net.weight.clone()
    with calls.evaluating(net):
        assert torch.equal(net.weight, before + 1) and not net.training
    assert torch.equal(net.weight, before) and net.training


def test_feeds_take_the_type_that_a_module_computes_in():
    net = torch.nn.Sequential(torch.nn.Linear(4, 4, bias=False), torch.nn.Linear(4, 4)).bfloat16()
    net[0].to(torch.float8_e4m3fn)
    floats, ids = calls.torch_feeds(net, (X, np.int64([1])))
    assert (floats.dtype, ids.dtype) == (torch.bfloat16, torch.int64)
    with pytest.raises(tk.ToolkitError, match="Sequential failed"):
        calls.call_model("test", net, (floats, ids))
