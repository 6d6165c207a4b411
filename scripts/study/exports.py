"""Whisper tiny's decoder with its cache, DETR and DistilBERT, exported to ONNX."""

import re
from pathlib import Path
from typing import Any

import conversions
import numpy as np
import onnx

MODELS = ("distilbert", "whisper", "detr")
LAYERS, HEADS, WIDTH = 4, 6, 64  # of Whisper tiny's decoder
PAST, FRAMES = 5, 30  # tokens and audio frames in its cache
PARTS = ("decoder.key", "decoder.value", "encoder.key", "encoder.value")


def feeds(model: str, seed: int) -> dict[str, np.ndarray]:
    if model == "detr":
        return conversions.feeds("resnet", seed)
    if model == "distilbert":
        given = conversions.feeds("minilm", seed)
        return {name: given[name] for name in ("input_ids", "attention_mask")}
    random = np.random.default_rng(seed)
    given = {"input_ids": random.integers(1000, 30000, (1, 2))}
    for layer in range(LAYERS):
        for part in PARTS:
            shape = 1, HEADS, PAST if part.startswith("decoder") else FRAMES, WIDTH
            given[f"past.{layer}.{part}"] = random.normal(0, 0.7, shape).astype(np.float32)
    return given


def exported(folder: Path, model: str) -> Path:
    """Each is made once, and kept in `folder` under the name that `conversions` looks for."""
    path = folder / f"{model} float32.onnx"
    if path.exists():
        return path
    import torch

    module, forward, outputs = {"distilbert": _distilbert, "whisper": _whisper, "detr": _detr}[
        model
    ]()

    class Wrapped(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *given: Any) -> Any:
            return forward(*given)

    given = feeds(model, 0)
    torch.onnx.export(
        Wrapped().eval(),
        tuple(map(torch.tensor, given.values())),
        path,
        input_names=list(given),
        output_names=outputs,
        external_data=False,
        verbose=False,
    )
    proto = onnx.load(path)
    del proto.graph.value_info[:]  # a mutation may change a shape
    onnx.save(proto, path)
    return path


def _distilbert() -> tuple[Any, Any, list[str]]:
    from transformers import AutoModel

    module = AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
    return module, lambda ids, mask: module(ids, mask).last_hidden_state, ["last_hidden_state"]


def _whisper() -> tuple[Any, Any, list[str]]:
    import torch
    from transformers import DynamicCache, EncoderDecoderCache, WhisperForConditionalGeneration

    module = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def forward(ids: Any, *past: Any) -> Any:
        own, heard = DynamicCache(), DynamicCache()
        for layer in range(LAYERS):
            own.update(*past[4 * layer : 4 * layer + 2], layer)
            heard.update(*past[4 * layer + 2 : 4 * layer + 4], layer)
        audio = torch.zeros(1, FRAMES, HEADS * WIDTH)  # its keys and values are in the cache
        hidden = module.model.decoder(
            ids, encoder_hidden_states=audio, past_key_values=EncoderDecoderCache(own, heard)
        ).last_hidden_state
        present = (x for layer in own.layers for x in (layer.keys, layer.values))
        return module.proj_out(hidden), *present

    names = [f"present.{layer}.{part}" for layer in range(LAYERS) for part in PARTS[:2]]
    return module, forward, ["logits", *names]


def _detr() -> tuple[Any, Any, list[str]]:
    """With transformers' own ResNet as its backbone, so that timm is not needed."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    name = "facebook/detr-resnet-50"
    config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91)
    module = DetrForObjectDetection.from_pretrained(name, config=config)
    backbone = {
        _backbone_name(key.partition("conv_encoder.model.")[2]): value
        for key, value in load_file(hf_hub_download(name, "model.safetensors")).items()
        if "conv_encoder" in key and "num_batches" not in key
    }
    module.model.backbone.model.load_state_dict(backbone)

    def forward(pixels: Any) -> Any:
        found = module(pixels)
        return found.logits, found.pred_boxes

    return module, forward, ["logits", "boxes"]


def _backbone_name(timm_name: str) -> str:
    name = re.sub(r"^layer(\d)\.", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers.", timm_name)
    name = re.sub(r"^(conv|bn)1", r"embedder.embedder.\1", name)
    name = re.sub(r"(conv|bn)(\d)", lambda m: f"layer.{int(m[2]) - 1}.{m[1]}", name)
    name = name.replace("downsample.0", "shortcut.conv").replace("downsample.1", "shortcut.bn")
    return name.replace(".conv.", ".convolution.").replace(".bn.", ".normalization.")
