"""Programs written against a release keep working, and what they stored keeps opening.

Each JSON file is what surface.py gave at that release, and each pickle was written by it. None of
them may be edited. scripts/try_install.py runs the releases' notebooks.
"""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest

import toolkit as tk
from tests.released.surface import surface

HERE = Path(__file__).parent
RELEASES = ["c1ccea2", "0dd6979"]


def takes_every_old_call(old, new):
    def by_position(listed):
        return [p[0] for p in listed if p[1] == "POSITIONAL_OR_KEYWORD"]

    now, kinds = {name: default for name, _, default in new}, {kind for _, kind, _ in new}
    return (
        by_position(new)[: len(by_position(old))] == by_position(old)
        and all(kind in kinds if kind.startswith("VAR") else name in now and default in (None, now[name]) for name, kind, default in old)
        and all(default or kind.startswith("VAR") or name in [p[0] for p in old] for name, kind, default in new)
    )  # fmt: skip


@pytest.fixture(scope="module")
def now():
    with warnings.catch_warnings(action="ignore"):
        return surface()


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_name_argument_and_flag_is_still_there(release, now):
    released = json.loads((HERE / f"{release}.json").read_text("utf-8"))
    assert [name for name in released if name not in now] == []
    assert {name: now[name] for name, old in released.items() if old and not takes_every_old_call(old, now[name] or [])} == {}  # fmt: skip


def test_a_released_rule_is_still_a_plain_function():
    assert tk.kernels.rules.float32_to_bfloat16(0x3F818000, None) == 0x3F82


def opened(name):
    return pickle.loads((HERE / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("release", RELEASES)
def test_pickled_outputs_open(release):
    outputs = opened(f"{release}-outputs")
    assert type(outputs) is tk.Outputs and outputs.names == ("b", "a")
    assert outputs["a"].tolist() == [0, 1, 2] and outputs[0].tolist() == [0.5]


def test_pickled_quantized_tensors_open():
    """Each was stored beside what it dequantised to. The first release had none."""
    for quantized, floats in opened("0dd6979-quantized"):
        assert type(quantized) is tk.Quantized and quantized.bits_per_value > 4
        assert isinstance(quantized.scale, np.ndarray)
        assert np.array_equal(tk.dequantize(quantized), floats)


def test_a_pickled_model_opens():
    """The first release could not pickle one."""
    model = opened("0dd6979-model")
    assert type(model) is tk.Model
    assert model.run(np.float32([1, -2]))["y"].tolist() == [-1, 2]
