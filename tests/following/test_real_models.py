"""Sound code that others wrote must raise no warning, and einops must agree with every pattern."""

import pytest

import toolkit as tk
from tests.following.patterns import assert_patterns_hold

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow
TEXT = {"vocab_size": 32, "bos_token_id": 1, "eos_token_id": 2}
BLOCK = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 4, "num_hidden_layers": 1}  # fmt: skip
IMAGE = {"image_size": 16, "patch_size": 4}


def built(kind, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **options)
    return transformers.AutoModel.from_config(config, attn_implementation="eager").eval()


def detr():
    backbone = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], out_features=["stage1"])  # fmt: skip
    heads = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in {"layers": 1, "attention_heads": 4, "ffn_dim": 32}.items()}  # fmt: skip
    return built("detr", backbone_config=backbone, d_model=16, num_queries=4, **heads)


MODELS = {
    "llama": lambda: built("llama", num_key_value_heads=2, **BLOCK, **TEXT),
    "gpt2": lambda: built("gpt2", n_embd=16, n_head=4, n_layer=1, n_positions=16, **TEXT),
    "gpt_neox": lambda: built("gpt_neox", rotary_pct=0.5, **BLOCK, **TEXT),
    "t5": lambda: built("t5", d_model=16, d_kv=4, d_ff=32, num_layers=1, num_heads=4, vocab_size=32),
    "vit": lambda: built("vit", **BLOCK, **IMAGE),
    "swin": lambda: built("swin", image_size=16, patch_size=2, embed_dim=8, depths=[2, 1], num_heads=[2, 4], window_size=4),
    "detr": detr,
}  # fmt: skip


# Lengths that are equal, or powers of two, fit the axes in the most orders.
@pytest.mark.parametrize("kind", MODELS)
def test_no_false_alarm(kind, batch=2, tokens=4, side=16):
    model = MODELS[kind]()
    if model.main_input_name == "pixel_values":
        flow = tk.follow(model, torch.randn(batch, 3, side, side))
    else:
        ids = torch.randint(32, (batch, tokens))
        flow = tk.follow(model, ids, **({"decoder_input_ids": ids.clone()} if kind == "t5" else {}))
    assert flow.error is None and flow.warnings == []
    assert assert_patterns_hold(flow) >= 2 and "<svg" in flow.html()
