"""Real models from Hugging Face, and healthy conversions of them by ONNX Runtime's own tools."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from PIL import Image

import toolkit as tk

MODULES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet": "microsoft/resnet-50",
    "dinov2": "facebook/dinov2-small",
}
PRECISIONS = ("float32", "float16", "int8", "int8 QDQ")
SIDE, TOKENS = 70, 12  # small, so that the study runs on two cores


def feeds(model: str, seed: int) -> dict[str, np.ndarray]:
    """Random words with some padding, or a random crop of the sample photograph."""
    random = np.random.default_rng(seed)
    if model == "minilm":
        ids = random.integers(1000, 30000, (2, TOKENS))
        mask = (np.arange(TOKENS) < [[TOKENS], [TOKENS - 3]]).astype(np.int64)
        return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": ids * 0}
    top, left = random.integers(0, 200, 2)
    crop = Image.fromarray(tk.samples.photo()[top : top + 300, left : left + 300])
    pixels = np.array(crop.resize((SIDE, SIDE)), np.float32).transpose(2, 0, 1)
    return {"pixel_values": (pixels[None] / 255 - 0.45) / 0.225}


@cache
def module(model: str) -> Any:
    from transformers import AutoModel

    options = {"add_pooling_layer": False} if model == "minilm" else {}
    return AutoModel.from_pretrained(MODULES[model], **options).eval()


def converted(folder: Path, model: str, precision: str, is_fused: bool = False) -> Path:
    """Each is made once, and kept in `folder`."""
    path = folder / f"{model} {precision}{' fused' if is_fused else ''}.onnx"
    if not path.exists():
        if precision == "float32":
            _fuse(converted(folder, model, precision), path) if is_fused else _export(model, path)
        elif model == "resnet" and is_fused and precision != "float16":
            _fuse(converted(folder, model, precision), path)  # the quantiser skips a fused Conv
        else:
            _narrow(converted(folder, model, "float32", is_fused), path, model, precision)
    return path


def _export(model: str, path: Path) -> None:
    if model == "minilm":
        path.symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
        return
    import torch

    given = {name: torch.tensor(x) for name, x in feeds(model, 0).items()}
    names = ["last_hidden_state", "pooler_output"]
    torch.onnx.export(
        module(model),
        (),
        path,
        kwargs=given,
        output_names=names,
        external_data=False,
        verbose=False,
    )
    proto = onnx.load(path)
    del proto.graph.value_info[:]  # the quantiser trips over the exporter's
    onnx.save(proto, path)


def _fuse(source: Path, path: Path) -> None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    ort.InferenceSession(source, options)


def _narrow(source: Path, path: Path, model: str, precision: str) -> None:
    proto, floats = onnx.load(source), {"DefaultTensorType": onnx.TensorProto.FLOAT}
    if precision == "float16":
        onnx.save(convert_float_to_float16(proto, keep_io_types=True), path)
    elif precision == "int8":
        weights = (
            quantization.QuantType.QUInt8 if model == "resnet" else quantization.QuantType.QInt8
        )
        quantization.quantize_dynamic(proto, path, weight_type=weights, extra_options=floats)
    else:
        batches = (feeds(model, seed) for seed in range(100, 108))
        reader: Any = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
        # Not Add in a transformer, where a mask's scale would be absurd: that is no healthy model.
        ops = ["Conv", "Add", "Relu", "MaxPool"] if model == "resnet" else ["MatMul", "Conv"]
        quantization.quantize_static(
            proto,
            path,
            reader,
            op_types_to_quantize=ops,
            per_channel=model != "minilm",
            extra_options=floats,
        )


def renamed(model: onnx.ModelProto, random: np.random.Generator) -> dict[str, str]:
    """Give every inner tensor and node a meaningless name. Returns the nodes' new ones."""
    graph = model.graph
    names = [name for node in graph.node for name in node.output] + [
        t.name for t in graph.initializer
    ]
    new = {name: f"t{k}" for name, k in zip(names, random.permutation(len(names)), strict=True)}
    nodes = {node.name or node.output[0]: f"n{k}" for k, node in enumerate(graph.node)}
    for k, node in enumerate(graph.node):
        node.name = f"n{k}"
        for listed in (node.input, node.output):
            listed[:] = [new.get(name, name) if name else name for name in listed]
    for named in (*graph.initializer, *graph.output, *graph.value_info):
        named.name = new.get(named.name, named.name)
    return nodes
