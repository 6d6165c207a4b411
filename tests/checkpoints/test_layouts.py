"""Stored layouts, packed here with Python's integers. test_producers.py has the real writers."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import toolkit as tk

pytestmark = pytest.mark.filterwarnings("error:load_weights")
RANDOM = np.random.default_rng(0)
OUTPUTS, INPUTS = 32, 96
GPTQ = {"quant_method": "gptq", "sym": False}


def packed(codes, bits):
    """Each row as int32 words, with its first code lowest."""
    size = -(-codes.shape[1] * bits // 32) * 4
    rows = [sum(int(code) << (bits * k) for k, code in enumerate(row)) for row in codes]
    return np.array([np.frombuffer(row.to_bytes(size, "little"), "<i4") for row in rows])


def weight(bits=4, group=32, zero=None, shuffled=False):
    """Codes, scales, zero points, each input's group, and what they stand for."""
    groups = np.arange(INPUTS) // group
    shape = OUTPUTS, groups[-1] + 1
    groups = RANDOM.permutation(groups) if shuffled else groups
    codes, scales = (
        RANDOM.integers(0, 2**bits, (OUTPUTS, INPUTS)),
        RANDOM.normal(size=shape).astype("f2"),
    )
    zeros = RANDOM.integers(0, 2**bits, shape) if zero is None else np.full(shape, zero)
    return codes, scales, zeros, groups.astype("i4"), (codes - zeros[:, groups]) * scales[:, groups]


def gptq(codes, scales, stored_zeros, bits=4):
    return {
        "qweight": packed(codes, bits).T,
        "qzeros": packed(stored_zeros.T % 2**bits, bits),
        "scales": scales.T,
    }


def loaded(folder, tensors, settings=None, **how):
    tensors = {f"up.{name}": np.array(x, order="C") for name, x in tensors.items()}
    save_file(tensors, folder / "model.safetensors")
    if settings:
        (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
    return tk.load_weights(folder, **how)


def assert_is(weights, stored_as, wanted):
    assert dict(weights.stored_as) == {"up.weight": stored_as}
    assert weights.shapes["up.weight"] == wanted.shape and weights["up.weight"].dtype == "f4"
    np.testing.assert_allclose(weights["up.weight"], wanted, rtol=1e-6)


@pytest.mark.parametrize(("version", "offset"), [("gptq", 1), ("gptq_v2", 0)])
@pytest.mark.parametrize(("bits", "group"), [(4, 32), (3, 32), (8, 96), (4, 64)])
@pytest.mark.parametrize("order", ["unstated", "in runs", "shuffled"])
def test_gptq(tmp_path, version, offset, bits, group, order):
    codes, scales, zeros, groups, wanted = weight(bits, group, shuffled=order == "shuffled")
    tensors = gptq(codes, scales, zeros - offset, bits) | (
        {} if order == "unstated" else {"g_idx": groups}
    )
    settings = GPTQ | {"checkpoint_format": version, "group_size": group}
    assert_is(loaded(tmp_path, tensors, settings), f"GPTQ int{bits}", wanted)


def test_a_gptq_format_that_is_mislabelled_or_unlabelled(tmp_path):
    codes, scales, zeros, _, wanted = weight(zero=8)
    for stored in (zeros, zeros - 1):
        assert_is(loaded(tmp_path, gptq(codes, scales, stored)), "GPTQ int4", wanted)
    with pytest.warns(UserWarning, match="one step off"):
        assert_is(
            loaded(tmp_path, gptq(codes, scales, zeros), GPTQ | {"sym": True}), "GPTQ int4", wanted
        )
    (tmp_path / "config.json").unlink()
    codes, scales, zeros, _, wanted = weight()
    with pytest.warns(UserWarning, match="no config.json says"):
        assert_is(loaded(tmp_path, gptq(codes, scales, zeros - 1)), "GPTQ int4", wanted)


def test_a_null_setting_is_one_that_was_left_out(tmp_path):
    codes, scales, zeros, _, wanted = weight()
    settings = {"quant_method": None, "checkpoint_format": None, "bits": 4}
    assert_is(loaded(tmp_path, gptq(codes, scales, zeros - 1), settings), "GPTQ int4", wanted)


def test_awq(tmp_path):
    codes, scales, zeros, _, wanted = weight()
    order = np.arange(OUTPUTS).reshape(-1, 4, 2).transpose(0, 2, 1).ravel()
    tensors = {
        "qweight": packed(codes[order].T, 4),
        "qzeros": packed(zeros[order].T, 4),
        "scales": scales.T,
    }
    assert_is(loaded(tmp_path, tensors), "AWQ int4", wanted)
    assert len(loaded(tmp_path, tensors, dequantize=False)) == 3
    with pytest.raises(tk.ToolkitError, match=r"up.qweight is quantised.*AWQ gemv"):
        loaded(tmp_path, tensors, {"quant_method": "awq", "version": "GEMV"})


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("zero", [8, None])
def test_pack_quantized(tmp_path, zero, shuffled):
    codes, scales, zeros, groups, wanted = weight(zero=zero, shuffled=shuffled)
    tensors = {
        "weight_packed": packed(codes, 4),
        "weight_scale": scales,
        "weight_shape": np.array(codes.shape),
    }
    if zero is None:
        tensors["weight_zero_point"] = packed(zeros.T, 4).T
    if shuffled:
        tensors["weight_g_idx"] = groups
    assert_is(loaded(tmp_path, tensors), "compressed-tensors int4", wanted)


def test_float4(tmp_path):
    x = RANDOM.normal(size=(2, 3, 64))
    mx, nv = tk.quantize(x, "mxfp4"), tk.quantize(x, "nvfp4")
    mx_pairs, nv_pairs = (tk.pack(q.values).reshape(2, 3, 32) for q in (mx, nv))
    mx_blocks, mx_bytes = mx_pairs.reshape(2, 3, 2, 16), mx.scale.view("u1")
    for q, tensors in [
        (mx, {"weight_blocks": mx_blocks, "weight_scales": mx_bytes}),
        (mx, {"weight.blocks": mx_blocks, "weight.scales": mx_bytes}),
        (mx, {"weight_packed": mx_pairs, "weight_scale": mx_bytes}),
        (mx, {"weight": mx_pairs.view("i1"), "weight_scale_inv": mx_bytes}),
        (nv, {"weight": nv_pairs, "weight_scale": nv.scale, "weight_scale_2": nv.global_scale}),
        (
            nv,
            {
                "weight_packed": nv_pairs,
                "weight_scale": nv.scale,
                "weight_global_scale": [1 / nv.global_scale],
            },
        ),
    ]:
        assert_is(loaded(tmp_path, tensors), "MXFP4" if q is mx else "NVFP4", tk.dequantize(q))


def test_fp8_blocks_with_short_edges(tmp_path):
    values, scales = tk.cast(RANDOM.normal(size=(200, 300)), "e4m3"), RANDOM.random((2, 3), "f4")
    tensors = {"weight": values, "weight_scale_inv": scales}
    with pytest.raises(tk.ToolkitError, match=r"several lengths, and no config\.json"):
        loaded(tmp_path, tensors)
    weights = loaded(tmp_path, tensors, {"quant_method": "fp8", "weight_block_size": [128, 128]})
    wanted = values.astype("f4") * np.kron(scales, np.ones((128, 128)))[:200, :300]
    assert_is(weights, "float8_e4m3fn in 128 by 128 blocks", wanted)


@pytest.mark.parametrize("shape", [(), (1,), (4,), (4, 1)])
def test_a_scale_for_the_tensor_or_each_row(tmp_path, shape):
    values, scales = RANDOM.integers(-128, 128, (4, 4), "i1"), RANDOM.random(shape, "f4")
    weights = loaded(tmp_path, {"weight": values, "weight_scale": scales})
    assert_is(weights, "scaled int8", values * np.reshape(scales, (-1, 1)))


BYTES, WORDS, FLOATS = np.ones((8, 8), "u1"), np.ones((8, 8), "i4"), np.ones((8, 1), "f4")


@pytest.mark.parametrize(
    ("tensors", "settings", "message"),
    [
        ({"weight": BYTES, "weight.absmax": FLOATS, "weight.quant_map": FLOATS}, None, "up.weight.absmax is float32"),
        ({"weight": BYTES.view("i1"), "SCB": FLOATS}, None, "up.SCB"),
        ({"weight": WORDS.view("u4"), "scales": FLOATS, "biases": FLOATS}, None, "up.weight is uint32"),
        ({"qweight": WORDS}, None, "up.qweight is int32"),
        ({"weight": BYTES.view("i1"), "weight_scale": FLOATS}, {"quant_method": "bitnet"}, "'bitnet'"),
        ({"B": WORDS, "s": FLOATS}, GPTQ, "up.B is int32"),
        ({"weight_packed": BYTES, "weight_scale": BYTES}, None, "up.weight_packed is uint8"),
        (gptq(*weight()[:3]), GPTQ | {"checkpoint_format": "marlin"}, "'marlin'"),
        (gptq(*weight()[:3]) | {"weight": FLOATS}, GPTQ, "stored as well"),
    ],
)  # fmt: skip
def test_an_unknown_layout_is_refused_by_name(tmp_path, tensors, settings, message):
    with pytest.raises(tk.ToolkitError, match=f"not known here: .*{message}"):
        loaded(tmp_path, tensors, settings)


def test_what_only_looks_quantised_is_left_alone(tmp_path):
    tensors = {"weight": FLOATS, "weight_scale": FLOATS, "bias": BYTES, "ids": WORDS.astype("i8")}
    assert len(loaded(tmp_path, tensors, GPTQ)) == 4


def test_the_config_matters_only_to_a_quantised_model(tmp_path):
    (tmp_path / "config.json").write_text("{ // not JSON")
    assert len(loaded(tmp_path, {"weight": FLOATS})) == 1
    with pytest.raises(tk.ToolkitError, match=r"config\.json is damaged"):
        loaded(tmp_path, gptq(*weight()[:3]))


def test_a_weight_with_impossible_parts_is_named_when_it_is_read(tmp_path):
    codes, scales, zeros, groups, _ = weight()
    weights = loaded(tmp_path, gptq(codes, scales, zeros) | {"g_idx": groups + 1}, GPTQ)
    with pytest.raises(tk.ToolkitError, match=r"up\.weight cannot be decoded: its g_idx"):
        weights["up.weight"]
    scales[3, 1] = np.inf
    with pytest.raises(
        tk.ToolkitError, match=r"up\.weight cannot be decoded: scale\[3, 1\] is inf"
    ):
        loaded(tmp_path, gptq(codes, scales, zeros), GPTQ)["up.weight"]
