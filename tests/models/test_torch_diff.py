"""`tk.diff` of one torch model against another, or against ONNX."""

import copy
import json

import numpy as np
import pytest

import toolkit as tk
from tests.onnx_text import model as parse
from tests.show.readable import assert_readable

torch = pytest.importorskip("torch")
records = pytest.importorskip("tensorglass.models.torch_record")
nn, F = torch.nn, torch.nn.functional
X = torch.randn(2, 5, 16, generator=torch.Generator().manual_seed(0))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.up = (nn.Linear(16, 16) for _ in range(4))

    def forward(self, x):
        q, k, v = (f(x).view(2, 5, 4, 4).transpose(1, 2) for f in (self.q, self.k, self.v))
        x = x + F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return x + F.gelu(self.up(x))


class Port(Block):
    """It keeps tokens first throughout, and spells attention out."""

    mistake = ""

    def forward(self, x):
        x = x.transpose(0, 1)
        q, k, v = (f(x).view(5, 2, 4, 4).permute(1, 2, 0, 3) for f in (self.q, self.k, self.v))
        scores = q @ k.mT / 2
        weights = scores.softmax(-2 if self.mistake == "axis" else -1)
        x = x + (weights @ v).permute(2, 0, 1, 3).flatten(2)
        up = self.up(x)
        if self.mistake == "stray":
            up = up.tanh()
        hidden = F.relu(up) if self.mistake == "operator" else F.gelu(up)
        return (x + hidden).transpose(0, 1)


def pair(mistake=""):
    torch.manual_seed(0)
    reference, port = (nn.Sequential(kind(), kind()) for kind in (Block, Port))
    port.load_state_dict(reference.state_dict())
    for block in port:
        block.mistake = mistake
    return reference, port


@pytest.mark.parametrize(
    ("mistake", "text", "words"),
    [
        ("axis", "weights = scores.softmax(", "where the reference has softmax(dim=-1)"),
        ("stray", "up = up.tanh()", "the reference has no tanh here"),
        ("operator", "hidden = F.relu(up)", "where the reference has gelu"),
    ],
)
def test_a_wrong_line_is_named_and_proved_in_every_layer(mistake, text, words):
    found = tk.diff(*pair(mistake), X)
    first = found.first
    assert first.line.file == __file__ and first.line.text.startswith(text)
    assert (first.proved, first.is_only, first.module) == (True, True, "0") and words in first.cause
    assert f"test_torch_diff.py:{first.line.number}" in repr(found)
    assert json.loads(json.dumps(found.as_dict()))["first"]["line"]["text"] == first.line.text
    assert_readable(tk.show.diff(found))


def test_a_wrong_weight_is_placed_in_its_submodule():
    reference, port = pair()
    port[1].up.weight.data = port[1].up.weight.data.T.clone()
    first = tk.diff(reference, port, X).first
    assert (first.module, first.reference, first.proved) == ("1.up", "1.up", True)


def test_two_weights_that_are_both_wrong_before_one_product():
    reference, port = pair()
    for layer in (port[0].q, port[0].k):
        layer.weight.data = layer.weight.data.flip(1)
    first = tk.diff(reference, port, X).first
    assert (first.module, first.proved, first.is_only) == ("0.q", True, True)
    assert "0.k.weight" in first.change


def test_another_layout_is_still_a_pair():
    found = tk.diff(*pair(), X, always_search=True)
    assert found.agrees and not found.first
    assert any(pair.layout and "gelu" in pair.tensor for pair in found.pairs)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_module_against_its_narrow_copy(dtype):
    reference, port = pair("operator")
    healthy = tk.diff(reference, copy.deepcopy(reference).to(getattr(torch, dtype)), X, always_search=True)  # fmt: skip
    assert healthy.agrees and not healthy.first and len(healthy.drift) > 20
    wrong = tk.diff(reference, port.to(getattr(torch, dtype)), X, always_search=True)
    assert wrong.first.line.text.startswith("hidden = F.relu")


def test_functions_and_a_torch_candidate_for_an_onnx_reference():
    def wrong(x):
        y = x.sin()
        return y.softmax(0)

    model = parse("g (float[2,5,16] x) => (float[] y) {s = Sin(x) y = Softmax(s)}")
    for reference in (model, lambda x: torch.sin(x).softmax(-1)):
        found = tk.diff(reference, wrong, X)
        assert found.first.line.text == "return y.softmax(0)" and found.first.proved
    with pytest.raises(tk.ToolkitError, match="not an ONNX model"):
        found.mend("never.onnx")
    with pytest.raises(tk.ToolkitError, match="feeds cannot be made up"):
        tk.diff(wrong, wrong)


def in_place(x):
    out = torch.zeros(2, 5, 32)
    half = out[..., 16:]
    out[..., :16] = x.cos()
    half.add_(x).relu_()
    torch.mul(x, 3, out=out[..., :16][:])
    values, _ = out.max(-1)
    return out + torch.rand(32), values, x


def test_a_record_repeats_writes_in_place_and_random_numbers():
    state = torch.get_rng_state()
    outputs, record, _ = records.torch_run(in_place, X)
    played = dict(record.play())
    for name, output in zip(record.flow.outputs, outputs, strict=True):
        assert np.array_equal(played[name], output)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_module_is_said_to_be_unseen():
    torch.manual_seed(0)
    first, second = nn.Linear(16, 4), nn.Linear(16, 4)
    found = tk.diff(first, torch.jit.trace(second, X), X)
    assert not found.agrees and "scripted" in found.doubt and not found.first.proved


@pytest.mark.slow  # torch.compile takes seconds to import
def test_a_compiled_module():
    reference, port = pair("stray")
    assert tk.diff(torch.compile(reference), torch.compile(port), X).first.module == "0"


W = torch.randn(16, 16, generator=torch.Generator().manual_seed(1)) / 4


def test_a_write_in_place_is_blamed_and_not_its_reader():
    def port(x):
        h = x @ W
        y = F.relu(h, inplace=True) @ W.T
        return h + y

    first = tk.diff(lambda x: x @ W + F.relu(x @ W) @ W.T, port, X).first
    assert "inplace=True" in first.line.text and "works in place" in first.cause and first.proved


def test_a_second_norm_is_no_fix_for_a_faulty_first_one():
    def port(x):
        h = x @ W
        spread = torch.sqrt(h.var(-1, keepdim=True) + 1e-5)
        normed = (h - h.mean(-1, keepdim=True)) / spread
        return normed @ W.T

    first = tk.diff(lambda x: F.layer_norm(x @ W, (16,)) @ W.T, port, X).first
    assert not first.proved and any(name.startswith("var") for name in first.suspects)


def test_a_change_names_every_reader_that_it_was_made_for():
    def port(x):
        h = x @ W
        size = h.pow(2).mean(-1, keepdim=True)
        return (h * torch.rsqrt(size + 1e-5)) @ W.T

    first = tk.diff(lambda x: F.layer_norm(x @ W, (16,)) @ W.T, port, X).first
    assert f"test_torch_diff.py:{first.line.number + 1}" in first.change


def test_a_large_offset_hides_no_mistake():
    def reference(x):
        return x @ W + 1000

    found = tk.diff(reference, lambda x: x @ W.T + 1000, X / 30)
    assert not found.agrees and "exchanged" in found.first.cause
    assert tk.diff(reference, lambda x: x @ W + 999 + 1, X / 3000).agrees


def test_an_error_in_a_model_names_it_and_its_line():
    def port(x):
        return x.view(3, 7, -1)

    with pytest.raises(tk.ToolkitError, match=r"port failed.*Look at test_torch_diff.*x\.view"):
        tk.diff(torch.tanh, port, X)
