"""int8 products that saturate on some processors. Each test holds with the fault and without it."""

import numpy as np
import onnx
import pytest

import toolkit as tk
from tensorglass.models import int8_products
from tensorglass.models.record import onnx_record
from tests.onnx_text import model as parse
from toolkit.inference.onnx_files import OnnxFile

IMAGES = tk.samples.digits().images[:16]


@pytest.mark.parametrize("kind", ["uint8", "int8"])
@pytest.mark.parametrize("zeros", ["", ", za", ", za, zb"])
def test_a_run_node_by_node_has_exact_products(monkeypatch, kind, zeros):
    monkeypatch.setattr(int8_products, "saturates", lambda: True)
    stored = f"{kind} za = {{3}}, int8[2] zb = {{-5, 7}}"
    model = parse(f"g ({kind}[1,4] a, int8[4,2] b) => (int32[1,2] y) <{stored}> {{y = MatMulInteger(a, b{zeros})}}")  # fmt: skip
    a, b = np.full((1, 4), np.iinfo(kind).max, kind), np.int8([[127, -128]] * 4)
    seen = dict(onnx_record(OnnxFile(model, None), {"a": a, "b": b}).play())
    za, zb = 3 * ("za" in zeros), np.array([-5, 7]) * ("zb" in zeros)
    assert seen["y"].tolist() == ((a.astype(int) - za) @ (b.astype(int) - zb)).tolist()
    assert (b == [127, -128]).all()


def quantised(path, is_static, **options):
    tool = pytest.importorskip("onnxruntime.quantization")
    model = onnx.load(tk.samples.DIGITS_MODEL)
    if is_static:
        batches = iter([{"image": IMAGES}])
        reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
        options |= {"op_types_to_quantize": ["Gemm", "MatMul"]}
        tool.quantize_static(model, path, reader, per_channel=True, **options)
    else:
        tool.quantize_dynamic(model, path, per_channel=True, **options)
    return path


@pytest.mark.parametrize("is_static", [False, True])
def test_sound_weights_are_not_blamed_for_the_processor(tmp_path, is_static):
    found = tk.diff(tk.samples.model(), quantised(tmp_path / "int8.onnx", is_static), IMAGES)
    assert found.first is None and not found.doubt
    assert (found.saturation > 0.05) == int8_products.saturates()
    assert ("reduce_range=True" in found.verdict) == int8_products.saturates()
    assert found.as_dict()["saturation"] == found.saturation


@pytest.mark.parametrize("is_static", [False, True])
def test_the_mend_that_is_named_works(tmp_path, is_static):
    path = quantised(tmp_path / "int8.onnx", is_static, reduce_range=True)
    found = tk.diff(tk.samples.model(), path, IMAGES)
    assert found.drifted and found.saturation == 0 and "saturate" not in found.verdict


def test_a_shared_weight_does_not_stop_the_search(tmp_path):
    tool = pytest.importorskip("onnxruntime.quantization")
    model = parse("g (float[8,16] x) => (float[8,16] y) {a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w)}")  # fmt: skip
    weight, x = np.random.default_rng(0).uniform(-0.3, 0.3, (2, 16, 16)).astype("f4")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, tmp_path / "float.onnx")
    tool.quantize_dynamic(model, tmp_path / "int8.onnx")
    found = tk.diff(tmp_path / "float.onnx", tmp_path / "int8.onnx", x[:8])
    assert found.drifted and ("VNNI" in found.verdict) == int8_products.saturates()
    assert "nan" not in found.verdict
