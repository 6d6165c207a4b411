"""The quick form of scripts/study: mistakes planted in a small transformer."""

import logging
from functools import cache

import numpy as np
import onnx
import pytest

import toolkit as tk
from tensorglass.models.diffing.search import reference as recording
from tensorglass.models.diffing.step_text import spelled
from tests.onnx_text import model as parse
from tests.show.readable import assert_readable

FEEDS = np.random.default_rng(1).normal(size=(2, 10, 32)).astype("f4")
LAYER = """
    n{k} = LayerNormalization(x{k}, gain) p{k} = MatMul(n{k}, wqkv{k}) qkv{k} = Add(p{k}, bias{k})
    q{k}, k{k}, v{k} = Split<axis=2, num_outputs=3>(qkv{k})
    qr{k} = Reshape(q{k}, heads) kr{k} = Reshape(k{k}, heads) vr{k} = Reshape(v{k}, heads)
    qt{k} = Transpose<perm=[0,2,1,3]>(qr{k}) kt{k} = Transpose<perm=[0,2,3,1]>(kr{k}) vt{k} = Transpose<perm=[0,2,1,3]>(vr{k})
    s{k} = MatMul(qt{k}, kt{k}) d{k} = Div(s{k}, root) a{k} = Softmax<axis=3>(d{k}) c{k} = MatMul(a{k}, vt{k})
    ct{k} = Transpose<perm=[0,2,1,3]>(c{k}) m{k} = Reshape(ct{k}, merged) o{k} = MatMul(m{k}, wo{k}) x{next} = Add(o{k}, x{k})"""
MISTAKES = {
    "split": ("q1, k1, v1 =", "k1, q1, v1 =", "k1", "outputs 0 and 1 are exchanged"),
    "perm": ("<perm=[0,2,1,3]>(c1)", "<perm=[0,1,2,3]>(c1)", "ct1", "perm"),
    "axis": ("<axis=3>(d2)", "<axis=2>(d2)", "a2", "Set axis to 3"),
    "factor": ("Div(s0, root)", "Div(s0, one)", "d0", "multiplied by"),
    "residual": ("Add(o1, x1)", "Add(o1, x0)", "x2", "it reads"),
    "weight": ("MatMul(m1, wo1)", "MatMul(m1, wo0)", "o1", "its weight"),
}  # fmt: skip


def transformer(old="", new=""):
    body = "".join(LAYER.format(k=k, next=k + 1) for k in range(3)).replace(old, new)
    stored = "int64[4] heads = {2, 10, 4, 8}, int64[3] merged = {2, 10, 32}, float root = {2.83}, float one = {1}"
    model = parse(f"g (float[2,10,32] x0) => (float[2,10,32] x3) <{stored}> {{{body}}}")
    random, weights = np.random.default_rng(0), {"gain": np.ones(32)}
    for k in range(3):
        shapes = {f"wqkv{k}": (32, 96), f"bias{k}": 96, f"wo{k}": (32, 32)}
        weights |= {name: random.normal(0, 0.2, shape) for name, shape in shapes.items()}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(w.astype("f4"), n) for n, w in weights.items()
    )
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    return model


@cache
def reference():
    return tk.Model(transformer())


def converted(model, precision, folder):
    """By ONNX Runtime's own converters, and with every inner tensor renamed."""
    if precision == "float16":
        tool = pytest.importorskip("onnxruntime.transformers.float16")
        model = tool.convert_float_to_float16(model, keep_io_types=True)
    elif precision == "int8":
        logging.disable(logging.WARNING)
        pytest.importorskip("onnxruntime.quantization").quantize_dynamic(model, folder / "m.onnx")
        logging.disable(logging.NOTSET)
        model = onnx.load(folder / "m.onnx")
    del model.graph.value_info[:]
    inner = {name for node in model.graph.node for name in node.output} - {"x3"}
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [f"_{name}" if name in inner else name for name in names]
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
@pytest.mark.parametrize("mistake", [None, *MISTAKES])
def test_each_mistake_is_placed_and_a_healthy_conversion_is_not_accused(
    mistake, precision, tmp_path
):
    old, new, tensor, words = MISTAKES.get(mistake, ("", "", None, ""))
    candidate = converted(transformer(old, new), precision, tmp_path)
    found = tk.diff(reference(), candidate, FEEDS, always_search=True)
    assert not found.doubt and len(found.drift) > 40
    if mistake:
        assert (found.first.tensor, found.first.reference) == (f"_{tensor}", tensor)
        assert found.first.is_only and words in found.verdict and not found.agrees
    else:
        assert found.first is None and found.agrees == (precision != "int8")
        assert precision == "float32" or "drift" in found.verdict


def test_the_limit_costs_passes_and_changes_nothing(monkeypatch):
    candidate, held, value = transformer(*MISTAKES["split"][:2]), [], recording.Reference.value

    def watched(self, name):
        held.append(sum(x.nbytes for x in self._kept.values()))
        return value(self, name)

    monkeypatch.setattr(recording, "SAMPLED", 64)
    recording._places.cache_clear()
    whole = tk.diff(reference(), candidate, FEEDS)
    monkeypatch.setattr(recording.Reference, "value", watched)
    assert tk.diff(reference(), candidate, FEEDS, limit=50_000).drift == whole.drift
    recording._places.cache_clear()
    assert 0 < max(held) <= 50_000


def test_the_picture():
    found = tk.diff(reference(), transformer(*MISTAKES["split"][:2]), FEEDS)
    assert found.first.explanation.kind == "moved"
    assert any("k1 is off by" in note for note in tk.show.diff(found).drawing.notes.values())
    for each in (
        found,
        *(tk.diff(reference(), reference(), always_search=a) for a in (True, False)),
    ):
        assert_readable(tk.show.diff(each))


@pytest.mark.parametrize(
    ("wrong", "tensor"),
    [("z = Constant<value=float {0}>() t = Mul(s, z) y = Concat<axis=1>(b, t)", "t"), ("y = Concat<axis=1>(s, b)", "y"),
     ("c = Concat<axis=1>(b, s) k = Constant<value=float {2.5}>() q = QuantizeLinear(c, k) y = DequantizeLinear(q, k)", "y")],
)  # fmt: skip
def test_scores_beside_boxes(wrong, tensor):
    text = "g (float[8,4] b, float[8,1] x) => (float[8,5] y) {{s = Sigmoid(x) {}}}"
    random = np.random.default_rng(0)
    feeds = {"b": random.uniform(9, 600, (8, 4)).tolist(), "x": random.normal(size=(8, 1)).tolist()}
    found = tk.diff(
        *(parse(text.format(body)) for body in ("y = Concat<axis=1>(b, s)", wrong)), feeds
    )
    assert found.first.tensor == tensor


@pytest.mark.parametrize(
    ("right", "wrong", "tensor"),
    [("s = Exp(x) y = Sqrt(s)", "s = Exp(x) h = Cast<to=10>(s) w = Cast<to=1>(h) y = Sqrt(w)", "h"),
     ("z = Abs(x) y = Sqrt(z)", "y = Sqrt(x)", "y"), ("t = Neg(x) y = Transpose(t)", "t = Neg(x) y = Identity(t)", "y"),
     ("t = Neg(x) y = Relu(t)", "t = Neg(x) y = Abs(t)", "y"), ("y = Concat<axis=0>(x, x)", "y = Concat<axis=0>(x, x, x)", "y")],
)  # fmt: skip
def test_overflow_nan_and_other_shapes_are_never_drift(right, wrong, tensor):
    models = (parse(f"g (float[2,3] x) => (float[] y) {{{body}}}") for body in (right, wrong))
    assert tk.diff(*models, [[1, -2, 3], [4, 12, 5]]).first.tensor == tensor


def test_a_float_model_is_not_accused_by_a_quantised_reference(tmp_path):
    found = tk.diff(converted(transformer(), "int8", tmp_path), reference(), FEEDS)
    assert found.first is None and "float model as the reference" in found.doubt


def test_what_cannot_be_compared_is_not_called_healthy():
    text = "g (float[2] x) => (string[2] y) {{t = {}(x) y = Cast<to=8>(t)}}"
    assert tk.diff(*(parse(text.format(op)) for op in ("Neg", "Exp"))).findings
    texts = (
        f'g (string[1] x) => (string[1] y) {{y = Constant<value=string[1] {{"{w}"}}>()}}'
        for w in "ab"
    )
    found = tk.diff(*map(parse, texts), ["x"])
    assert found.first is None and found.doubt and found.findings


def test_mend_renames_reorders_checks_and_never_overwrites(tmp_path):
    swapped = onnx.load(tk.samples.DIGITS_MODEL)
    swapped.graph.node[-1].output[1:] = ["high", "odd"]
    swapped.graph.output.reverse()
    onnx.save(swapped, tmp_path / "a.onnx", save_as_external_data=True, location="a.data")
    found = tk.diff(tk.samples.model(), tmp_path / "a.onnx")
    (tmp_path / "new").mkdir()
    assert found.mend(tmp_path / "new/b.onnx").agrees
    assert tk.Model(tmp_path / "new/b.onnx").output_names == ("digit", "odd", "high")
    before = (tmp_path / "a.onnx").read_bytes()
    with pytest.raises(tk.ToolkitError, match="overwrite"):
        found.mend(tmp_path / "a.onnx")
    with pytest.raises(tk.ToolkitError, match="wider than uint8"):
        tk.diff(tk.samples.model(), tk.samples.broken_export()).mend(tmp_path / "c.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == before and not (tmp_path / "c.onnx").exists()


@pytest.mark.filterwarnings("ignore")
def test_a_torch_module_as_the_reference(tmp_path):
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.Sequential(
                *(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh()) for _ in range(3))
            )

        def forward(self, x):
            y = self.blocks(x)
            return [{"boxes": y[:, :4], "scores": y[:, 4:].sigmoid()}]

    torch.manual_seed(0)
    net, x, path = Net(), torch.randn(6, 8), tmp_path / "net.onnx"
    torch.onnx.export(net, (x,), path, output_names=["boxes", "scores"], dynamo=False)
    assert tk.diff(net, path, x).agrees and tk.diff(net, path).reference_names == (
        "0.boxes",
        "0.scores",
    )
    with torch.no_grad():
        net.blocks[1][0].weight.copy_(net.blocks[1][0].weight.T.clone())
    state = {name: value.clone() for name, value in net.state_dict().items()}
    assert tk.diff(net, path, x).first.reference == "blocks.1.0"
    assert net.training and all(map(torch.equal, state.values(), net.state_dict().values()))
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in net.modules())
    with pytest.raises(tk.ToolkitError, match="Net failed"):
        tk.diff(net, path, x[:, :3])


@pytest.mark.parametrize("pack", [list, tuple])
def test_outputs_after_a_sequence_keep_their_own_differences(pack):
    torch = pytest.importorskip("torch")

    class Net(torch.nn.Module):
        def forward(self, x):
            return pack(x.split(1)), x * 2, -x

    body = "s = SplitToSequence(x) y = Mul(x, c) z = Neg(x)"
    model = parse(f"g (float[4] x) => (seq(float[1]) s, float[4] y, float[4] z) <float c = {{2.00001}}> {{{body}}}")  # fmt: skip
    found = tk.diff(Net(), model, np.float32([1, 2, 3, 4]))
    assert found.agrees and found.differences[-2:] == (pytest.approx(4e-5, rel=0.01), 0)


def test_a_module_that_keeps_state_is_the_same_in_every_run_and_afterwards():
    torch = pytest.importorskip("torch")

    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))
            self.cache, self.calls = [], 0

        def forward(self, x):
            self.total += 1
            self.cache.append(x)
            self.calls += 1
            return (x + self.total * self.calls * len(self.cache)) * 2

    model = parse("g (float[4] x) => (float[4] y) <float one = {1}, float c = {3}> {a = Add(x, one) y = Mul(a, c)}")  # fmt: skip
    found = tk.diff(net := Counting(), model, np.float32([1, 2, 3, 5]))
    assert found.first.tensor == "y" and "multiplied by 1.5" in found.verdict
    assert (net.total.sum(), net.cache, net.calls) == (0, [], 0)


def test_a_small_tensor_is_spelled_on_one_line():
    assert spelled(np.eye(2, dtype=int)) == "[[1, 0], [0, 1]]"
    assert spelled(np.full(8, 1 / 3)) == str([1 / 3] * 8)


def test_a_wrong_constant_is_spelled_as_a_number():
    found = tk.diff(reference(), transformer("Div(s0, root)", "Div(s0, one)"), FEEDS)
    assert "is 1.0, where the reference has 2.83." in found.verdict


def test_a_product_before_its_bias_is_not_counted_as_drift(tmp_path):
    tool = pytest.importorskip("onnxruntime.quantization")
    tool.quantize_dynamic(onnx.load(tk.samples.DIGITS_MODEL), tmp_path / "int8.onnx")
    found = tk.diff(tk.samples.model(), tmp_path / "int8.onnx", tk.samples.digits().images[:16])
    assert found.drifted and len(found.drift) > 8
    assert max(max(pair.error, pair.own_error) for pair in found.pairs) < 0.02


def test_a_node_is_compared_with_the_one_that_reads_the_same_tensors():
    """Centring hides which of the reference's tensors a wrong one stands for."""
    text = """g (float[6,8] x) => (float[6,8] y) {{
        t = Tanh(x) b = Add(t, t) {0} = {1}(b, x) m = ReduceMean<axes=[1]>({0}) c = Sub({0}, m) y = Exp(c) }}"""
    models = (parse(text.format(*way), opset=17) for way in (("sum", "Add"), ("other", "Sub")))
    found = tk.diff(*models)
    assert (found.first.tensor, found.first.reference) == ("other", "sum")
    assert found.first.change == "Make it Add."


def test_a_fused_node_that_stops_short_is_blamed_and_not_its_reader():
    """The bias is too small to show through the int8 branch, and shows where the branches meet."""
    ramp = ", ".join(f"{k / 400:g}" for k in range(1, 9))
    text = f"""g (float[40,8] x) => (float[40,8] y)
        <float[8] gain = {{1,2,1,2,1,2,1,2}}, float[8] bias = {{{ramp}}}, float step = {{0.1}}, int8 zero = {{0}}> {{
        NORM BRANCH t = Tanh(d) f = Neg(t) y = Add(f, n) }}"""
    right = "g = LayerNormalization(x, gain) n = Add(g, bias)", "d = Identity(n)"
    wrong = (
        "n = LayerNormalization(x, gain)",
        "q = QuantizeLinear(n, step, zero) d = DequantizeLinear(q, step, zero)",
    )
    models = (parse(text.replace("NORM", a).replace("BRANCH", b)) for a, b in (right, wrong))
    found = tk.diff(*models)
    assert found.first.proved and "has Add(" in found.first.cause and "'n'" in found.first.cause


def test_a_quantiser_is_not_blamed_for_what_it_was_given():
    """Multiplying by 1 in place of 0.5 leaves a tensor that the reference has too."""
    text = """g (float[40,8] x) => (float[40,8] y) <float k = {%s}, float step = {0.004}, int8 zero = {0}> {
        t = Tanh(x) %s y = Sin(d) }"""
    quantised = (
        "h = Mul(t, k) q = QuantizeLinear(h, step, zero) d = DequantizeLinear(q, step, zero)"
    )
    found = tk.diff(parse(text % (0.5, "d = Mul(t, k)")), parse(text % (1, quantised)))
    assert found.first.node == "h" and "where the reference has 0.5" in found.verdict


@pytest.mark.filterwarnings("ignore")
def test_of_two_fixes_the_one_at_the_first_wrong_step_is_given(tmp_path):
    """Having the Add before it read x1 would fix the sum too."""
    block = """p{k} = MatMul(x{k}, w{k}) a{k} = Add(p{k}, b{k}) s{k} = Add(a{k}, x{k})
        n{k} = LayerNormalization(s{k}, gain) x{next} = Relu(n{k}) """

    def network(old="", new=""):
        body = "".join(block.format(k=k, next=k + 1) for k in range(3)).replace(old, new)
        model = parse(f"g (float[2,10,32] x0) => (float[2,10,32] x3) {{{body}}}")
        random, weights = np.random.default_rng(0), {"gain": np.ones(32)}
        for k in range(3):
            weights |= {f"w{k}": random.normal(0, 1, (32, 32)), f"b{k}": random.normal(0, 0.7, 32)}
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(w.astype("f4"), n) for n, w in weights.items()
        )
        return model

    candidate = converted(network("Add(a1, x1)", "Add(a1, p1)"), "int8", tmp_path)
    first = tk.diff(network(), candidate, FEEDS).first
    assert first.node == "_s1" and first.proved and "should read '_x1'" in first.cause
