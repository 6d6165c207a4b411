"""A port whose rotary pairs lie side by side, and whose gate and up are one matrix."""

import pytest

import toolkit as tk

torch = pytest.importorskip("torch")
RANDOM = torch.Generator().manual_seed(0)
X = torch.randn(6, 64, generator=RANDOM)
Q, K, GATE, UP = (torch.randn(rows, 64, generator=RANDOM) / 8 for rows in (64, 64, 96, 96))
SPEEDS = 1 / 100 ** (torch.arange(0, 16, 2) / 16)
linear, silu = torch.nn.functional.linear, torch.nn.functional.silu


def reference(x):
    angles = torch.arange(6)[:, None] * SPEEDS
    angles = torch.cat([angles, angles], -1)
    cos, sin = angles.cos(), angles.sin()
    q, k = (linear(x, w).view(6, 4, 16).transpose(0, 1) for w in (Q, K))
    q, k = (t * cos + torch.cat([-t[..., 8:], t[..., :8]], -1) * sin for t in (q, k))
    y = ((q @ k.mT * 0.25).softmax(-1) @ x).sum(0)
    return (silu(linear(y, GATE)) * linear(y, UP)).tanh()


PORT = """
def rotate(t, cos, sin):
    even, odd = t[..., 0::2], t[..., 1::2]
    first = even * cos - odd * sin
    second = odd * cos + even * sin
    return torch.stack([first, second], -1).flatten(-2).transpose(0, 1)

def port(x):
    speeds = 1 / 100 ** (torch.arange(0, 16, 2) / 16)
    angles = torch.arange(6)[:, None, None] * speeds
    cos, sin = angles.cos(), angles.sin()
    q = linear(x, wq).view(6, 4, 16)
    k = linear(x, wk).view(6, 4, 16)
    scores = rotate(q, cos, sin) @ rotate(k, cos, sin).mT / 4
    y = (scores.softmax(-1) @ x).sum(0)
    gate, up = linear(y, gate_up).chunk(2, -1)
    return (silu(gate) * up).tanh()
"""


def interleaved(weight):
    return weight.view(4, 2, 8, 64).transpose(1, 2).reshape(64, 64)


def compared(folder, old="", new="", **weights):
    assert old in PORT
    (path := folder / "port.py").write_text(PORT.replace(old, new))
    right = {"wq": interleaved(Q), "wk": interleaved(K), "gate_up": torch.cat([GATE, UP])}
    names = globals() | right | weights
    exec(compile(path.read_text(), path, "exec"), names)
    return tk.diff(reference, names["port"], X, always_search=True)


def test_the_healthy_port_is_not_accused(tmp_path):
    found = compared(tmp_path)
    assert found.agrees and not found.first


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("t[..., 0::2]", "t[..., 1::2]", "getitem([..., 0::2])"),
        ("arange(0, 16, 2)", "arange(1, 16, 2)", "arange(0, 16, 2)"),
        ("arange(0, 16, 2)", "arange(0, 2, 16)", "arange(0, 16, 2)"),
        ("speeds = 1 /", "speeds = 0 /", "(1)"),
        ("2) / 16)", "2) * 16)", "Make it div"),
        ("= angles.cos(),", "= angles.sin(),", "Make it cos"),
        ("= odd * cos", "= sin * cos", "Have it read 'getitem"),
    ],
)
def test_a_wrong_line_is_proved_with_no_like_step_in_the_reference(old, new, words, tmp_path):
    first = compared(tmp_path, old, new).first
    assert new in first.line.text and first.proved and first.is_only and words in first.change


@pytest.mark.parametrize(
    ("weights", "text", "words"),
    [
        ({"wq": interleaved(Q) * 1.5}, "q = ", "the halves of each 16 interleaved"),
        ({"wq": Q, "wk": K}, "q = ", "the halves of each 16 interleaved"),
        ({"gate_up": torch.cat([GATE, UP]).flip(1)}, "gate, up = ", "joined on axis 0"),
    ],
)
def test_a_weight_is_rebuilt_in_the_layout_of_the_port(weights, text, words, tmp_path):
    first = compared(tmp_path, **weights).first
    assert first.line.text.startswith(text) and first.proved and words in first.cause


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ("odd * cos + even * sin", "cos + even * sin", "second = "),
        ("even * cos - odd * sin", "odd * sin", "return torch.stack"),
    ],
)
def test_with_no_proof_the_first_foreign_step_is_named(old, new, text, tmp_path):
    found = compared(tmp_path, old, new)
    first = found.first
    assert not first.proved and first.line.text.startswith(text) and first.node in first.suspects
    assert f"Look first at {first.line.place}" in found.verdict
    assert "known to be wrong" in found.verdict and "suspect that move" not in found.verdict


def test_a_lost_factor_is_proved_beside_a_mask_that_the_reference_builds_otherwise():
    def port(x):
        scores = (x @ x.mT).masked_fill(torch.ones(6, 6, dtype=torch.bool).triu(1), -torch.inf)
        return scores.softmax(-1) @ x

    def fused(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    first = tk.diff(fused, port, X[None] / 4).first
    assert first.proved and "Insert mul(other=0.125)" in first.change


def test_the_span_of_a_lost_block_begins_where_it_was_lost():
    def norm(x, gain):
        return x * x.pow(2).mean(-1, keepdim=True).rsqrt() * gain

    def whole(x):
        h = linear(x, Q)
        h = h + linear(silu(linear(norm(h, K[0]), GATE)), UP.T)
        return linear(norm(h, K[1]), K).tanh()

    first = tk.diff(whole, lambda x: linear(norm(linear(x, Q), K[1]), K).tanh(), X).first
    assert not first.proved and first.suspects[0].startswith("pow") and "somewhere" in str(first)


def test_no_change_is_advised_that_makes_a_step_read_its_own_result(tmp_path):
    """Exchanging the results of `**` and `1 /` gives the right angles, but only on old values."""
    first = compared(tmp_path, "None] * speeds", "None] / speeds").first
    assert first.proved and "exchanged" not in first.cause
