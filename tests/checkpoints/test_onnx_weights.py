"""Quantised ONNX weights, made by ONNX Runtime's quantisers and held to what it computes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_graph, make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array
from onnxruntime import quantization

import toolkit as tk

RANDOM = np.random.default_rng(0)
W, BIAS = RANDOM.standard_normal((80, 12)).astype("f4"), RANDOM.standard_normal(12).astype("f4")
KERNEL = W.reshape(12, 20, 2, 2)
# The node, its weights, and an input.
MODELS = {
    "MatMul": (make_node("MatMul", ["x", "w"], ["y"]), {"w": W}, np.eye(80, dtype="f4")),
    "Gemm": (make_node("Gemm", ["x", "w", "b"], ["y"], transB=1), {"w": W.T, "b": BIAS}, np.eye(80, dtype="f4")),
    "Conv": (make_node("Conv", ["x", "w", "b"], ["y"]), {"w": KERNEL, "b": BIAS}, np.eye(80, dtype="f4").reshape(80, 20, 2, 2)),
    "Gather": (make_node("Gather", ["w", "x"], ["y"]), {"w": W.reshape(15, 64)}, np.arange(15)),
}  # fmt: skip


def model_of(nodes, weights, x=None, **how):
    inputs = []
    if x is not None:
        inputs = [
            make_tensor_value_info("x", onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        ]
    stored = [from_array(value, name) for name, value in weights.items()]
    graph = make_graph(nodes, "g", inputs, [make_tensor_value_info("y", 1, None)], stored, **how)
    opsets = [make_opsetid("", 21), make_opsetid("com.microsoft", 1)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def loaded(tmp_path, model):
    onnx.save(model, tmp_path / "m.onnx")
    return tk.load_weights(tmp_path / "m.onnx")


def run(path, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]


class OneBatch(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.batches = iter([{"x": x}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("operator", "how"),
    [(operator, "dynamic") for operator in MODELS]
    + [(operator, how) for operator in ("MatMul", "Gemm", "Conv") for how in ("QDQ", "QOperator")],
)
def test_int8(tmp_path, operator, how, per_channel):
    node, floats, x = MODELS[operator]
    model, path = model_of([node], floats, x), tmp_path / "q.onnx"
    if how == "dynamic":
        quantization.quantize_dynamic(model, path, per_channel=per_channel)
    else:
        quantization.quantize_static(
            model, path, OneBatch(x), quantization.QuantFormat[how], per_channel=per_channel,
            activation_type=quantization.QuantType.QUInt8,
        )  # fmt: skip
    weights = tk.load_weights(path)
    found = {
        name[0]: weights[name] for name in weights if name[0] in floats and "shape" not in name
    }
    assert found.keys() == floats.keys()
    assert {"ONNX int8", "ONNX uint8"} & {*weights.stored_as.values()}
    assert not [name for name in weights if "scale" in name or "zero" in name]
    for name, wanted in floats.items():
        if (operator, how) == ("Gemm", "dynamic"):  # it becomes a MatMul
            wanted = wanted.T
        assert abs(found[name] - wanted).max() < abs(wanted).max() / 120  # a step, at most


@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize(
    ("operator", "how", "bits"),
    [("MatMul", "QOperator", 4), ("MatMul", "QOperator", 8), ("MatMul", "QOperator", 2), ("MatMul", "QDQ", 4), ("Gather", "QOperator", 4), ("MatMul", "HQQ", 4)],
)  # fmt: skip
def test_blocks(tmp_path, operator, how, bits, is_symmetric):
    nbits = pytest.importorskip(
        "onnxruntime.quantization.matmul_nbits_quantizer", exc_type=ImportError
    )
    node, floats, x = MODELS[operator]
    if bits == 2:
        pytest.importorskip("onnxruntime", minversion="1.32")
    if how == "HQQ":  # its zero points are floats
        pytest.importorskip("torch")
        config = nbits.HQQWeightOnlyQuantConfig(32)
    else:
        form = quantization.QuantFormat[how]
        config = nbits.DefaultWeightOnlyQuantConfig(32, is_symmetric, None, form, (operator,))
        config.bits = bits
    quantizer = nbits.MatMulNBitsQuantizer(model_of([node], floats, x), algo_config=config)
    quantizer.process()
    (weight,) = loaded(tmp_path, quantizer.model.model).values()
    is_transposed = operator == "MatMul" and how != "QDQ"
    assert np.allclose(
        weight.T if is_transposed else weight, run(tmp_path / "m.onnx", x), atol=1e-5
    )


@pytest.mark.parametrize("zeros", [[], ["z"]])
def test_a_table_packed_into_bytes(tmp_path, zeros):
    node = make_node("GatherBlockQuantized", ["w", "x", "s", *zeros], ["y"], domain="com.microsoft", block_size=16)  # fmt: skip
    stored = {"w": RANDOM.integers(0, 256, (5, 32), "u1"), "s": W[:5, :4]}
    stored |= {name: RANDOM.integers(0, 256, (5, 2), "u1") for name in zeros}
    weights = loaded(tmp_path, model_of([node], stored, np.arange(5)))
    assert np.allclose(weights["w"], run(tmp_path / "m.onnx", np.arange(5)))


def test_scales_that_are_themselves_quantised(tmp_path):
    q = tk.quantize(W.T, "nvfp4")
    nodes = [
        make_node("DequantizeLinear", ["s8", "g"], ["s"]),
        make_node("DequantizeLinear", ["w", "s"], ["y"], axis=-1, block_size=16),
    ]
    weights = loaded(tmp_path, model_of(nodes, {"w": q.values, "s8": q.scale, "g": q.global_scale}))
    assert [*weights] == ["w"] and np.array_equal(weights["w"], tk.dequantize(q))


def test_constants_branches_and_sparse_initializers(tmp_path):
    def branch(name, value):
        nodes = [
            make_node("Constant", [], ["c"], value=from_array(np.float32([value, value]))),
            make_node("Constant", [], ["s"], value=from_array(np.float32(0.5))),
            make_node("Constant", [], ["axes"], value=from_array(np.int64([0, 1]))),
            make_node("DequantizeLinear", ["q", "s"], ["out"]),
        ]
        return make_graph(nodes, name, [], [make_tensor_value_info("out", 1, None)])

    node = make_node("If", ["x"], ["y"], else_branch=branch("no", 1), then_branch=branch("yes", 2))
    sparse = onnx.helper.make_sparse_tensor(from_array(np.float32([7]), "few"), from_array(np.int64([[1, 0]])), [2, 2])  # fmt: skip
    model = model_of([node], {"q": np.int8([2, -4])}, np.array(True), sparse_initializer=[sparse])
    assert {name: x.tolist() for name, x in loaded(tmp_path, model).items()} == {
        "q": [1, -2], "few": [[0, 0], [7, 0]], "c": [1, 1], "yes/c": [2, 2],
    }  # fmt: skip


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([make_node("MatMulBnb4", ["x", "w", "s"], ["y"], domain="com.microsoft")], "MatMulBnb4"),
        ([make_node("MatMulInteger", ["x", "w"], ["y"])], "scale or zero point is not found"),
        ([make_node("DequantizeLinear", ["w", "s"], ["y"], axis=0)], "and 3 scales"),
        ([make_node("Transpose", ["w"], ["t"]), make_node("DequantizeLinear", ["t", "s"], ["y"], axis=0)], "is moved"),
        ([make_node("DequantizeLinear", ["w", "s"], ["y"]), make_node("DequantizeLinear", ["w", "other"], ["z"])], "different scales"),
    ],
)  # fmt: skip
def test_what_cannot_be_decoded_is_refused_by_name(tmp_path, nodes, message):
    stored = {"w": np.ones((2, 3), "u1"), "s": np.ones(3, "f4"), "other": np.zeros(3, "f4")}
    with pytest.raises(tk.ToolkitError, match=f"w is quantised.*{message}"):
        loaded(tmp_path, model_of(nodes, stored))
    assert tk.load_weights(tmp_path / "m.onnx", dequantize=False).keys() == stored.keys()
