"""Trains the sample model, and writes it with its held-out images. Needs scikit-learn.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak, UCI Machine
Learning Repository, CC BY 4.0, as shipped in scikit-learn.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits

DATA = Path(__file__).parent.parent / "tensorglass" / "data"
HEADS = {"digit": 10, "odd": 2, "high": 2}
LAYERS = {"top": (32, 32), "bottom": (32, 32), "hidden": (64, 48), "head": (48, 14)}
HELD_OUT, EPOCHS, BATCH = 360, 120, 32

Weights = dict[str, np.ndarray]


def gradients(weights: Weights, images: np.ndarray, labels: np.ndarray) -> Weights:
    """Of the three heads' summed cross-entropy."""
    inputs: Weights = {}
    found: Weights = {}

    def forward(name: str, x: np.ndarray) -> np.ndarray:
        inputs[name] = x
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def backward(name: str, slope: np.ndarray) -> np.ndarray:
        found[f"{name}.weight"], found[f"{name}.bias"] = inputs[name].T @ slope, slope.sum(0)
        return (slope @ weights[f"{name}.weight"].T) * (inputs[name] > 0)

    top, bottom = np.hsplit(images.reshape(-1, 64) / 16, 2)
    features = np.hstack([forward("top", top), forward("bottom", bottom)]).clip(0)
    scores = np.hsplit(forward("head", forward("hidden", features).clip(0)), [10, 12])
    slopes = []
    for head, answers in zip(scores, (labels, labels % 2, labels // 5), strict=True):
        odds = np.exp(head - head.max(1, keepdims=True))
        slopes.append(odds / odds.sum(1, keepdims=True) - np.eye(head.shape[1])[answers])
    slope = backward("hidden", backward("head", np.hstack(slopes) / len(labels)))
    for name, half in zip(("top", "bottom"), np.hsplit(slope, 2), strict=True):
        backward(name, half)
    return found


def train(images: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> Weights:
    weights = {}
    for name, shape in LAYERS.items():
        weights[f"{name}.weight"] = random.normal(0, (2 / shape[0]) ** 0.5, shape)
        weights[f"{name}.bias"] = np.zeros(shape[1])
    speed = dict.fromkeys(weights, 0.0)
    for epoch in range(EPOCHS):
        for batch in np.array_split(random.permutation(len(labels)), len(labels) // BATCH):
            noisy = images[batch] + random.normal(0, 1.5, images[batch].shape)
            for name, slope in gradients(weights, noisy, labels[batch]).items():
                speed[name] = 0.9 * speed[name] + slope + 1e-3 * weights[name]
                weights[name] -= 0.03 * (1 - epoch / EPOCHS) * speed[name]
    return weights


def export(weights: Weights) -> onnx.ModelProto:
    def node(op: str, name: str, inputs: list[str], *outputs: str, **how: int) -> onnx.NodeProto:
        return helper.make_node(op, inputs, outputs or [name], name, **how)

    def dense(name: str, source: str) -> onnx.NodeProto:
        return node("Gemm", name, [source, f"{name}.weight", f"{name}.bias"])

    nodes = [
        node("Cast", "to_float", ["image"], to=TensorProto.FLOAT),
        node("Mul", "scaled", ["to_float", "scale"]),
        node("Split", "halves", ["scaled"], "top_half", "bottom_half", axis=1, num_outputs=2),
        node("Flatten", "top_pixels", ["top_half"]),
        node("Flatten", "bottom_pixels", ["bottom_half"]),
        dense("top", "top_pixels"),
        dense("bottom", "bottom_pixels"),
        node("Concat", "joined", ["top", "bottom"], axis=1),
        node("Relu", "features", ["joined"]),
        dense("hidden", "features"),
        node("Relu", "summary", ["hidden"]),
        dense("head", "summary"),
        node("Split", "heads", ["head", "head_sizes"], *HEADS, axis=1),
    ]
    stored = {name: value.astype(np.float32) for name, value in weights.items()}
    stored |= {"scale": np.array(1 / 16, np.float32), "head_sizes": np.int64([*HEADS.values()])}
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.UINT8, ["batch", 8, 8])],
        [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", w])
            for n, w in HEADS.items()
        ],
        [numpy_helper.from_array(value, name) for name, value in stored.items()],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    onnx.checker.check_model(model, full_check=True)
    return model


if __name__ == "__main__":
    random = np.random.default_rng(0)
    digits = load_digits()
    held_out, training = np.split(random.permutation(len(digits.target)), [HELD_OUT])
    images, labels = digits.images.astype(np.uint8), digits.target.astype(np.int64)
    onnx.save(export(train(images[training], labels[training], random)), DATA / "digits.onnx")
    np.savez_compressed(DATA / "digits.npz", images=images[held_out], labels=labels[held_out])
