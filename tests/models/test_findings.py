import numpy as np
import onnx
import onnxruntime as ort
import pytest

import toolkit as tk
from tests.onnx_text import model as parse
from tests.show.readable import assert_readable

X = np.arange(10, dtype=np.float32).reshape(2, 5)
DETECTIONS = {"boxes": np.float32([[320, 240, 100, 640]]), "logit": np.float32([[2]])}


def kinds(report):
    return [(node.op_type, flag.kind) for node in report.nodes for flag in node.flags]


def detector(rest):
    return parse(
        f"""g (float[1,4] boxes, float[1,1] logit) => (float[] y) <float s = {{2.5}}, uint8 z = {{0}}>
        {{score = Sigmoid(logit) both = Concat<axis=1>(boxes, score) {rest}}}"""
    )


@pytest.mark.parametrize("feeds", [None, X])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("s = Constant<value_ints=[2, 2]>() a, b = Split<axis=1>(x, s)", "add up to 4"),
        ("s = Constant<value_ints=[2, 2, 1]>() a, b = Split<axis=1>(x, s)", "3 sizes for 2 outputs"),
        ("s = Constant<value_ints=[2, 3]>() a, b = Split<axis=1, num_outputs=2>(x, s)", "both split and"),
        ("a, b = Split(x)", "neither split nor"),
        ("a, b = Split<axis=2, num_outputs=2>(x)", "rank 2"), ("a = Concat<axis=-3>(x, x)", "rank 2"),
        ("s = Constant<value_ints=[6, 3]>() q = SplitToSequence<axis=1>(x, s) a = ConcatFromSequence<axis=1>(q)", "add up to 9"),
    ],
)  # fmt: skip
def test_a_node_that_cannot_run_is_a_finding(body, words, feeds):
    (finding,) = tk.inspect(parse(f"g (float[2,5] x) => (float[] a) {{{body}}}"), feeds).findings
    assert words in finding


def test_harmless_casts_are_notes():
    mask = tk.inspect(parse("g (int64[n] m) => (float[n] y) {y = Cast<to=1>(m)}"))
    text = tk.inspect(parse("g (float[1] x) => (string[1] y) {y = Cast<to=8>(x)}"), [1e-7])
    for report, words in ((mask, "int64"), (text, "1e-07")):
        assert not report.findings and words in report.notes[0] and words in repr(report)


@pytest.mark.parametrize(("opset", "number"), [(19, 17), (24, 24), (21, 22)])
def test_narrow_tensors_inside_a_model(opset, number):
    if number == 24 and tuple(map(int, ort.__version__.split(".")[:2])) < (1, 32):
        pytest.skip("this ONNX Runtime may have no e8m0")
    body = f"n = Cast<to={number}>(x) y = Cast<to=1>(n)"
    model = parse(f"g (float[2,5] x) => (float[2,5] y) {{{body}}}", opset)
    assert tk.inspect(model, X).values["n"].dtype == tk.cast(X, number).dtype
    assert "y" in [finding.tensor for finding in tk.audit(model, X).tensors]


@pytest.mark.parametrize("length", ["0", None])
def test_external_tensors_with_no_length(tmp_path, length):
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load(tk.samples.DIGITS_MODEL), path, save_as_external_data=True, location="d")
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        if tensor.external_data and tensor.external_data.pop().key == "length" and length:
            tensor.external_data.add(key="length", value=length)
    path.write_bytes(model.SerializeToString())
    assert (
        tk.audit(path, None, "e4m3").tensors
        == tk.audit(tk.samples.DIGITS_MODEL, None, "e4m3").tensors
    )


@pytest.mark.parametrize(
    ("rest", "feeds"),
    [("q = QuantizeLinear(both, s, z) y = DequantizeLinear(q, s, z)", DETECTIONS), ("q = QuantizeLinear(both, s, z) y = DequantizeLinear(q, s, z)", None),
     ("t = Transpose(both) q, a, b = DynamicQuantizeLinear(t) y = DequantizeLinear(q, a, b)", DETECTIONS)],
)  # fmt: skip
def test_pieces_that_share_a_scale(rest, feeds):
    report = tk.inspect(detector(rest), feeds)
    assert kinds(report) == [("Concat", "shared scale")] and "'score'" in report.findings[0]
    assert "QuantizeLinear" in repr(report) and report.nodes[-1].op_type == "DequantizeLinear"
    if feeds:
        alike = feeds | {"boxes": feeds["boxes"] / 640}
        assert not tk.inspect(detector(rest), alike).findings


def test_the_audit_sees_a_shared_scale_coming():
    model = detector("y = Identity(both)")
    assert not tk.inspect(model, DETECTIONS).findings
    assert "In 'both', the pieces share one scale" in repr(tk.audit(model, DETECTIONS, "int8"))


@pytest.mark.parametrize(
    ("scale", "feeds", "is_absurd"),
    [("1.3e36", None, True), ("0.0", None, True), ("39.0", [-1e4, 3], True), ("39.0", [5e3, 3], False), ("0.1", [-1e4, 3], False)],
)  # fmt: skip
def test_an_absurd_scale(scale, feeds, is_absurd):
    body = "q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)"
    model = parse(f"g (float[2] x) => (float[2] y) <float s = {{{scale}}}> {{{body}}}")
    assert kinds(tk.inspect(model, feeds)) == [("QuantizeLinear", "absurd scale")] * is_absurd


@pytest.mark.parametrize(
    ("body", "x", "total"),
    [("y = ReduceMean(x)", np.ones((1, 512, 512)), 512 * 512), ("y = GlobalAveragePool(x)", np.ones((1, 2, 70000)), 70000),
     ("y = ReduceL2(x)", np.full((1, 1, 4), 200), 160000), ("y = LayerNormalization(x, w)", [[[-200, 200]]], 80000)],
)  # fmt: skip
def test_a_sum_that_overflows_inside_a_node(body, x, total):
    model = parse(f"g (float[a,b,c] x) => (float[] y) <float[2] w = {{1, 1}}> {{{body}}}")
    (finding,) = tk.audit(model, np.float32(x), "float16").findings
    assert (finding.kind, finding.tensor, finding.largest) == ("sum", "y", total)
    assert not tk.audit(model, np.float32(x), "bfloat16").findings


def test_an_integer_target():
    model = parse(
        f"g (float[2,5] x) => (float[] y) <int64[1] a = {{1}}, int64[1] end = {{{2**63 - 1}}}> {{y = Slice(x, a, end)}}"
    )
    (finding,) = tk.audit(model, X, "int32").findings
    assert finding.tensor == "end" and finding.is_serious and not tk.audit(model, X).findings
    assert "no scale" in repr(tk.audit(tk.samples.DIGITS_MODEL, None, "int8"))


def test_nodes_out_of_order_and_subgraphs_that_read_from_outside():
    model = parse(
        """g (float[2,5] x, bool c) => (float[] y) {y = Concat<axis=0>(b, b) a = Neg(x)
        b = If(c) <then_branch = t () => (float[] p) {p = Add(a, a)}, else_branch = e () => (float[] q) {q = Neg(x)}>}"""
    )
    assert np.array_equal(tk.inspect(model, {"x": X, "c": True}).values["b"], -2 * X)


@pytest.mark.parametrize(
    ("to", "options"), [("mxfp4", {}), ("int8", {"axis": 1})],
)  # fmt: skip
def test_a_scaled_audit_loses_what_quantize_does(to, options):
    audit = tk.audit(tk.samples.DIGITS_MODEL, None, to, **options)
    w = tk.samples.weights()["hidden.weight"]
    loss = np.linalg.norm(tk.dequantize(tk.quantize(w, to, **options)) - w) / np.linalg.norm(w)
    (found,) = (f for f in audit.tensors if f.tensor == "hidden.weight")
    assert found.loss == pytest.approx(loss, rel=1e-4) and not found.is_serious
    assert to in audit.verdict and "no scale" not in repr(audit)
    picture = tk.show.audit(audit)
    assert_readable(picture)
    assert any("hidden is" in note for note in picture.drawing.notes.values())


def test_a_node_is_drawn_with_its_tensors_and_their_users():
    right, swapped = (
        tk.show.node(tk.inspect(model), "heads").drawing.notes.values()
        for model in (tk.samples.model(), tk.samples.broken_export())
    )
    assert "odd, to the model's output 1" in right and list(right) != list(swapped)
    report = tk.inspect(
        detector("q = QuantizeLinear(both, s, z) y = DequantizeLinear(q, s, z)"), DETECTIONS
    )
    for node in report.nodes:
        assert_readable(tk.show.node(report, node))


def test_a_nodes_picture_names_its_input_and_says_why_it_is_flagged():
    model = parse(
        "g (float[2,4] pixels) => (uint8[2,2] y, float[2,2] b)"
        "{a, b = Split<axis=1, num_outputs=2>(pixels) y = Cast<to=2>(a)}"
    )
    report = tk.inspect(model, X[:, :4] / 2)
    split, cast = (tk.show.node(report, number) for number in (0, 1))
    assert any(words.startswith("pixels[0, 1] is") for words in split.drawing.notes.values())
    assert any(words.startswith("a[0, 1]") for words in cast.drawing.notes.values())
    assert "Flagged: this cast changes values." in cast.caption and "Flagged" not in split.caption
    widened = tk.inspect(parse("g (int32[2] n) => (int8[2] y) {y = Cast<to=3>(n)}"))
    assert "Flagged: lossy cast, going by the types alone" in tk.show.node(widened, 0).caption
