import gc
import itertools

import ipywidgets
import numpy as np
import pytest
from matplotlib.figure import Figure

import toolkit as tk
from tests.onnx_text import model as parse
from toolkit.explore.explorer import COMPILING
from toolkit.kernels import lazy

explore = tk.explore


def run_line(explorer, **scope):
    return eval(explorer.code, {"tk": tk, "np": np, **scope})


def raw(result):
    result = getattr(result, "result", result)
    return [
        np.asarray(x).tolist().__repr__()
        for x in (result if isinstance(result, tuple) else [result])
    ]


@pytest.mark.parametrize("name", ["split", "cat", "cast", "bits", "outputs"])
def test_every_option_draws_and_its_line_of_python_gives_the_same_result(name):
    explorer = getattr(explore, name)()
    for control in explorer.controls.values():
        first = control.value
        values = [value for _, value in getattr(control, "options", [])]
        for value in [*values, *[not first] * isinstance(first, bool), first]:
            control.value = value
            if explorer.picture.error:
                with pytest.raises(tk.ToolkitError):
                    run_line(explorer)
            elif "✗" not in explorer.status.value:
                assert raw(run_line(explorer)) == raw(explorer.picture)
            else:
                assert "cast:" in explorer.status.value  # "inf" typed for an integer type


def test_the_users_own_tensor_and_arguments():
    x = np.arange(48).reshape(1, 4, 4, 3)
    explorer = explore.split(x, sizes=[1, 2], axis="C", layout="NHWC")
    assert explorer.code == "tk.split(x, sizes=[1, 2], axis='C', layout='NHWC')"
    explorer.controls["layout"].value = "NCHW"
    assert explorer["axis"] == "C" and "axis 1 has length 4" in explorer.picture.caption
    assert explore.cat([x, x], 3).picture.result.shape == (1, 4, 4, 6)
    assert explore.cast(x, "bf16", opset=13).code == "tk.cast(x, 'bfloat16', opset=13)"
    assert explore.bits(np.float16(1.5)).picture.result.dtype == np.float16


@pytest.mark.parametrize("typed", ["2, x", "", "-1", "99999, 99999", "<script>"])
def test_bad_typing_is_answered_inside_the_widget(typed):
    explorer = explore.split()
    explorer.controls["shape"].value = typed
    assert "✗ shape is" in explorer.status.value and "<script>" not in explorer.status.value
    explorer.controls["shape"].value = "6"
    assert [len(piece) for piece in explorer.picture.result] == [2, 2, 2]


def test_playing_fills_the_target_run_by_run():
    explorer = explore.cat()
    hollow = []
    for step in range(1, explorer.controls["play"].max + 1):
        explorer.controls["play"].value = step
        hollow.append(
            sum(getattr(m, "fill", "") == "#ffffff" for m in explorer.picture.canvas.marks) // 2
        )
    assert hollow == [15, 13, 11, 9, 6, 3, 0]


def test_flipping_bits_reaches_nan_and_comes_back():
    explorer = explore.bits(448.0, "e4m3")
    explorer.bits[0].click()
    assert np.isnan(explorer.picture.result) and np.isnan(run_line(explorer).result)
    explorer.bits[0].click()
    explorer.bits[7].click()
    assert explorer.picture.result == -448 and explorer["value"] == "-448"


def test_a_model_with_hostile_names_and_no_feeds():
    model = parse("g (float[n,2] x) => (float[n,2] y, float[n,2] z) {y = Neg(x) z = Abs(x)}")
    model.graph.output[0].name = model.graph.node[0].output[0] = "<img src=x>'"
    explorer = explore.outputs(model)
    explorer.outputs.move_up("z")
    explorer.outputs.bound["<img src=x>'"].value = True
    got = run_line(explorer, model=tk.Model(model), feeds=np.ones((2, 2), np.float32))
    assert got.names == explorer.picture.result.names == ("z", "<img src=x>'")
    assert not any("<" in box.description for box in explorer.outputs.wanted.values())
    assert "made up" in explorer.status.value
    assert not any("<img src" in w.value for w in gc.get_objects() if type(w) is ipywidgets.HTML)


def test_stepping_the_pipeline():
    explorer = explore.pipeline()
    for _ in range(5):
        explorer.buttons["run"].click()
    assert "4 5 4 5 4" in explorer.status.value
    scope = {"tk": tk, "np": np}
    exec(explorer.code, scope)
    assert len(scope["kept"]) == 5
    explorer.buttons["schedule_run"].click()
    assert "cannot be mixed" in explorer.status.value
    explorer.controls["keep"].value = "copies"
    for _ in range(3):
        explorer.buttons["run"].click()
    assert "0 1 2" in explorer.status.value


def test_a_wait_on_the_compiler_is_announced():
    explorer, said = explore.split(), []
    explorer.status.observe(lambda change: said.append(change.new), "value")
    lazy.compiled.cache_clear()
    explorer.controls["count"].value = 2
    assert COMPILING in said[0] and COMPILING not in said[-1]


def test_a_thousand_changes_leak_nothing():
    def census():
        gc.collect()
        return sum(issubclass(type(x), Figure | ipywidgets.Widget) for x in gc.get_objects())

    explorer = explore.split(np.arange(2))
    before = census()
    for count in itertools.islice(itertools.cycle([1, 2]), 1000):
        explorer.controls["count"].value = count
    assert census() <= before
