"""Following code that others wrote."""

import numpy as np
import pytest

import toolkit as tk
from tests.following.test_follow import kinds, sources

torch = pytest.importorskip("torch")
SHAPE = (2, 4, 6)
INDICES = np.arange(48).reshape(SHAPE)


@pytest.mark.parametrize(
    ("verb", "pattern", "sizes"),
    [
        ("rearrange", "b t d -> t b d", {}),
        ("rearrange", "b t (h d) -> b h t d", {"h": 2}),
        ("rearrange", "b t (d h) -> (b h) t d", {"h": 2}),
        ("rearrange", "b t (three h d) -> three b h t d", {"three": 3, "h": 2}),
        ("rearrange", "b t (h three d) -> b t (three h d)", {"three": 3, "h": 2}),
        ("rearrange", "... (d two) -> ... (two d)", {"two": 2}),
        ("rearrange", "c (h p) (w q) -> (h w) (p q c)", {"p": 2, "q": 3}),
        ("rearrange", "b (c r) w -> b c (w r)", {"r": 2}),
        ("rearrange", "b t d -> (d t b)", {}),
        ("rearrange", "b t d -> b 1 d t 1", {}),
        ("repeat", "b h d -> b (h g) d", {"g": 2}),
        ("repeat", "b h d -> (g b) h (d k)", {"g": 3, "k": 2}),
    ],
)
def test_einops_against_its_own_result_on_indices(verb, pattern, sizes):
    move = getattr(pytest.importorskip("einops"), verb)
    for zeros in np.zeros(SHAPE), torch.zeros(SHAPE, dtype=torch.bfloat16):
        flow = tk.follow(lambda x: move(x, pattern, **sizes), zeros)
        assert sources(flow) == move(INDICES, pattern, **sizes).tolist()


def test_gpt2s_attention_and_its_cache():
    transformers = pytest.importorskip("transformers")
    from transformers.models.gpt2.modeling_gpt2 import GPT2Attention

    config = transformers.GPT2Config(n_embd=8, n_head=2, attn_implementation="eager")
    attention, x = GPT2Attention(config, layer_idx=0).eval(), torch.randn(1, 3, 8)
    flow = tk.follow(attention, x)
    assert torch.equal(flow.result[0], attention(x)[0]) and not any(s.doubt for s in flow.steps)
    for piece, name in enumerate(["query_states", "key_states", "value_states"]):
        for head, token, k in np.ndindex(2, 3, 4):
            # The fused tensor is named inside Conv1D, which sees one row for each token.
            assert flow.source(name, (0, head, token, k)) == (
                "x",
                (token, 8 * piece + 4 * head + k),
            )
    merged = next(step for step in flow.steps if step.kind == "copy")
    heads = merged.origins - merged.origins.min()
    assert heads.tolist() == np.arange(24).reshape(2, 3, 4).swapaxes(0, 1).ravel().tolist()

    attention(x, cache := transformers.DynamicCache())
    flow = tk.follow(attention, x[:, :1], cache)
    assert flow.source("key_states", (0, 1, 2, 3))[0].endswith(".layers[0].keys")
    assert flow.source("key_states", (0, 1, 3, 3)) == ("x", (0, 15))
    assert cache.get_seq_length() == 3


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6), torch.nn.Dropout())  # fmt: skip
        self.register_buffer("slots", torch.zeros(4, 2))
        self.keys, self.count = torch.zeros(0, 2), 0

    def forward(self, x):
        h = self.layers(x.mul_(2))
        _, k, v = h.chunk(3, 1)
        self.keys = torch.cat([self.keys, k])
        self.slots[self.count : self.count + 3].copy_(v.detach())
        self.count += 3
        return self.keys, self.slots


def test_a_training_module_is_followed_and_left_as_it_was():
    torch.manual_seed(0)
    module, x = Stateful(), torch.randn(3, 4)
    before = {name: value.clone() for name, value in {"x": x, **module.state_dict()}.items()}
    for function in module, lambda x: module(x):
        flow = tk.follow(function, x)
        assert all(torch.equal(before[k], v) for k, v in {"x": x, **module.state_dict()}.items())
        assert (module.count, len(module.keys)) == (0, 0)
        h = next(step.values for step in flow.steps if step.name == "h")
        # What dropout zeroed is the same in every run, and so a constant.
        wanted = np.where(h == 0, -1, np.arange(18).reshape(3, 6))
        assert sources(flow, "result[0]", "h") == wanted[:, 2:4].tolist()
        assert sources(flow, "result[1]", "h") == [*wanted[:, 4:].tolist(), [-1, -1]]
    assert all(map(torch.equal, flow.result, module(x)))


def test_what_a_submodule_keeps_is_followed_when_another_reads_it():
    model = torch.nn.ModuleDict({"inner": Stateful().eval()})

    def read(x):
        model.inner(x)
        return model.inner.keys.T.contiguous()

    assert sources(tk.follow(read, torch.zeros(3, 4)), root="h") == [[2, 8, 14], [3, 9, 15]]


def test_torchs_own_moves_and_picks():
    functional = torch.nn.functional
    for move, kind in [
        (lambda x: functional.pixel_unshuffle(x, 2), "copy"),
        (lambda x: functional.interpolate(x, scale_factor=2), "copy"),
        (lambda x: x.unfold(2, 2, 2).flip(0), "copy"),
        (lambda x: x.transpose_(0, 1)[:, None].expand(-1, 2, -1, -1), "view"),
        (lambda x: x.bfloat16().roll(1).float(), "cast"),
    ]:
        flow = tk.follow(move, torch.zeros(SHAPE))
        assert sources(flow) == move(torch.tensor(INDICES).float()).long().tolist()
        assert kinds(flow)[-1] == ("result", kind)
    for pick in lambda x: x.topk(2)[0], lambda x: functional.max_pool1d(x, 2), lambda x: x.relu_():
        flow = tk.follow(pick, torch.ones(SHAPE))
        assert "values" in [step.doubt for step in flow.steps] and not len(flow.steps[0].moved)


def test_a_lazy_layer_is_refused_since_a_run_would_build_it():
    with pytest.raises(tk.ToolkitError, match="Call the module once"):
        tk.follow(torch.nn.LazyLinear(3), torch.zeros(2, 2))


def test_token_ids_are_varied_within_their_own_range():
    embedding = torch.nn.Embedding(10, 4)

    def embed(ids):
        x = embedding(ids)
        return x.transpose(0, 1).contiguous()

    flow = tk.follow(embed, torch.zeros(2, 3, dtype=torch.long))
    assert sources(flow) == np.arange(24).reshape(2, 3, 4).swapaxes(0, 1).tolist()
