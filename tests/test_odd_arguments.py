"""Whatever a public function is given, it answers or raises ToolkitError."""

import contextlib
import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import toolkit as tk
from tests.tensors import tensors

X = np.arange(12, dtype=np.float32).reshape(3, 4)
IMAGES, MODEL = tk.samples.digits().images[:3], tk.samples.model()
OUTPUTS = MODEL.run(IMAGES)
ODD = [
    None, True, 0, 1, -1, 3, 10**9, 2**70, 1.5, float("nan"), 1j, "", "C", "float", "int4", "string", "\0", b"x", ..., object(), len, int,
    [], (), {}, {1}, [0], [1, 2], [[1], [2, 3]], [None], ["a"], [X, None], [X, "a"], {"image": 1}, {1: X}, range(3), slice(1), np.int8(2),
    np.array(2), np.array([1, 2]), np.zeros((0, 2)), np.array(["1", "x"]), np.array([None, 1]), np.array([b"1"]), X, X.astype(">f8"),
    np.zeros(2, "M8[s]"), np.zeros(2, "u1,u2"), np.ones(2, np.longdouble), np.ones(2, complex), np.ma.masked_all(2),
]  # fmt: skip

SPLIT = {"x": X, "parts": 2, "sizes": None, "at": None, "every": None, "axis": 1, "layout": None}
CAT = {"tensors": [X, X], "axis": 0, "layout": None}
CAST = {"x": X, "to": "e4m3", "saturate": True, "round_mode": "up", "opset": None}
SITE = {"out": None, "device": None}
RUN = {"model": MODEL, "feeds": IMAGES}


def drained(**arguments):
    with tk.Pipeline(**arguments) as pipeline:
        return list(pipeline)


CALLS = {
    "split": (tk.split, SPLIT | SITE | {"rule": "onnx", "copy": True}),
    "split by sizes": (tk.split, SPLIT | {"parts": None, "sizes": [1, 3]}),
    "split at": (functools.partial(tk.split, X), {"at": [1]}),
    "split every": (functools.partial(tk.split, X), {"every": 1}),
    "cat": (tk.cat, CAT | SITE),
    "cast": (tk.cast, CAST | SITE),
    "cast_report": (tk.cast_report, CAST | SITE),
    "bitcast": (tk.bitcast, {"x": X, "to": "int32"}),
    "pack": (tk.pack, {"x": X}),
    "unpack": (tk.unpack, {"raw": b"ab", "dtype": "int4", "shape": 3}),
    "quantize": (tk.quantize, {"x": X, "to": "int8", "axis": None, "block": None, "scale": None, "symmetric": None, "scale_rule": "floor"}),
    "quantize by a scale": (functools.partial(tk.quantize, X, "int8"), {"scale": 2, "zero_point": 1}),
    "Quantized": (lambda **k: repr(tk.Quantized(**k)), {"values": np.int8([1]), "scale": 1, "zero_point": None, "axis": None, "block": None, "global_scale": None}),
    "dequantize": (tk.dequantize, {"quantized": tk.Quantized(np.int8([1]), 1), "to": "float32"}),
    "explore.quantize": (tk.explore.quantize, {"x": X, "to": "int4", "block": None, "symmetric": None}),
    "Model": (tk.Model, {"path_or_bytes_or_proto": MODEL, "batch_size": None, "device": None}),
    "run": (MODEL.run, {"feeds": IMAGES, "outputs": None, "out": None}),
    "Outputs": (lambda **k: repr(tk.Outputs(**k)), {"values": [X], "names": None}),
    "Outputs[]": (lambda key: OUTPUTS[key], {"key": 0}),
    "infer": (tk.infer, RUN | {"outputs": None, "fields": "id", "order": "field", "flatten": False, "batch_size": 2}),
    "Pipeline": (drained, {"source": [X], "prefetch": 2}),
    "TensorList": (lambda samples, index: tk.TensorList(samples).at(index), {"samples": X, "index": 0}),
    "match_outputs": (lambda **k: repr(tk.match_outputs(**k)), {"reference": [X], "candidate": [X], "tolerance": None}),
    "match itself": (lambda x: repr(tk.match_outputs([x], [x])), {"x": X}),
    "inspect": (tk.inspect, RUN | {"limit": 9999}),
    "audit": (tk.audit, RUN | {"to": "f16", "limit": 9999}),
    "diff": (tk.diff, {"reference": MODEL, "candidate": MODEL, "feeds": None, "tolerance": None}),
    "load": (tk.load, {"path": "x.npy", "dtype": None}),
    "load_weights": (tk.load_weights, {"path": tk.samples.DIGITS_MODEL, "dequantize": True}),
    "trace": (lambda kernel, grid, block, x: tk.trace(kernel, grid, block, x), {"kernel": lambda x: x[0], "grid": 1, "block": 1, "x": X}),
    "check": (tk.check, {"exercise": "strides", "answer": 1, "hint": 0}),
    "check a result": (lambda x: tk.check("to_bgr", lambda _: x), {"x": X}),
    "samples.model": (tk.samples.model, {"weights": None}),
    "show.tensor": (tk.show.tensor, {"x": X, "layout": None, "axis_names": None}),
    "show.split": (tk.show.split, SPLIT | {"axis_names": None, "copied": None, "copy": True, "out": None}),
    "show.cat": (tk.show.cat, CAT | {"copied": None}),
    "show.cast": (tk.show.cast, CAST | {"layout": None, "axis_names": None}),
    "show.bits": (tk.show.bits, {"x": 0.3, "to": None}),
    "show.outputs": (tk.show.outputs, {"subject": OUTPUTS}),
    "show.outputs of a model": (functools.partial(tk.show.outputs, MODEL), {"feeds": IMAGES, "outputs": None, "fields": "id", "out": None, "order": "field"}),
    "show.pipeline": (tk.show.pipeline, {"source": [X], "prefetch": 2, "runs": 2}),
    "show.node": (tk.show.node, {"inspection": tk.inspect(MODEL, IMAGES), "which": 0}),
    "show.audit": (tk.show.audit, {"report": tk.audit(MODEL, IMAGES)}),
    "compare.split": (tk.compare.split, SPLIT),
    "compare.cat": (tk.compare.cat, CAT),
    "compare.cast": (tk.compare.cast, CAST),
    "explore.split": (tk.explore.split, SPLIT | {"rule": "onnx", "copy": True}),
    "explore.cat": (tk.explore.cat, CAT),
    "explore.cast": (tk.explore.cast, CAST),
    "explore.bits": (tk.explore.bits, {"x": 0.3, "to": None}),
    "explore.outputs": (tk.explore.outputs, RUN | {"outputs": None, "fields": "id", "order": "field"}),
    "explore.pipeline": (tk.explore.pipeline, {"source": [X], "prefetch": 2}),
    "explore.nodes": (tk.explore.nodes, RUN),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CALLS)
def test_each_argument_in_turn(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    function, usual = CALLS[name]
    # If the usual call failed, every odd one might fail for that reason, and show nothing.
    assert getattr(function(**usual), "error", None) is None
    crashes = {}
    for argument in usual:
        for value in ODD:
            try:
                function(
                    **usual | {argument: value.copy() if isinstance(value, np.ndarray) else value}
                )
            except tk.ToolkitError:
                pass
            except Exception as error:
                crashes.setdefault(f"{argument}: {error!r:.90}", f"{value!r:.40}")
    assert not crashes, "\n".join(f"{cause} <- {value}" for cause, value in crashes.items())


@settings(max_examples=25)
@given(
    x=tensors(least_rank=0),
    axis=st.integers(-5, 5),
    parts=st.integers(0, 7),
    to=st.sampled_from(list(tk.formats.FORMATS)),
)
def test_odd_tensors_are_drawn_with_the_operations_own_result(x, axis, parts, to):
    for name, arguments in {
        "split": {"x": x, "parts": parts, "axis": axis},
        "cat": {"tensors": [x, x], "axis": axis},
        "cast": {"x": x, "to": to},
    }.items():
        picture, result = getattr(tk.show, name)(**arguments), None
        with contextlib.suppress(tk.ToolkitError):
            result = getattr(tk, name)(**arguments)
        assert repr(picture.result) == repr(result) and (picture.error is None) == (
            result is not None
        )
