"""`tk.audit` of ONNX models, against NumPy's own arithmetic."""

import json
import pickle
import re

import ml_dtypes
import numpy as np
import onnx
import pytest

import toolkit as tk
from tensorglass.cli import main
from tensorglass.models.auditing.narrowing import narrowing_to
from tests.onnx_text import model as parse
from tests.show.readable import assert_readable, texts

RANDOM = np.random.default_rng(0)
IMAGES = tk.samples.digits().images[:40]
LARGE = np.float32(RANDOM.standard_normal((4, 16)) * 400)
NORM = "square = Mul({0}, {0}) mean = ReduceMean<axes=[-1]>(square) root = Sqrt(mean) {1} = Div({0}, root)"


def with_weights(text, opset=17, **weights):
    model = parse(text, opset)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(x), name) for name, x in weights.items()
    )
    return model


def error(got, right):
    return np.linalg.norm(np.float64(got) - right) / np.linalg.norm(np.float64(right))


def names(found):
    return [kept.name for kept in found.keep_wide]


def norm():
    body = f"a = Neg(x) {NORM.format('a', 'b')} y = Tanh(b)"
    return parse(f"g (float[n,16] x) => (float[n,16] y) {{{body}}}", 17)


def rotary():
    return with_weights(
        """g (int64[n] ids) => (float[n,8] y) <int64[1] axis = {1}> {positions = Cast<to=1>(ids)
        column = Unsqueeze(positions, axis) angles = Mul(column, speeds) table = Cos(angles) y = Neg(table)}""",
        speeds=10000 ** -(np.arange(8) / 8),
    )


def depthwise():
    """One channel is 400 times the rest, and the next step takes that factor out."""
    gains = np.float32([400, 1, 1, 1, 1, 1, 1, 1])
    weight = np.random.default_rng(1).standard_normal((8, 1, 3, 3)) * gains[:, None, None, None]
    text = "g (float[1,8,6,6] x) => (float[] y) {c = Conv<group=8>(x, w) d = Div(c, gains) y = Conv(d, mix)}"
    mix = np.random.default_rng(2).standard_normal((4, 8, 1, 1))
    return with_weights(text, w=weight, gains=gains[:, None, None], mix=mix)


def test_a_rotary_table_fails_in_bfloat16_though_no_tensor_does_alone():
    ids, speeds = np.arange(1024), np.float32(10000 ** -(np.arange(8) / 8))
    found = tk.audit(rotary(), ids, "bfloat16")
    narrow = np.cos(ids[:, None].astype(ml_dtypes.bfloat16) * speeds.astype(ml_dtypes.bfloat16))
    assert found.output_error == pytest.approx(error(narrow, np.cos(ids[:, None] * speeds)), 1e-3)
    assert found.survives is False and not found.findings and "imitation" in repr(found)
    assert names(found) == ["positions", "angles", "table"] and found.error_when_kept < 0.003
    assert [kept.reason for kept in found.keep_wide] == ["integers", "integers", "rounding"]
    assert all(kept.error_without > 0.1 and kept.is_proved for kept in found.keep_wide)
    assert "whole numbers exact to 256" in texts(tk.show.audit(found))


@pytest.mark.parametrize(("size", "reason"), [(1, "overflow"), (1e-7, "underflow")])
def test_a_norm_fails_at_both_ends_of_float16(size, reason):
    found = tk.audit(norm(), LARGE * np.float32(size))
    assert names(found) == ["square", "mean", "root"] and found.error_when_kept < 0.01
    assert {kept.reason for kept in found.keep_wide} == {reason}
    assert found.growth[-1].error > 0.5 and found.growth[-1].error_when_kept < 0.01
    assert_readable(tk.show.audit(found))
    assert tk.audit(norm(), LARGE * np.float32(size), "bfloat16").survives


def test_a_mask_is_blamed_only_if_it_does_harm():
    text = """g (float[2,4] x, float[2,4] hide) => (float[2,4] y) <float low = {-3.4e38}>
        {mask = Mul(hide, low) scores = Add(x, mask) y = Softmax(scores)}"""
    x = np.float32([[1, 2, 3, 4], [-50, -60, -70, -80]])
    harmless = tk.audit(parse(text), {"x": x, "hide": np.float32([[0, 0, 1, 1]] * 2)})
    assert harmless.survives and not harmless.keep_wide and "low" not in harmless.verdict
    assert harmless.findings[0].tensor == "low"
    whole_row = tk.audit(
        parse(text), {"x": x, "hide": np.float32([[0, 0, 1, 1], [1] * 4])}, tolerance=9
    )
    assert whole_row.survives is False and "4 inf or NaN values" in whole_row.verdict
    assert "scores" in names(whole_row)


def test_a_scale_for_each_channel_cures_a_depthwise_convolution():
    found = tk.audit(depthwise(), None, "int8", scaled=True)
    assert found.output_error > 0.5 and names(found) == ["w"] and found.error_when_kept < 0.01
    assert [cost.place.name for cost in found.fix.costs] == ["w", "mix"]
    assert "a scale for each output channel (axis=0) it survives" in found.verdict
    cured = tk.audit(depthwise(), None, "int8", axis=0)
    assert cured.survives and cured.output_error == found.fix.cures[0].error
    assert_readable(tk.show.audit(found))


@pytest.mark.parametrize(
    ("product", "shape", "summed"),
    [("y = MatMul(x, w)", (64, 40), 0), ("y = Gemm<transB=1>(x, w)", (40, 64), 1), ("y = Gemm(x, w)", (64, 40), 0),
     ("t = Transpose(w) y = MatMul(x, t)", (40, 64), 1)],
)  # fmt: skip
def test_blocks_lie_along_the_sum(product, shape, summed):
    w, x = np.float32(RANDOM.standard_normal(shape)), np.float32(RANDOM.standard_normal((5, 64)))
    model = with_weights(f"g (float[5,64] x) => (float[5,40] y) {{{product}}}", w=w)
    back = tk.dequantize(tk.quantize(w, "mxfp4", axis=summed))
    by_hand = error(x @ np.moveaxis(back, summed, 0), x @ np.moveaxis(w, summed, 0))
    found = tk.audit(model, x, "mxfp4")
    assert found.output_error == pytest.approx(by_hand, 1e-4) and found.bits == 4.25


def chain(count):
    body = " ".join(f"x{k + 1} = MatMul(x{k}, w{k})" for k in range(count))
    random = np.random.default_rng(3)
    weights = {f"w{k}": np.linalg.qr(random.standard_normal((32, 32)))[0] for k in range(count)}
    return with_weights(f"g (float[8,32] x0) => (float[8,32] x{count}) {{{body}}}", **weights)


def test_no_few_layers_suffice_when_all_are_alike():
    found = tk.audit(chain(12), None, "mxfp4", tolerance=0.2)
    assert "No few layers suffice" in found.verdict and 8 <= len(found.keep_wide) < 12
    assert found.error_when_kept <= 0.2 < min(kept.error_without for kept in found.keep_wide)
    for tried in found.fix.tradeoffs:
        assert tried.bits == pytest.approx((32 * tried.wide + 4.25 * (12 - tried.wide)) / 12)
    assert_readable(tk.show.audit(found))


@pytest.mark.parametrize("budget", [0, 1, 2, 3, 5, 8, 13, 16])
@pytest.mark.parametrize("case", [(norm(), LARGE, "float16", {}), (chain(12), None, "int4", {"scaled": True})])  # fmt: skip
def test_the_search_keeps_to_its_budget_and_says_so(case, budget):
    found = tk.audit(*case[:3], budget=budget, **case[3])
    assert found.survives is False and found.fix.runs <= budget
    assert ("stopped short" in found.verdict) == found.stopped_short
    if found.keep_wide:
        assert found.error_when_kept <= found.tolerance
    else:
        assert found.error_when_kept is None and "budget" in found.verdict
    assert_readable(tk.show.audit(found))
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


def test_twins_in_many_layers_are_reported_together():
    layer = "up{0} = Mul(x{0}, gain) square{0} = Mul(up{0}, up{0}) x{1} = Div(square{0}, up{0})"
    body = " ".join(layer.format(k, k + 1) for k in range(20))
    model = with_weights(f"g (float[4] x0) => (float[4] x20) {{{body}}}", gain=1)
    found = tk.audit(model, np.float32([300, 400, 500, 600]), budget=40)
    assert len(found.keep_wide) == 40 and found.stopped_short and found.fix.runs < 15
    assert re.search(r"square0 \(Mul\), and 19 like it +overflow", repr(found))
    assert found.keep_wide[-1].why.startswith("perhaps overflow")


def test_a_fault_inside_a_branch_or_a_function_is_found():
    branch = f"""g (float[4,16] x, bool c) => (float[4,16] y) {{y = If(c) <
        then_branch = t () => (float[] p) {{{NORM.format("x", "p")}}}, else_branch = e () => (float[] q) {{q = Neg(x)}}>}}"""
    assert names(tk.audit(parse(branch, 17), {"x": LARGE, "c": True})) == ["square", "mean", "root"]
    assert tk.audit(parse(branch, 17), {"x": LARGE, "c": False}).survives
    function = f"""g (float[4,16] x) => (float[4,16] y) {{y = own.Norm(x)}}
        <domain: "own", opset_import: ["": 17]> Norm (a) => (b) {{{NORM.format("a", "b")}}}"""
    assert len(tk.audit(parse(function, 17, ', "own": 1'), LARGE).keep_wide) == 3


@pytest.mark.parametrize(
    ("text", "to", "words"),
    [("g (float[2,4] x) => (float[] y) {y = Scan<num_scan_inputs=1, body = b (float[4] r) => (float[4] s) {s = Neg(r)}>(x)}", "float16", "inside of the Scan"),
     ("g (float16[2,4] x) => (float16[] y) {y = Neg(x)}", "float16", "in float16 already"),
     ("g (float[2,4] x) => (float[] y) {z = Sub(x, x) y = Div(z, z)}", "float16", "all inf or NaN"),
     ("g (float[2,4] x) => (float[] y) {y = Neg(x)}", "mxfp4", "No matrix product")],
)  # fmt: skip
def test_a_run_that_shows_nothing_clears_nothing(text, to, words):
    found = tk.audit(parse(text), None, to)
    assert found.survives is None and words in found.verdict
    assert_readable(tk.show.audit(found))


def test_a_small_output_is_not_hidden_by_a_large_one():
    text = (
        "g (float[2] a, float[2] b) => (float[2] big, float[2] small) {big = Neg(a) small = Neg(b)}"
    )
    found = tk.audit(parse(text), {"a": np.float32([100, 200]), "b": np.float32([1e-9, 2e-9])})
    assert found.output_error == 1 and "'small'" in found.verdict


def test_ids_are_right_or_wrong():
    model = parse("g (float[2,2] x) => (int64[2] y) {y = ArgMax<axis=1, keepdims=0>(x)}")
    assert tk.audit(model, np.float32([[1, 1.0001], [1, 2]])).output_error == 0.5


def test_the_top_class_is_counted():
    weights = tk.samples.weights()
    back = {n: tk.dequantize(tk.quantize(w, "int2")) for n, w in weights.items() if w.ndim == 2}
    right, got = (m.run(IMAGES)["digit"] for m in (tk.samples.model(), tk.samples.model(back)))
    found = tk.audit(tk.samples.model(), IMAGES, "int2", scaled=True, budget=0)
    assert found.top_agreement == np.mean(right.argmax(1) == got.argmax(1)) < 1


@pytest.mark.parametrize("to", ["float16", "bfloat16", "e4m3"])
def test_a_large_tensor_is_tallied_as_cast_report_does(to):
    x = np.float32(RANDOM.standard_normal((300, 500)) * 10.0 ** RANDOM.integers(-9, 2, (300, 500)))
    x[0, :5] = 0, 1, -2, 0.5, 448
    ours, right = narrowing_to(to, False, {}).damage(x)[0], tk.cast_report(x, to)
    assert (ours.counts, ours.worst) == (right.counts, right.worst)
    assert (ours.max_abs_error, ours.max_rel_error) == pytest.approx((right.max_abs_error, right.max_rel_error))  # fmt: skip


def test_the_command_fails_a_model_that_does_not_survive(tmp_path, capsys):
    onnx.save(chain(3), path := str(tmp_path / "m.onnx"))
    command = ["audit", path, "--to", "mxfp4", "--serious-only", "--strict"]
    assert main([*command, "--html", str(tmp_path / "r.html"), "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert (report["survives"], report["findings"], len(report["costs"])) == (False, [], 3)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "Error against bits" in page and "<table" in page
    assert "<p>Audit of" not in page  # the picture's caption has the verdict already
    assert main([*command, "--tolerance", "0.5"]) == 0
    assert (
        main([*command, "--budget", "0"]) == 1
        and "no fix was looked for" in capsys.readouterr().out
    )
    assert main([*command, "--tolerance", "-1"]) == main([*command, "--budget", "-1"]) == 2
    flushing = ["audit", path, "--to", "e4m3", "--tolerance", "0.5", "--strict"]
    assert (main(flushing), main([*flushing, "--no-findings"])) == (1, 0)
