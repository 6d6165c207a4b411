import copy
import pickle

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import toolkit as tk
from tests.onnx_text import model as parse

IMAGES, LABELS = tk.samples.digits()


@pytest.fixture(scope="module")
def model():
    return tk.samples.model()


def test_the_sample_model_reads_digits_it_never_saw(model):
    digit, odd, high = (scores.argmax(1) for scores in model.run(IMAGES))
    assert (
        min((digit == LABELS).mean(), (odd == LABELS % 2).mean(), (high == LABELS // 5).mean())
        >= 0.95
    )
    assert {"Cast", "Split", "Concat"} <= {node.op_type for node in model.file.proto.graph.node}


def test_a_path_bytes_and_a_proto_are_one_model(model):
    path = tk.samples.DIGITS_MODEL
    for source in (str(path), path.read_bytes(), onnx.load(path), model):
        assert np.array_equal(tk.Model(source).run({"image": IMAGES})[0], model.run(IMAGES)[0])


def test_names_travel_with_values_whatever_the_order_of_binding(model):
    want = model.run(IMAGES)
    out = {name: np.empty((360, 2), np.float32) for name in ("high", "odd")}
    got = model.run(IMAGES, out=out)
    assert got.names == ("digit", "odd", "high")
    assert got["high"] is out["high"] and got["odd"] is out["odd"]
    assert all(map(np.array_equal, got, want))
    assert model.run(IMAGES, ["high", "digit"], out={"high": out["high"]}).names == (
        "high",
        "digit",
    )


def test_kept_arrays_show_the_last_run_only_when_bound(model):
    out = {"odd": np.empty((1, 2), np.float32)}
    runs = [model.run(IMAGES[k : k + 1], out=out) for k in range(3)]
    fresh = [model.run(IMAGES[k : k + 1]) for k in range(3)]
    for run, want in zip(runs, fresh, strict=True):
        assert np.array_equal(run["odd"], fresh[2]["odd"])
        assert np.array_equal(run["high"], want["high"])


def test_a_bound_output_is_written_by_the_runtime_itself(model, monkeypatch):
    monkeypatch.setattr("toolkit.inference.runtime.unpack", None)
    out = {"odd": np.zeros((360, 2), np.float32)}
    assert model.run(IMAGES, "odd", out=out)[0].any()


def test_a_strided_input_is_read_right(model):
    out = {"odd": np.empty((180, 2), np.float32)}
    assert np.array_equal(model.run(IMAGES[::2], out=out)[1], model.run(IMAGES[::2].copy())[1])


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"od": np.empty((4, 2), "f4")}, "Did you mean 'odd'"),
        ({"odd": np.empty((4, 2))}, "float64, not float32"),
        ({"odd": np.empty((4, 2), ">f4")}, "not float32"),
        ({"odd": np.empty(8, "f4")}, "rank 2, not 1"),
        ({"odd": np.empty((4, 3), "f4")}, "Axis 1 must have length 2"),
        ({"odd": np.empty((5, 2), "f4")}, "length 4, as in input 'image'"),
        ({"odd": np.empty((4, 4), "f4")[:, ::2]}, "strided"),
        ({"odd": np.frombuffer(bytes(32), "f4").reshape(4, 2)}, "read-only"),
        ({"odd": [[0.0] * 2] * 4}, "is a list"),
        (dict.fromkeys(["odd", "high"], np.empty((4, 2), "f4")), "share memory"),
        ([np.empty((4, 2), "f4")], "must be a dict"),
    ],
)
def test_bad_buffers(model, out, message):
    with pytest.raises(tk.ToolkitError, match=message):
        model.run(IMAGES[:4], out=out)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"images": IMAGES}, "Did you mean 'image'"),
        ({}, "'image' is missing. Feed it uint8 of shape .batch, 8, 8."),
        (IMAGES / 16, "float64, but the model takes uint8"),
        (IMAGES[0], r"x\[None\]"),
        ([[[300] * 8] * 8], "takes uint8"),
    ],
)
def test_bad_feeds(model, feeds, message):
    with pytest.raises(tk.ToolkitError, match=message):
        model.run(feeds)


def test_a_list_takes_the_declared_type(model):
    assert np.array_equal(model.run(IMAGES[:2].tolist())[0], model.run(IMAGES[:2])[0])


def test_batch_size_fixes_the_free_dimension():
    model = tk.Model(tk.samples.DIGITS_MODEL, batch_size=4)
    assert model.outputs[0].shape == model.run(IMAGES[:4])[0].shape == (4, 10)
    with pytest.raises(tk.ToolkitError, match="must have length 4"):
        model.run(IMAGES[:5])
    with pytest.raises(tk.ToolkitError, match="no input has a free first axis"):
        tk.Model(parse("g (float[3] x) => (float[3] y) {y = Neg(x)}"), batch_size=4)


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize("count", [0, 5])
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4", "uint4"])
def test_narrow_types_go_in_and_come_out(name, count, bound):
    row = tk.formats.FORMATS[name]
    t = row.onnx_name.lower()
    model = tk.Model(
        parse(
            f"g ({t}[n] x) => (float[n] wide, {t}[n] y) {{wide = Cast<to=1>(x) y = Cast<to={row.onnx_number}>(wide)}}"
        )
    )
    values = [1, 2, 3, 0, 6][:count]
    out = {"y": np.empty(count, name)} if bound else None
    wide, y = model.run(tk.cast(values, name), out=out)
    assert wide.tolist() == y.tolist() == values and y.dtype == np.dtype(name)


@pytest.mark.parametrize("bound", [False, True])
def test_strings_sequences_and_maps_come_through(bound):
    model = tk.Model(parse(
        """g (string[n] text, seq(float[2]) more) => (string[n] echo, float[n] x, seq(float[]) pieces, seq(map(int64, float[])) table, int64 count) {
            echo = Identity(text) x = Cast<to=1>(text) pieces = SplitToSequence(x) count = SequenceLength(more)
            table = ai.onnx.ml.ZipMap<classlabels_int64s=[7, 8]>(x)}""", more_opsets=', "ai.onnx.ml": 1'))  # fmt: skip
    out = {"x": np.empty(2, np.float32)} if bound else None
    feeds = {"text": ["1.5", "2"], "more": [np.ones(2, np.float32)] * 3}
    echo, x, pieces, table, count = model.run(feeds, out=out)
    assert (echo.tolist(), x.tolist(), count) == (["1.5", "2"], [1.5, 2], 3)
    assert ([p.tolist() for p in pieces], table) == ([[1.5], [2]], [{7: 1.5, 8: 2}])


@pytest.mark.parametrize("bound", [{}, {"x"}, {"c"}, {"y"}])
def test_outputs_that_are_inputs_or_weights_are_not_aliased(bound):
    model = tk.Model(
        parse(
            "g (float[2] x) => (float[2] x, float[2] c, float[2] y) <float[2] c = {5, 6}> {y = Add(x, c)}"
        )
    )
    x = np.float32([1, 2])
    for _ in range(2):
        outputs = model.run(x, out={name: np.zeros(2, np.float32) for name in bound})
        assert [o.tolist() for o in outputs] == [[1, 2], [5, 6], [6, 8]]
        for output in outputs:
            output[:] = -1


def test_a_buffer_may_be_the_input():
    model = tk.Model(parse("g (float[n,n] x) => (float[n,n] y) {y = Transpose(x)}"))
    x = np.arange(900, dtype=np.float32).reshape(30, 30)
    want = x.T.copy()
    assert np.array_equal(model.run(x, out={"y": x})[0], want)


def test_a_shape_known_only_after_the_run():
    model = tk.Model(parse("g (float[n] x) => (int64[1,k] y) {y = NonZero(x)}"))
    assert model.run([0, 1, 1])[0].tolist() == [[1, 2]]
    with pytest.raises(tk.ToolkitError, match="shape"):
        model.run([0, 1, 1], out={"y": np.empty((1, 3), np.int64)})


@pytest.mark.skipif("CUDAExecutionProvider" in ort.get_available_providers(), reason="has CUDA")
def test_cuda_says_why_it_cannot():
    with pytest.raises(tk.ToolkitError, match="onnxruntime-gpu"):
        tk.Model(tk.samples.DIGITS_MODEL, device="cuda")


def test_outputs_is_an_immutable_named_tuple():
    outputs = tk.Outputs({"<b>$a$": np.ones(2), "score": np.zeros((2, 3))})
    for twin in (pickle.loads(pickle.dumps(outputs)), copy.deepcopy(outputs)):
        assert type(twin) is tk.Outputs and twin.names == outputs.names and twin[1].shape == (2, 3)
    assert list(dict(outputs)) == list(outputs.names) and outputs[1:].names == ("score",)
    with pytest.raises(TypeError, match="cannot be changed"):
        outputs[0] = 1
    with pytest.raises(tk.ToolkitError, match="cannot be changed"):
        outputs.names = ()
    with pytest.raises(KeyError, match="Did you mean 'score'"):
        outputs["scores"]
    assert "<b>" not in outputs._repr_html_() and "$a$" not in outputs._repr_html_()
    assert repr(outputs).splitlines()[-1].split() == ["1", "score", "(2,", "3)", "float64"]


def test_one_output_is_a_tuple_that_explains_itself(model):
    outputs = model.run(IMAGES, "digit")
    assert isinstance(outputs, tuple) and len(outputs) == 1 and "whole batch" in repr(outputs)
    for mistake in (lambda: outputs[5], lambda: outputs.shape, lambda: outputs[0, 1]):
        with pytest.raises(tk.ToolkitError, match="picks an output, not a sample"):
            mistake()


@pytest.mark.parametrize(
    "source", [tk.samples.DIGITS_MODEL, tk.samples.broken_export()], ids=["path", "proto"]
)
def test_a_model_can_be_pickled_and_copied(source):
    model, images = tk.Model(source, batch_size=2), tk.samples.digits().images[:2]
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert twin.inputs[0].shape == (2, 8, 8)
        assert np.array_equal(twin.run(images)[0], model.run(images)[0])


def test_a_path_or_a_type_given_as_feeds_is_named():
    with pytest.raises(tk.ToolkitError, match=r"text 'images\.npy'.*tk\.load"):
        tk.samples.model().run("images.npy")
    with pytest.raises(tk.ToolkitError, match="to='float16'"):
        tk.audit(tk.samples.model(), "bfloat16")
