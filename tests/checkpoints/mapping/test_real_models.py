"""Conversions that others wrote, of published models."""

import numpy as np
import pytest

import toolkit as tk

pytestmark = pytest.mark.slow
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def download(model, file="model.safetensors"):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(model, file, etag_timeout=10)
    except OSError as error:
        pytest.skip(f"{model} cannot be downloaded: {error}")


@pytest.mark.parametrize(("file", "most_noise"), [("model.onnx", 0), ("model_quantized.onnx", 0.2)])
def test_minilm_against_its_published_exports(file, most_noise):
    mapping = tk.map_weights(download(MINILM), download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))
    assert len(mapping.recipes) == 102
    assert sorted(mapping.findings) == ["pooler.dense.bias", "pooler.dense.weight"]
    assert sum(recipe.moves == "transposed" for recipe in mapping.recipes.values()) == 36
    assert max(recipe.noise for recipe in mapping.recipes.values()) <= most_noise


def test_smollm2_against_a_4_bit_gguf(tmp_path):
    gguf = pytest.importorskip("gguf")
    from scripts.bench_mapping import MODEL, write_gguf

    write_gguf(download(MODEL), tmp_path / "model.gguf")
    mapping = tk.map_weights(download(MODEL), tmp_path / "model.gguf")
    assert len(mapping.recipes) == 272 and not mapping.findings
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 30)
    for name, recipe in mapping.recipes.items():
        assert [names.get_name(source, try_suffixes=(".weight",)) for source in recipe.sources] == [
            name
        ]
        assert ("rotary" in str(recipe)) == (".attn_q." in name or ".attn_k." in name)


def test_an_unrelated_model_of_the_same_width():
    assert not tk.map_weights(download(MINILM), download("facebook/dinov2-small")).recipes


def test_batch_norms_that_torch_folded():
    torch = pytest.importorskip("torch")
    published = tk.load_weights(download("timm/resnet18.a1_in1k"))
    reference = {
        name: published[name]
        for name in published
        if name.startswith(("conv1", "bn1", "layer1", "layer2"))
    }
    folded = {}
    for name in (name for name in reference if reference[name].ndim == 4):
        norm = (
            name.removesuffix(".weight")
            .replace("conv", "bn")
            .replace("downsample.0", "downsample.1")
        )
        mean, variance, gamma, beta = (
            torch.tensor(reference[f"{norm}.{end}"])
            for end in ("running_mean", "running_var", "weight", "bias")
        )
        weight, bias = torch.nn.utils.fuse_conv_bn_weights(
            torch.tensor(reference[name]), None, mean, variance, 1e-5, gamma, beta
        )
        folded |= {f"Conv_{len(folded)}": weight, f"Conv_{len(folded) + 1}": bias}
    mapping = tk.map_weights(reference, folded)
    assert not mapping.unexplained and not mapping.odd
    assert all(name.endswith("num_batches_tracked") for name in mapping.unused)
    for name, x in mapping.apply(reference).items():
        np.testing.assert_allclose(x, folded[name].detach(), rtol=1e-4, atol=1e-5)
