"""Real data that ships with the package. Nothing here is downloaded.

The digits are "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository, CC BY 4.0). The photograph of Grace Hopper is matplotlib's sample, a public
domain work of the US Navy.
"""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import toolkit as tk
from toolkit.errors import known_names
from toolkit.on_demand import imported

if TYPE_CHECKING:
    from onnx import ModelProto

_DATA = Path(__file__).parent / "data"
DIGITS_MODEL = _DATA / "digits.onnx"


class Digits(NamedTuple):
    images: np.ndarray
    labels: np.ndarray


def digits() -> Digits:
    """360 digits that the model never saw in training: uint8 images, 8 by 8, from 0 to 16."""
    with np.load(_DATA / "digits.npz") as stored:
        return Digits(stored["images"], stored["labels"])


def model(weights: dict[str, np.ndarray] | None = None) -> "tk.Model":
    """The digit reader, with any of its `weights` replaced.

    Its outputs are scores for `digit` (0 to 9), `odd` (even, odd) and `high` (0-4, 5-9).
    """
    if weights is None:
        return tk.Model(DIGITS_MODEL)
    onnx = imported("onnx")
    proto = onnx.load(DIGITS_MODEL)
    stored = {tensor.name: tensor for tensor in proto.graph.initializer}
    for name in known_names("samples.model", "weight", weights, stored):
        stored[name].CopyFrom(onnx.numpy_helper.from_array(tk.cast(weights[name], "float32"), name))
    return tk.Model(proto)


def broken_export() -> "ModelProto":
    """The digit reader after a careless export. It loads, it runs, and it has two faults."""
    onnx = imported("onnx")
    proto = onnx.load(DIGITS_MODEL)
    nodes = {node.name: node for node in proto.graph.node}

    def cast(source: str, name: str, to: int) -> object:
        return onnx.helper.make_node("Cast", [source], [name], name, to=to)

    # The scaled pixels go through uint8, which cuts off their fractions.
    proto.graph.node.insert(2, cast("scaled", "shrunk", onnx.TensorProto.UINT8))
    proto.graph.node.insert(3, cast("shrunk", "widened", onnx.TensorProto.FLOAT))
    nodes["halves"].input[0] = "widened"
    # Two outputs of one shape have each other's names.
    nodes["heads"].output[1:] = ["high", "odd"]
    return proto


def weights() -> dict[str, np.ndarray]:
    """The model's trained float32 weights and biases, by name."""
    onnx = imported("onnx")
    stored = onnx.load(DIGITS_MODEL).graph.initializer
    return {t.name: onnx.numpy_helper.to_array(t).copy() for t in stored if "." in t.name}


def photo() -> np.ndarray:
    """A photograph as uint8, laid out HWC: 600 rows, 512 columns, and red, green and blue."""
    path = imported("matplotlib.cbook").get_sample_data("grace_hopper.jpg", asfileobj=False)
    with imported("PIL.Image").open(path) as image:
        return np.array(image)
