"""Seeded feeds, made from a model's signature, for when the user has none to hand."""

from collections.abc import Sequence
from math import prod

import numpy as np

from toolkit.errors import brief, refusal
from toolkit.inference.ports import Port
from toolkit.ops.cast import cast

# The lengths of axes that the model leaves open. A batch of 1 would hide a mistake on its axis.
BATCH, FREE_EXTENT = 2, 32
MOST_ELEMENTS = 1 << 26  # 256 MB of float32


def seeded_feeds(inputs: Sequence[Port]) -> dict[str, np.ndarray]:
    """Floats are standard normal. Bytes span their range; other integers are 0 or 1.

    That makes them valid as indices, and as masks that hide something.
    """
    random = np.random.default_rng(0)
    batch_names = {port.shape[0] for port in inputs if port.shape} - {None}
    feeds = {}
    for port in inputs:
        shape = []
        for axis, length in enumerate(port.shape or ()):
            if isinstance(length, int):
                shape.append(length)
            else:
                shape.append(BATCH if axis == 0 or length in batch_names else FREE_EXTENT)
        if port.format is None or port.shape is None or prod(shape) > MOST_ELEMENTS:
            raise refusal(
                "",
                f"No feed can be made up for input {brief(port.name)}, {port.type_text} of shape "
                f"{port.shape_text}.",
                "Pass real feeds.",
            )
        if port.format.is_float:
            values: np.ndarray = random.standard_normal(shape, np.float32)
        else:
            values = random.integers(0, 256 if port.format.name == "uint8" else 2, shape)
        feeds[port.name] = cast(values, port.format)
    return feeds
