"""Each kind of mistake in an ONNX model is named, shown on both sides, and proved by a run."""

import numpy as np
import onnx
import pytest

import toolkit as tk
from tensorglass.cli import main
from tensorglass.models import capture
from tests.onnx_text import model as parse
from tests.show.readable import assert_readable

X = np.random.default_rng(1).normal(size=(6, 8)).astype("f4")
BODY = """p = MatMul(x, w1) a = Add(p, b1) r = Relu(a) g = Gemm(r, w2) s = Add(g, x)
    m = ReduceMean<axes=[1]>(s) c = Sub(s, m) e = Softmax(c) f = MatMul(e, w3) y = Tanh(f)"""


def built(text, opset=17, **weights):
    model = parse(text, opset)
    stored = (onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    model.graph.initializer.extend(stored)
    return model


def network(*changes, **other_weights):
    body, random = BODY, np.random.default_rng(0)
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in body
        body = body.replace(old, new)
    weights = {name: random.normal(0, 0.5, (8, 8)).astype("f4") for name in ("w1", "w2", "w3")}
    weights["b1"] = random.normal(size=8).astype("f4")
    weights |= {name: change(weights[name]) for name, change in other_weights.items()}
    return built(f"g (float[6,8] x) => (float[6,8] y) {{{body}}}", **weights)


def marked(first):
    """The operators on each side of the rows that differ."""
    rows = (row for row in first.rows if row.mark != " ")
    return [
        (*(cell and cell.call.partition("(")[0] for cell in (row.reference, row.candidate)),)
        for row in rows
    ]


@pytest.mark.parametrize(
    ("old", "new", "node", "words", "rows"),
    [
        ("r = Relu(a) g = Gemm(r", "g = Gemm(a", "g", "has Relu between 'a' and this step, and the candidate has none", [("Relu", None)]),
        ("e = Softmax(c) f = MatMul(e", "f = MatMul(c", "f", "has Softmax(axis=-1) between", [("Softmax", None)]),
        ("a = Add(p, b1) r = Relu(a)", "r = Relu(p)", "r", "has Add([", [("Add", None)]),
        ("g = Gemm(r, w2) s = Add(g, x)", "s = Gemm(r, w2)", "m", "has Add between", [("Add", None)]),
        ("r = Relu(a)", "q = Relu(a) r = Tanh(q)", "r", "the reference has no Tanh here", [(None, "Tanh")]),
        ("r = Relu(a)", "twice = Add(a, b1) r = Relu(twice)", "twice", "has no Add here", [(None, "Add")]),
        ("Add(g, x)", "Add(g, a)", "s", "it reads 'a', where it should read 'x'", [("Add", "Add")]),
        ("Sub(s, m)", "Sub(m, s)", "c", "inputs 0 and 1 are exchanged", [("Sub", "Sub")]),
        ("Softmax(c)", "Softmax<axis=0>(c)", "e", "its axis is 0, where the reference has -1", [("Softmax", "Softmax")]),
        ("Gemm(r", "Gemm<alpha=2.0>(r", "g", "its alpha is 2.0, where the reference has 1.0", [("Gemm", "Gemm")]),
        ("Relu(a)", "Abs(a)", "r", "it is Abs, where the reference has Relu", [("Relu", "Abs")]),
    ],
)  # fmt: skip
def test_one_changed_node(old, new, node, words, rows):
    first = tk.diff(network(), network(old, new), X).first
    assert (first.node, first.proved, first.is_only, first.line) == (node, True, True, None)
    assert words in first.cause and marked(first) == rows


def test_a_weight_is_explained():
    first = tk.diff(network(), network(w2=lambda w: w.T.copy()), X).first
    what = tk.explain(np.arange(64).reshape(8, 8), np.arange(64).reshape(8, 8).T).what
    assert first.node == "g" and first.proved and first.cause.endswith(what)


@pytest.mark.parametrize(
    ("second", "is_only"),
    [(("Gemm(r", "Gemm<alpha=2.0>(r"), True), (("y = Tanh(f)", "y = Sin(f)"), False)],
)
def test_of_two_mistakes_the_first_is_named(second, is_only):
    first = tk.diff(network(), network(*second, w1=lambda w: w[::-1].copy()), X).first
    assert (first.node, first.proved, first.is_only) == ("p", True, is_only)
    assert (" too, " in first.change) == is_only  # near each other, they are proved together


def test_what_no_change_fixes_is_only_a_suspicion():
    right, wrong = (
        "h = Cos(a) i = Atan(h) j = Erf(i) r = Neg(j)",
        "q = Sin(a) u = Exp(q) r = Sqrt(u)",
    )
    found = tk.diff(*(network("r = Relu(a)", steps) for steps in (right, wrong)), X)
    first = found.first
    assert not first.proved and not first.cause and first.suspects == ("q", "u", "r")
    assert "not known" in found.verdict and "Proved" not in found.verdict
    assert [[step.op for step in side] for side in first.steps] == [
        ["Cos", "Atan", "Erf", "Neg"],
        ["Sin", "Exp", "Sqrt"],
    ]


def test_past_keys_and_values_that_are_exchanged():
    text = """g (float[3,8] past_k, float[3,8] past_v, float[1,8] x) => (float[4,8] k, float[4,8] v) {{
        a = Sin(x) b = Cos(x) k = Concat<axis=0>({}, a) v = Concat<axis=0>({}, b) }}"""
    first = tk.diff(parse(text.format("past_k", "past_v")), parse(text.format("past_v", "past_k"))).first  # fmt: skip
    assert "inputs 'past_v' and 'past_k' are exchanged" in first.cause and first.is_only


def test_a_large_negative_is_not_taken_for_a_mask():
    text = "g (float[6,8] x) => (float[6,8] y) <float k = {%d}, float n = {100}> {d = Sub(x, k) y = Div(d, n)}"
    first = tk.diff(parse(text % 20000), parse(text % 25000), X).first
    assert str(first) == "d: its input 'k' is 25000.0, where the reference has 20000.0"


def test_one_wrong_bias_of_thousands():
    random = np.random.default_rng(0)
    w, bias = random.normal(size=(8, 30522)).astype("f4"), random.normal(size=30522).astype("f4")
    text = "g (float[6,8] x) => (float[6,30522] y) {p = MatMul(x, w) y = Add(p, b)}"
    wrong = bias + 10 * (np.arange(30522) == 777).astype("f4")
    first = tk.diff(built(text, w=w, b=bias), built(text, w=w, b=wrong), X).first
    assert first.node == "y" and first.proved and "(777,)" in first.cause


def test_one_scale_for_unlike_channels():
    w = np.random.default_rng(0).normal(size=(8, 1, 3, 3)).astype("f4")
    w[0] *= 5000
    scale, x = (
        np.float32(abs(w).max() / 127),
        X.reshape(1, 8, 2, 3) * (np.arange(8) > 0)[:, None, None],
    )
    text = "g (float[1,8,2,3] x) => (float[] y) {{{} c = Conv<group=8, pads=[1,1,1,1]>(x, w) y = Tanh(c)}}"
    codes = np.rint(w / scale).astype("i1")
    quantised = built(text.format("w = DequantizeLinear(q, s)"), q=codes, s=scale)
    first = tk.diff(built(text.format(""), w=w), quantised, x.astype("f4")).first
    assert first.node == "c" and first.proved and "a scale for each channel" in first.change
    assert "42 of 48" in first.explanation.what


def test_drifting_outputs_that_are_exchanged():
    text = "g (float[6,8] x) => ({}) <float s = {{0.01}}, int8 z = {{0}}> {{ t = Sin(x) u = Cos(x) {} }}"
    right = text.format("float[6,8] a, float[6,8] b", "a = Identity(t) b = Identity(u)")
    rounded = "{1} = QuantizeLinear({0}, s, z) {2} = DequantizeLinear({1}, s, z)"
    wrong = text.format("float[6,8] o0, float[6,8] o1", f"{rounded.format('u', 'p', 'o0')} {rounded.format('t', 'q', 'o1')}")  # fmt: skip
    found = tk.diff(parse(right), parse(wrong), X)
    assert found.verdict.startswith("The outputs are in another order") and not found.agrees
    assert (found.order, found.drifted) == ((1, 0), (0, 1))


def test_ids_in_a_float_must_be_equal():
    text = "g (float[4] x) => (float[4] y) <float k = {%d}> {y = Add(x, k)}"
    found = tk.diff(parse(text % 40000), parse(text % 40005), [1, 2, 3, 4])
    assert not found.agrees and found.first.proved


def test_a_float16_output_does_not_excuse_a_float32_one():
    text = "g (float[6,8] x) => (float16[6,8] h, float[6,8] y) <float k = {%s}> {t = Sin(x) h = Cast<to=10>(t) y = Mul(x, k)}"
    found = tk.diff(parse(text % 2), parse(text % 2.03), X)
    assert not found.agrees and (found.first.node, found.first.proved) == ("y", True)


def test_a_length_that_is_fixed_in_a_reshape_points_to_inspect():
    text = "g (float[n,8] x) => (float[] y) <int64[3] s = {%d, 2, 4}> {y = Reshape(x, s)}"
    with pytest.raises(tk.ToolkitError, match=r"the candidate cannot run.*tk\.inspect"):
        tk.diff(parse(text % -1), parse(text % 1), X)


def test_the_drift_is_one_figure_beside_its_tolerance():
    text = "g (float[400] x) => (float[400] y) {y = Mul(x, k)}"
    ones, x = np.ones(400, "f4"), np.linspace(1, 2, 400, dtype="f4")
    found = tk.diff(built(text, k=ones), built(text, k=ones + 5e-4 * (x == 1).astype("f4")), x, tolerance=1e-4)  # fmt: skip
    assert found.drifted and "tolerance of 0.0001" in found.verdict
    assert f"up to {found.closeness[0].rms:.2g} " in found.verdict


def test_a_small_step_that_grows_in_float32_is_no_drift():
    text = "g (float[6,8] x) => (float[6,8] y) <float k = {%s}> {a = Mul(x, k) b = Mul(a, big) y = Sin(b)}"
    models = (built(text % k, big=np.float32(300)) for k in (1.5, 1.50003))
    assert tk.diff(*models, X).first.node == "a"


def test_a_tensor_of_zeros_under_other_names():
    text = "g (float[6,8] x) => (float[6,8] y) <float k = {%d}> {%s = Sub(x, x) %s = Mul(x, k) %s = Cos(%s) y = Add(%s, x)}"
    models = (parse(text % (k, z, t, c, t, c)) for k, (z, t, c) in ((2, "ztc"), (0, "uvw")))
    assert tk.diff(*models, X).first.node == "v"


def test_a_statistic_that_agrees_by_chance_clears_nothing():
    """Reversed weights leave each row's variance as it was."""
    text = """g (float[6,64] x) => (float[] y) {p = MatMul(x, w) t = Tanh(p) s = Mul(t, t)
        v = ReduceMean<axes=[1]>(s) n = Div(t, v) q = Sin(n) y = Add(q, x)}"""
    w = np.random.default_rng(0).normal(0, 0.1, (64, 64)).astype("f4")
    first = tk.diff(built(text, w=w), built(text, w=w[:, ::-1].copy())).first
    assert (first.node, first.proved) == ("p", True)


def test_the_work_is_near_linear_in_the_nodes(monkeypatch):
    def chain(length, last):
        body = " ".join(f"s{k} = Sin(t{k}) t{k + 1} = Sub(x, s{k})" for k in range(length))
        body = body.replace("s3 = Sin", f"s3 = {last}")
        return parse(
            f"g (float[6,8] x) => (float[] y) {{t0 = Neg(x) {body} y = Mul(t{length}, s3)}}"
        )

    runs, run = [], capture.Stepper.run
    monkeypatch.setattr(capture.Stepper, "run", lambda *args: runs.append(1) or run(*args))
    counts = []
    for length in (30, 120):
        assert tk.diff(chain(length, "Sin"), chain(length, "Cos"), X).first.node == "s3"
        counts.append(len(runs) - sum(counts))
    assert counts[1] < 4.5 * counts[0]


def test_both_sides_in_the_terminal_the_picture_and_the_page(tmp_path, capsys):
    onnx.save(network(), right := tmp_path / "right.onnx")
    onnx.save(network("r = Relu(a) g = Gemm(r", "g = Gemm(a"), wrong := tmp_path / "wrong.onnx")
    assert main(["diff", str(right), str(wrong), "--html", str(tmp_path / "page.html")]) == 0
    (line,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Relu(a)")]
    assert line.split() == ["Relu(a)", "<"]
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "Reference: right.onnx" in page and "Candidate: wrong.onnx" in page and "Relu(a)" in page
    assert "<p>g: the reference has" not in page  # the picture's caption says it
    assert_readable(tk.show.diff(tk.diff(right, wrong)))


def test_a_lost_factor_is_put_back_where_the_reference_has_it():
    text = """g (float[6,8] x) => (float[] y) <float k = {0.5}, int64[3] s = {6, 2, 4}> {
        a = Sin(x) %s t = Transpose(r) y = Tanh(t)}"""
    models = (parse(text % steps) for steps in ("m = Mul(a, k) r = Reshape(m, s)", "r = Reshape(a, s)"))  # fmt: skip
    assert tk.diff(*models, X).first.node == "r"
