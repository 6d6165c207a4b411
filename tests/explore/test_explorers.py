import gc
import weakref

import ipywidgets
import numpy as np
import pytest

import toolkit as tk
from tensorglass.explore.explorer import COMPILING
from tensorglass.scene.canvas import Key
from tensorglass.show.bit_fields import code_of
from tests.onnx_text import model as parse
from tests.show.readable import texts
from toolkit.formats import FORMATS
from toolkit.kernels.copy import copy_kernel

explore = tk.explore


def run_line(explorer, **scope):
    return eval(explorer.code, {"tk": tk, "np": np, **scope})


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
    assert "tg-stale" in explorer._dom_classes
    explorer.controls["shape"].value = "6"
    assert [len(piece) for piece in explorer.picture.result] == [2, 2, 2]
    assert "tg-stale" not in explorer._dom_classes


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
    explorer.move_up("z")
    explorer.controls["bind"].value = "<img src=x>'"
    got = run_line(explorer, model=model)
    assert got.names == explorer.picture.result.names == ("z", "<img src=x>'")
    assert "made up" in explorer.status.value
    assert not any("<img src=x" in w.value for w in gc.get_objects() if type(w) is ipywidgets.HTML)


def test_stepping_the_pipeline():
    explorer = explore.pipeline()
    for _ in range(5):
        explorer.buttons["run"].click()
    assert "4 5 4 5 4" in explorer.status.value
    scope = {"tk": tk, "np": np}
    exec(explorer.code, scope)
    assert [x.flat[0] for x in scope["kept"]] == [4, 5, 4, 5, 4]
    explorer.buttons["schedule_run"].click()
    assert "cannot be mixed" in explorer.status.value
    explorer.controls["keep"].value = "copies"
    for _ in range(3):
        explorer.buttons["run"].click()
    assert "0 1 2" in explorer.status.value


def test_a_wait_on_the_compiler_is_announced():
    explorer, said = explore.split(), []
    explorer.status.observe(lambda change: said.append(change.new), "value")
    copy_kernel.cache_clear()
    explorer.controls["count"].value = 2
    assert COMPILING in said[0] and COMPILING not in said[-1]


def test_a_crash_while_drawing_is_raised_and_said(monkeypatch):
    explorer = explore.split()
    monkeypatch.setattr(tk.show, "split", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        explorer.controls["count"].value = 2
    assert "ZeroDivisionError" in explorer.status.value
    with pytest.raises(ZeroDivisionError):
        explore.split()


@pytest.mark.parametrize(
    ("x", "to", "typed", "words"),
    [
        (300, "int8", None, "stored as 44: wrapped"), (0, "uint8", "-1", "stored as 255: wrapped"), (0, "uint8", "-1.0", "undefined"),
        (np.float32(0.1), "float32", None, "exact"), (0, "uint64", str(2**64 - 1), "exact"),
    ],
)  # fmt: skip
def test_bits_keeps_the_numbers_own_type(x, to, typed, words):
    explorer = explore.bits(x, to)
    if typed:
        explorer.controls["value"].value = typed
    assert words in explorer.picture.caption


def test_bits_refuses_text_as_a_type():
    with pytest.raises(tk.ToolkitError, match="no bit fields"):
        explore.bits(0.3, "string")


def test_counts_are_true_however_many_there_are():
    names = [f"y{k}" for k in range(30)]
    ports, nodes = (
        ", ".join(f"float[2] {n}" for n in names),
        " ".join(f"{n} = Neg(x)" for n in names),
    )
    explorer = explore.outputs(parse(f"g (float[2] x) => ({ports}) {{{nodes}}}"))
    assert explorer.picture.title == "The model's 30 outputs"
    assert any("18 of 30 are drawn" in text for text in texts(explorer.picture))
    explorer = explore.cat()
    explorer.controls["shapes"].value = "; ".join(["1, 1"] * 14)
    assert "14 tensors" in explorer.picture.title


def test_a_control_is_offered_only_where_and_as_far_as_it_works():
    hidden = [explore.cast([1], to).controls["saturate"].layout.display for to in ("f16", "e5m2")]
    assert hidden == ["none", None]
    assert explore.split(np.zeros((600, 2)), every=5).controls["count"].max == 600


def test_names_follow_their_pieces_for_as_long_as_they_fit():
    explorer = explore.split(np.arange(6), names=["Q", "K", "V"])
    for count, has_names in ((2, False), (3, True)):
        explorer.controls["count"].value = count
        assert ("K" in texts(explorer.picture)) == has_names
    explorer = explore.cat([[1], [2, 3]], names=["one", "two"])
    explorer.controls["reverse"].value = True
    assert "result[0] is 2, at offset 0. It is two [0], at offset 0" in explorer.stage.value
    with pytest.raises(tk.ToolkitError, match="one string for each"):
        explore.split(np.arange(6), 2, names=["Q", "K", "V"])


def test_a_generator_says_that_it_cannot_start_again():
    explorer = explore.pipeline(np.full((1, 1), k) for k in range(9))
    explorer.buttons["run"].click()
    explorer.buttons["start again"].click()
    assert "cannot start again" in explorer.status.value
    explorer.controls["prefetch"].value = 3
    assert explorer["prefetch"] == 2 and "prefetch=2" in explorer.code


@pytest.mark.parametrize("is_shown", [False, True])
def test_an_explorer_that_is_dropped_or_closed_lets_go_of_everything(is_shown):
    def census():
        gc.collect()
        widgets = [x for x in gc.get_objects() if issubclass(type(x), ipywidgets.Widget)]
        return sum(widget.comm is not None for widget in widgets)

    before, x = census(), np.arange(6)
    explorers = [explore.split(x), explore.cat([x]), explore.bits(), explore.pipeline([x[None]]), explore.outputs()]  # fmt: skip
    explorers[0].controls["count"].value = 2
    watched = [weakref.ref(x), weakref.ref(explorers[0].picture)]
    if is_shown:
        for explorer in explorers:
            assert explorer.model_id
            explorer.close()
    else:
        del explorers
    del x
    assert census() <= before and all(reference() is None for reference in watched)


@pytest.mark.parametrize("to", ["float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn", "int4"])
def test_every_bit_pattern_can_be_typed_and_its_line_gives_it_back(to):
    explorer = explore.bits(1, to, saturate=False)
    for code in range(2 ** FORMATS[to].bits):
        explorer.controls["value"].value = hex(code)
        assert code_of(explorer.picture.result) == code_of(run_line(explorer).result) == code
    explorer.controls["value"].value = "0x100"
    assert "has 9 bits" in explorer.status.value
    explorer.controls["value"].value = "0xg"
    assert "not a number" in explorer.status.value and "index" not in explorer.status.value


def test_a_flip_to_infinity_is_spelled_as_infinity():
    explorer = explore.bits(4096.0, "e5m2")
    explorer.bits[4].click()
    assert np.isinf(explorer.picture.result) and np.isinf(run_line(explorer).result)


def test_a_long_axis_has_as_many_parts_as_are_typed_and_sizes_that_fit():
    explorer = explore.split(np.zeros((1024, 6)))
    explorer.controls["count"].value = 16
    assert len(explorer.picture.result) == 16
    explorer.controls["by"].value = "sizes"
    assert [len(piece) for piece in explorer.picture.result] == [256, 768]
    explorer.controls["axis"].value = 1
    assert explorer["numbers"] == "2, 4"
    explorer.controls["numbers"].value = "3, 3"
    explorer.controls["axis"].value = 0
    assert explorer["numbers"] == "3, 3" and explorer.picture.error  # the user's own are kept


def test_a_click_on_a_card_drops_asks_for_or_moves_an_output():
    explorer = explore.outputs()

    def click(key):
        explorer.cards.children[int(explorer.picture.drawing.presses[key])].click()
        return explorer.picture.result and explorer.picture.result.names

    assert click(Key("result", 2)) == ("digit", "high", "odd")
    assert click(Key("model", 0)) == ("high", "odd")
    assert click(Key("model", 0)) == ("high", "odd", "digit")
    explorer.controls["flatten"].value = True
    assert explorer.picture.error and click(Key("model", 0)) == ("value",)


def test_a_torch_data_loader_of_pairs_gives_two_outputs():
    torch = pytest.importorskip("torch")
    from torch.utils.data import DataLoader, TensorDataset

    x = torch.arange(15.0).reshape(5, 3)
    for y in (torch.arange(5), -x):  # the second could pass for another sample
        loader = DataLoader(TensorDataset(x, y), batch_size=2)
        for source in (loader, iter(loader)):
            with tk.Pipeline(source) as pipeline:
                got = [[output.as_array().tolist() for output in batch] for batch in pipeline]
            assert got == [[a.tolist(), b.tolist()] for a, b in loader]
    explorer = explore.pipeline(loader)
    explorer.buttons["run"].click()
    assert "returned a batch" in explorer.status.value
    ragged = DataLoader([x[:1], x[:2]], batch_size=2, collate_fn=list)
    for source, shape in ((ragged, (2, None, 3)), (DataLoader(["a", "b"], batch_size=2), (2,))):
        with tk.Pipeline(source) as pipeline:
            assert [output.shape for output in pipeline.run()] == [shape]
