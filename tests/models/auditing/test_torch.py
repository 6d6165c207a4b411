"""`tk.audit` of torch modules, against plain torch."""

import copy

import pytest

import toolkit as tk
from tests.show.readable import assert_readable

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Calling(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, *feeds):
        return self.function(self, *feeds)


def error(got, right):
    return float((got.double() - right.double()).norm().detach() / right.double().norm().detach())


def assigned(found):
    """The variable that each line to keep wide sets."""
    return [kept.line.text.split()[0] for kept in found.keep_wide]


def rotary(self, x):
    positions = torch.arange(len(x), dtype=x.dtype)
    column = positions[:, None]
    angles = column * self.speeds
    table = angles.cos()
    return self.linear(x) * table


def norm(self, x):
    x = self.linear(x)
    square = x * x
    mean = square.mean(-1, keepdim=True)
    scale = torch.rsqrt(mean + 1e-6)
    return x * scale


def guarded_norm(self, x):
    wide = self.linear(x).float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True))).to(x.dtype)


def test_a_rotary_table():
    module = Calling(rotary, speeds=10000 ** -(torch.arange(8) / 8), linear=nn.Linear(8, 8))
    x = torch.randn(1024, 8)
    found = tk.audit(module, x, torch.bfloat16)
    plain = error(copy.deepcopy(module).bfloat16()(x.bfloat16()), module(x))
    assert found.output_error == pytest.approx(plain, 1e-5) and found.survives is False
    assert assigned(found) == ["positions", "angles", "table"] and found.error_when_kept < 0.01
    assert found.keep_wide[0].reason == "integers" and "torch.arange" in str(found.keep_wide[0])
    assert_readable(tk.show.audit(found))


def test_a_norm_is_blamed_only_if_it_is_unguarded():
    x = torch.randn(4, 32) * 900
    found = tk.audit(Calling(norm, linear=nn.Linear(32, 32)), x)
    assert assigned(found) == ["square", "mean", "scale"] and found.error_when_kept < 0.002
    assert {kept.reason for kept in found.keep_wide} == {"overflow"}
    assert f"mul, test_torch.py:{found.keep_wide[0].line.number}" == found.findings[0].tensor
    guarded = tk.audit(Calling(guarded_norm, linear=nn.Linear(32, 32)), x)
    assert guarded.survives and not any(finding.out_of_range for finding in guarded.findings)


def test_work_in_place_and_through_views_is_kept():
    def filled(self, x):
        out = torch.zeros_like(x)
        out[:, :8].copy_(x[:, :8])
        out[:, 8:] = x[:, 8:]
        out.mul_(x)
        out /= 1e4
        largest, _ = out.max(-1)
        return largest

    found = tk.audit(Calling(filled), torch.randn(4, 16) * 900)
    assert assigned(found) == ["out", "out.mul_(x)", "out"] and found.error_when_kept < 0.002


def test_one_of_torchs_own_layers_is_named():
    module = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8, bias=False), nn.LayerNorm(8), nn.Linear(8, 3))  # fmt: skip
    module[1].weight.data *= 1e6
    found = tk.audit(module, torch.randn(5, 8))
    assert list(map(str, found.keep_wide)) == ["1 (Linear)", "2 (LayerNorm)"]


def test_the_module_the_feeds_and_the_random_numbers_are_left_as_they_were():
    def meddling(self, x):
        self.calls += 1
        self.linear.weight.mul_(2)
        self.seen.append(x)
        return norm(self, x.mul_(2)) * self.calls

    module = Calling(meddling, linear=nn.Linear(32, 32), calls=torch.zeros(()), seen=[]).train()
    x = torch.randn(4, 32) * 900
    before, fed, state = copy.deepcopy(module.state_dict()), x.clone(), torch.get_rng_state()
    assert assigned(tk.audit(module, x)) == ["square", "mean", "scale"]
    assert tk.audit(module, x, "int8", scaled=True).survives
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training and not module.seen and module.linear.weight.requires_grad
    assert torch.equal(x, fed) and torch.equal(state, torch.get_rng_state())


def test_a_module_that_is_narrow_already_is_not_compared_with_itself():
    module = Calling(norm, linear=nn.Linear(32, 32)).half()
    found = tk.audit(module, (torch.randn(4, 32) * 900).half())
    assert len(found.keep_wide) == 3 and "float32 copy" in repr(found)


def test_schemes_quantise_the_weights_of_products_alone():
    def layers(self, ids):
        x = self.conv(self.embedding(ids).mT).mT @ self.stored.T
        return self.head(torch.einsum("bti,io->bto", x, self.other))

    stored, other = nn.Parameter(torch.randn(64, 40)), nn.Parameter(torch.randn(64, 32))
    module = Calling(layers, embedding=nn.Embedding(9, 32), conv=nn.Conv1d(32, 40, 3), stored=stored, other=other, head=nn.Linear(32, 9))  # fmt: skip
    module.head.weight = module.embedding.weight
    ids, by_hand = torch.randint(9, (2, 7)), copy.deepcopy(module).requires_grad_(False)
    for rows in (by_hand.conv.weight.flatten(1), by_hand.stored, by_hand.other.T):
        rows.copy_(torch.as_tensor(tk.dequantize(tk.quantize(rows.numpy(), "mxfp4"))))
    found = tk.audit(module, ids, "mxfp4")
    assert found.output_error == pytest.approx(error(by_hand(ids), module(ids)), 1e-4)
    assert {cost.place.name for cost in found.fix.costs} == {"conv.weight", "stored", "other"}


def test_weights_that_could_not_be_quantised_are_named():
    module = Calling(
        lambda self, x: self.head(self.lstm(x)[0]), lstm=nn.LSTM(8, 8), head=nn.Linear(8, 2)
    )
    found = tk.audit(module, torch.randn(3, 8), "int8", scaled=True)
    assert found.survives is None and "lstm.weight_ih_l0" in found.method


def test_a_cache_among_the_outputs_is_not_opened():
    class Cache:
        def __iter__(self):
            raise AttributeError

    for function in (lambda _, x: {"y": -x, "cache": Cache()}, lambda _, x: (-x, Cache())):
        assert tk.audit(Calling(function), torch.randn(3)).survives


@pytest.mark.parametrize(
    ("make", "to", "words"),
    [(lambda: nn.Linear(4, 4), "e4m3", "scaled=True"),
     (lambda: Calling(lambda _, x: x @ torch.ones(4, 4)), "float16", "It raised RuntimeError"),
     (lambda: Calling(lambda _, x: x + torch.randn_like(x)), "float16", "Two runs of the original differ")],
)  # fmt: skip
def test_what_cannot_be_run_has_no_verdict(make, to, words):
    found = tk.audit(make(), torch.randn(2, 4), to)
    assert found.survives is None and words in found.verdict and not found.keep_wide
    assert_readable(tk.show.audit(found))


def test_a_traced_module_gets_a_verdict_and_no_false_fix():
    x = torch.randn(4, 32) * 900
    found = tk.audit(torch.jit.trace(Calling(norm, linear=nn.Linear(32, 32)), x), x)
    assert found.survives is False and not found.keep_wide and "scripted" in found.verdict


@pytest.mark.parametrize(
    ("model", "feeds", "words"),
    [(nn.Linear(4, 4), None, "Pass feeds"), (torch.tanh, torch.ones(2), "a function"), (nn.Linear(4, 4), torch.ones(3), "failed on the feeds")],
)  # fmt: skip
def test_bad_arguments(model, feeds, words):
    with pytest.raises(tk.ToolkitError, match=words):
        tk.audit(model, feeds)


@pytest.mark.slow  # transformers is slow to import
@pytest.mark.parametrize("dynamo", [None, True])
def test_a_llama_with_an_unguarded_norm(dynamo, monkeypatch, tmp_path):
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}  # fmt: skip
    model = llama.LlamaForCausalLM(
        llama.LlamaConfig(vocab_size=50, use_cache=False, **sizes)
    ).eval()
    model.model.embed_tokens.weight.data *= 20_000
    ids = torch.randint(50, (1, 12))
    assert tk.audit(model, ids).survives

    def unguarded(self, x):
        square = x.pow(2)
        scale = torch.rsqrt(square.mean(-1, keepdim=True) + self.variance_epsilon)
        return self.weight * x * scale

    monkeypatch.setattr(llama.LlamaRMSNorm, "forward", unguarded)
    if not dynamo:
        assert assigned(tk.audit(model, ids)) == ["square", "scale"]
        return
    pytest.importorskip("onnxscript")
    torch.onnx.export(model, (ids,), tmp_path / "m.onnx", dynamo=True)
    found = tk.audit(tmp_path / "m.onnx", ids)
    assert found.keep_wide and all("norm" in str(kept) for kept in found.keep_wide)
    assert "model.layers.0.input_layernorm" in found.findings[0].where
    assert "the torch module may survive" in repr(found)


def test_the_fix_names_all_that_it_kept_wide():
    found = tk.audit(Calling(lambda _, x: x.exp()), torch.tensor([1.0, 12.0]), "float16")
    assert found.fix.needs_wide_outputs and "outputs must stay wide" in found.verdict
    rotary = Calling(lambda self, x: (x[:, None] * self.rates[None]).cos(), rates=torch.rand(8))
    found = tk.audit(rotary, torch.arange(1000.0), "bfloat16")
    assert found.fix.wide_weights == ("rates",) and not found.fix.needs_wide_outputs


def test_an_output_of_integers_is_said_to_be_counted():
    found = tk.audit(Calling(lambda _, x: (x * 1000).long()), torch.rand(8, 4) + 1, "bfloat16")
    assert "holds integers, of which" in found.verdict
