import os

import numpy as np
import onnx
import pytest

import toolkit as tk
from tests.onnx_text import model as parse
from tests.show.test_pictures import assert_readable

IMAGES = tk.samples.digits().images[:3]
X = np.arange(14, dtype=np.float32).reshape(2, 7)
MASKED = """g (float[n,4] x, int64[n,4] keep) => (float[n,4] y) <float[2] already = {inf, 1}> {
    low = Constant<value=float {-3.4e38}>() k = Cast<to=9>(keep) masked = Where(k, x, low) y = Softmax(masked)}"""


def flags(report):
    return [flag for node in report.nodes for flag in node.flags]


def test_the_sample_model():
    report = tk.inspect(tk.samples.DIGITS_MODEL, IMAGES)
    assert report.output_names == ("digit", "odd", "high") and not report.findings
    assert [node.offsets for node in report.nodes] == [(), (0, 4), (0, 32), (0, 10, 12)]
    assert report.node("halves").outputs[1].shape == (3, 4, 8)
    assert np.array_equal(tk.show.node(report, "halves").result[1], IMAGES[:, 4:] / 16)
    unfed = tk.inspect(tk.samples.DIGITS_MODEL)
    assert unfed.nodes[3].offsets == (0, 10, 12) and not unfed.values
    assert "seeded" in tk.show.node(unfed, 2).caption


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "a, b = Split<axis=1, split=[3, 4]>(x)"), (11, "a, b = Split(x)"), (13, "a, b = Split(x)"),
        (13, "s = Constant<value=int64[2] {3, 4}>() a, b = Split<axis=-1>(x, s)"),
        (18, "a, b = Split<axis=1, num_outputs=2>(x)"), (9, "a = Concat<axis=1>(x, x) b = Cast<to=11>(a)"),
        (21, "h = Cast<to=16>(x) a = CastLike(h, x) e = Cast<to=17, saturate=0>(x) b = Cast<to=1>(e)"),
        (13, "s = SplitToSequence<keepdims=0>(x) a = ConcatFromSequence<axis=-1, new_axis=1>(s) b = Neg(a)"),
        (13, "n = Constant<value=int64 {3}>() s = SplitToSequence<axis=1>(x, n) a = ConcatFromSequence<axis=1>(s) b = Neg(a)"),
    ],
)  # fmt: skip
def test_every_form_at_its_opset_is_captured_and_agrees_with_the_spec(opset, body):
    model = parse(f"g (float[2,7] x) => (a, b) {{{body}}}", opset)
    report = tk.inspect(model, X)
    assert report.nodes and not flags(report)
    for node in report.nodes:
        assert not node.not_captured
        assert_readable(picture := tk.show.node(report, node))
        assert picture.result is not None


@pytest.mark.parametrize(("shape", "feeds"), [("2,7", None), ("2,7", X), ("n,m", X)])
def test_an_impossible_count(shape, feeds):
    model = parse(
        f"g (float[{shape}] x) => (float[] e) {{w = Cast<to=1>(x) a, b, c, d, e = Split<axis=1, num_outputs=5>(w)}}"
    )
    (flag,) = flags(tk.inspect(model, feeds))
    assert "impossible num_outputs" in flag and "7" in flag


def test_a_lossy_cast_is_judged_on_values_when_there_are_any():
    model = parse("g (float[2,7] x) => (float16[2,7] y) {y = Cast<to=10>(x)}")
    assert "cannot hold every float32" in flags(tk.inspect(model))[0]
    assert not flags(tk.inspect(model, X))
    assert "7 overflowed" in flags(tk.inspect(model, X * 1e4))[0]


def test_where_the_runtime_differs_from_the_spec():
    model = parse("g (string[n] x) => (int64[n] y) {y = Cast<to=7>(x)}")
    assert "gave 1 where the spec gives 1000" in flags(tk.inspect(model, ["1e3", "5"]))[0]
    assert "refuses" in flags(tk.inspect(model, ["12abc"]))[0]


def test_shape_arithmetic_subgraphs_and_functions():
    model = parse(
        """g (float[2,7] x, bool c) => (float[] y) <int64[1] rest = {-1}> {
            s = Shape<end=1>(x) dims = Concat<axis=0>(s, rest) r = Reshape(x, dims) twice = local.Twice(r)
            y = If(c) <then_branch = t () => (float[] p) {p = Concat<axis=0>(twice, x)}, else_branch = e () => (float[] q) {q = Neg(x)}>}
        <domain: "local", opset_import: ["": 21]> Twice (v) => (w) {w = Concat<axis=0>(v, v)}""",
        more_opsets=', "local": 1',
    )
    report = tk.inspect(model, {"x": X, "c": True})
    found = [
        (node.is_shape_arithmetic, node.scope, bool(node.not_captured)) for node in report.nodes
    ]
    assert found == [
        (True, "", False),
        (False, "If then_branch", True),
        (False, "function Twice", True),
    ]
    assert "shape arithmetic" in repr(report) and "Not captured" in tk.show.node(report, 1).caption


def test_capture_keeps_to_its_limit():
    report = tk.inspect(tk.samples.DIGITS_MODEL, IMAGES, limit=1400)
    assert 0 < sum(x.nbytes for x in report.values.values()) <= 1400
    assert "over the limit" in report.nodes[1].not_captured and report.nodes[1].offsets == (0, 4)
    whole, in_passes = (
        tk.audit(tk.samples.DIGITS_MODEL, IMAGES, "e4m3", limit=n) for n in (10**9, 800)
    )
    assert whole.findings == in_passes.findings


def test_the_audit_finds_the_mask_and_not_what_was_infinite():
    model = parse(MASKED)
    for to in ("float16", "e4m3"):
        audit = tk.audit(model, None, to)
        assert [f.tensor for f in audit.findings[:2]] == ["low", "masked"] and "seeded" in repr(
            audit
        )
        assert "already" not in [f.tensor for f in audit.findings]
        assert_readable(tk.show.audit(audit))
    assert tk.audit(model, None, "float16").findings[0].report.overflowed == 1
    assert not tk.audit(tk.samples.DIGITS_MODEL, IMAGES, "bfloat16").findings
    losses = [f.loss for f in tk.audit(tk.samples.DIGITS_MODEL, IMAGES, "e5m2").findings]
    assert losses and losses == sorted(losses, reverse=True)


def test_diff():
    assert tk.diff(tk.samples.DIGITS_MODEL, tk.samples.model()).agrees
    broken = tk.diff(tk.samples.DIGITS_MODEL, tk.samples.broken_export(), IMAGES)
    assert broken.unmatched == (0, 1, 2) and min(broken.differences) > 1
    wide = parse("g (float[n,9] x) => (float[n,9] y, float[n,9] z) {y = Tanh(x) z = Exp(x)}")
    half = parse(
        "g (float16[n,9] h) => (float[n,9] z, float[n,9] y) {a = Tanh(h) b = Exp(h) y = Cast<to=1>(a) z = Cast<to=1>(b)}"
    )
    found = tk.diff(wide, half)
    assert found.order == (1, 0) and not found.mislabelled and 0 < max(found.errors) < 0.01


@pytest.fixture
def external(tmp_path):
    (folder := tmp_path / "model").mkdir()
    model = onnx.load(tk.samples.DIGITS_MODEL)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx"


def test_external_weights_are_used_when_needed(external):
    assert (
        not tk.inspect(external, IMAGES).findings
        and tk.diff(external, tk.samples.DIGITS_MODEL).agrees
    )
    assert (
        tk.audit(external, IMAGES, "e4m3").findings
        == tk.audit(tk.samples.DIGITS_MODEL, IMAGES, "e4m3").findings
    )


def test_a_model_over_2_gb_is_read_without_its_weights(tmp_path, monkeypatch):
    model = parse("g (float[1] x) => (float[] y) {y = Concat<axis=0>(x, w)}")
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[700_000_000], data_location=1)
    weight.external_data.add(key="location", value="w.data")
    (tmp_path / "big.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "w.data").open("wb") as sparse:
        sparse.truncate(2_800_000_000)
    monkeypatch.setattr(np, "fromfile", None)
    assert tk.inspect(tmp_path / "big.onnx").nodes[0].outputs[0].shape == (700_000_001,)
    (tmp_path / "w.data").unlink()


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data[:1]:
            entry.value = location
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize("call", [tk.inspect, tk.audit, tk.Model])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda p: p.write_bytes(p.read_bytes()[:700]), "truncated"),
        (lambda p: p.write_bytes(b""), "empty"),
        (
            lambda p: p.write_text(
                "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
            ),
            "git lfs pull",
        ),
        (lambda p: p.unlink(), "cannot read"),
        (lambda p: p.with_suffix(".data").unlink(), "missing"),
        (lambda p: os.truncate(p.with_suffix(".data"), 5000), "truncated"),
        (
            lambda p: (
                p.with_suffix(".data").rename(p.parent.parent / "m.data")
                and relocate(p, "../m.data")
            ),
            "outside",
        ),
        (lambda p: relocate(p, str(p.with_suffix(".data"))), "outside"),
    ],
)
def test_damaged_files(external, call, damage, message):
    damage(external)
    with pytest.raises(tk.ToolkitError, match=message):
        call(external)


def test_an_unknown_operator_and_wrong_feeds():
    model = parse("g (float[2,7] x) => (float[] y) {y = acme.Magic(x)}", more_opsets=', "acme": 1')
    assert "acme.Magic" in tk.inspect(model).findings[0]
    for call in (tk.inspect, tk.audit, lambda m, _: tk.Model(m)):
        with pytest.raises(tk.ToolkitError, match=r"(?s)(?=.*Magic)(?=.*standard operators)"):
            call(model, X)
    with pytest.raises(tk.ToolkitError, match="takes uint8"):
        tk.inspect(tk.samples.DIGITS_MODEL, X)


@pytest.mark.slow  # it downloads the models
def test_the_attention_mask_and_the_int8_drift_of_minilm():
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", etag_timeout=10)
    except Exception as error:
        pytest.skip(f"the model hub cannot be reached: {type(error).__name__}")
    worst = tk.audit(path, None, "float16").findings[0]
    assert (worst.kind, worst.report.overflowed) == ("constant", 1)
    assert worst.largest == pytest.approx(-3.4e38, rel=0.01)
    assert any(node.is_shape_arithmetic for node in tk.inspect(path).nodes)
    int8 = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    found = tk.diff(path, int8)
    assert (found.first, found.doubt, found.drifted) == (None, "", (0,))


@pytest.mark.parametrize(("shape", "feeds"), [("2,7", None), ("2,7", X), ("n,m", X)])
@pytest.mark.parametrize(
    ("body", "words"),
    [("s = Constant<value=int64[2] {2, 3}>() a, b = Split<axis=1>(x, s)", "add up to 5"), ("a, b = Split<axis=1>(x)", "multiple of 2"),
     ("p, q = Split(x) t = Transpose(x) a = Concat<axis=0>(x, t) b = Concat<axis=0>(a, a)", "axis 1 has lengths [2, 7]")],
)  # fmt: skip
def test_other_nodes_that_cannot_run(shape, feeds, body, words):
    assert (
        words
        in flags(tk.inspect(parse(f"g (float[{shape}] x) => (float[] b) {{{body}}}", 13), feeds))[0]
    )


def test_a_model_agrees_with_itself_even_if_two_outputs_are_equal():
    model = parse("g (float[n,2] x) => (float[n,2] a, float[n,2] b) {a = Relu(x) b = Identity(a)}")
    assert tk.diff(model, model).agrees


def test_diff_pairs_inputs_by_name_first_and_says_what_it_changed():
    first = parse("g (float[2] a, float[2] b) => (float[2] y) {y = Sub(a, b)}")
    second = parse(
        "g (float16[2] bb, float[2] a) => (float[2] y) {w = Cast<to=1>(bb) y = Sub(a, w)}"
    )
    found = tk.diff(first, second)
    assert found.agrees and all(
        words in repr(found)
        for words in ("'bb' was fed 'b'", "had to be cast", "hides an overflow")
    )


def test_made_up_feeds_take_the_blame():
    model = parse("g (float[n,m] x) => (float[] y) <int64[1] s = {5}> {y = Reshape(x, s)}")
    for call in (tk.audit, lambda m: tk.diff(m, m)):
        with pytest.raises(tk.ToolkitError, match="pass real ones"):
            call(model)


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_a_download_cache_of_links(external):
    (snapshot := external.parent.parent / "snapshot").mkdir()
    for file in list(external.parent.iterdir()):
        (snapshot / file.name).symlink_to(file.rename(file.with_suffix(file.suffix + ".blob")))
    assert tk.inspect(snapshot / "m.onnx", IMAGES).values
