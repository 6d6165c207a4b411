"""Each stored layout, written by a library that really writes it and held to that one's reading.

CI has torchao, transformers and compressed-tensors. For the rest: docs/internals/checkpoints.md.
"""

import importlib.util
import json
import sys

import numpy as np
import pytest

import toolkit as tk

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:load_weights")]


def linear(inputs=256, outputs=96):
    torch.manual_seed(0)
    layer = torch.nn.Linear(inputs, outputs, bias=False)
    layer.weight.data = torch.randn(outputs, inputs) * torch.rand(outputs, 1)
    return layer


def loaded(folder, tensors, settings=None):
    save_file({name: x.contiguous() for name, x in tensors.items()}, folder / "model.safetensors")
    if settings is not None:
        (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
    weights = tk.load_weights(folder)
    ((name, shape),) = weights.shapes.items()
    assert weights[name].shape == shape
    return weights[name]


def assert_close(got, wanted, rtol=1e-6):
    np.testing.assert_allclose(got, wanted.detach().float().numpy(), rtol=rtol, atol=1e-7)


def min_max(layer, bits, group):
    """Scales and zero points, which a packer is given."""
    groups = layer.weight.data.unflatten(1, (-1, group))
    scales = ((groups.amax(2) - groups.amin(2)) / (2**bits - 1)).half().float()
    return scales, (-groups.amin(2) / scales).round()


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(("module", "version"), [("qlinear_torch_zp", "gptq"), ("qlinear_torch", "gptq_v2")])  # fmt: skip
def test_gptq_by_auto_round(tmp_path, module, version, bits):
    packer = pytest.importorskip(f"auto_round_extension.torch.{module}")
    layer, packed = linear(), packer.QuantLinear(bits, 64, 256, 96, False)
    packed.device = "cpu"
    packed.pack(layer, *min_max(layer, bits, 64), device="cpu")
    settings = {"quant_method": "gptq", "bits": bits, "checkpoint_format": version, "sym": False}
    assert_close(loaded(tmp_path, packed.state_dict(), settings), packed(torch.eye(256)).T, 1e-3)


def test_awq_by_autoawq(tmp_path, monkeypatch):
    if not (spec := importlib.util.find_spec("awq")):
        pytest.skip("needs autoawq")
    # Its __init__ imports every model that it supports, for a transformers that is long gone.
    monkeypatch.setitem(sys.modules, "awq", importlib.util.module_from_spec(spec))
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    layer = linear()
    scales, zeros = min_max(layer, 4, 64)
    packed = WQLinear_GEMM.from_linear(layer, 4, 64, scales=scales.T, zeros=zeros.T)
    wanted = dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, 64).T
    for settings in (None, {"quant_method": "awq", "version": "gemm", "group_size": 64}):
        assert_close(loaded(tmp_path, packed.state_dict(), settings), wanted)


GROUPS = {"strategy": "group", "group_size": 32}
FP4 = {"num_bits": 4, "type": "float"}


@pytest.mark.parametrize(
    ("layout", "how"),
    [
        *[("pack-quantized", {"num_bits": bits, "symmetric": is_symmetric, **GROUPS}) for bits in (3, 4, 8) for is_symmetric in (True, False)],
        ("pack-quantized", {"num_bits": 4, "strategy": "channel", "symmetric": False}),
        ("pack-quantized", {"num_bits": 4, "strategy": "tensor", "symmetric": False}),
        ("int-quantized", {"strategy": "channel", "symmetric": False}),
        ("float-quantized", {"type": "float", "strategy": "tensor"}),
        ("float-quantized", {"type": "float", "strategy": "block", "block_structure": [32, 64]}),
        ("nvfp4-pack-quantized", {**FP4, "strategy": "tensor_group", "group_size": 16, "scale_dtype": torch.float8_e4m3fn}),
        ("mxfp4-pack-quantized", {**FP4, **GROUPS, "scale_dtype": torch.uint8}),
        ("mxfp8-quantized", {"type": "float", **GROUPS, "scale_dtype": torch.uint8}),
    ],
)  # fmt: skip
def test_compressed_tensors(tmp_path, layout, how):
    library = pytest.importorskip("compressed_tensors")
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme, utils

    weight, arguments = linear().weight.data, QuantizationArgs(**how)
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
    whole = {"tensor": (96, 256), "channel": (1, 256)}.get(how["strategy"])
    rows, columns = whole or how.get("block_structure") or (1, how["group_size"])
    tiles = weight.reshape(96 // rows, rows, -1, columns)
    parts = {"weight": weight}
    if "nvfp4" in layout:
        parts["weight_global_scale"] = utils.generate_gparam(weight.min(), weight.max())
    ends = tiles.amin((1, 3)), tiles.amax((1, 3))
    found = utils.calculate_qparams(*ends, arguments, parts.get("weight_global_scale"))
    if how["strategy"] == "tensor":
        found = [x.reshape(1) for x in found]
    parts["weight_scale"], parts["weight_zero_point"] = found
    compressor = library.compressors.BaseCompressor.get_value_from_registry(layout)
    stored = compressor.compress(parts, scheme)
    wanted = compressor.decompress(stored, scheme)["weight"]
    settings = {"quant_method": "compressed-tensors", "config_groups": {"0": scheme.model_dump(mode="json")}}  # fmt: skip
    for given in (None, settings):
        rtol = 2**-7 if wanted.dtype == torch.bfloat16 else 1e-6
        assert_close(loaded(tmp_path, stored, given), wanted, rtol)


def test_nvfp4_by_modelopt(tmp_path):
    modelopt = pytest.importorskip("modelopt.torch.quantization.qtensor")
    packed, scales, second = modelopt.NVFP4QTensor.quantize(linear().weight.data, 16)
    stored = {"weight": packed._quantized_data, "weight_scale": scales, "weight_scale_2": second}
    wanted = packed.dequantize(scale=scales, double_scale=second, block_sizes={-1: 16})
    assert_close(loaded(tmp_path, stored, {"quant_method": "modelopt"}), wanted)


def test_mxfp4_by_torchao_as_transformers_reads_gpt_oss(tmp_path):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    gpt_oss = pytest.importorskip("transformers.integrations.mxfp4")
    scales, pairs = mx.to_mx(linear().weight.data, torch.float4_e2m1fn_x2, 32)
    blocks, scales = (
        pairs.view(torch.uint8).view(2, 48, 8, 16),
        scales.view(torch.uint8).view(2, 48, 8),
    )
    wanted = gpt_oss.convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)
    assert_close(loaded(tmp_path, {"up_blocks": blocks, "up_scales": scales}), wanted)


def test_fp8_blocks_by_torchao(tmp_path):
    torchao = pytest.importorskip("torchao.quantization")
    tiles = torchao.granularity.PerBlock((128, 128))
    q = torchao.Float8Tensor.from_hp(linear(384, 256).weight.data, granularity=tiles)
    assert_close(loaded(tmp_path, {"weight": q.qdata, "weight_scale_inv": q.scale}), q.dequantize())


def test_a_sharded_model_by_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(vocab_size=64, hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=4)  # fmt: skip
    model = transformers.LlamaForCausalLM(config).to(torch.bfloat16)
    model.save_pretrained(tmp_path, max_shard_size="10KB")
    weights = tk.load_weights(tmp_path)
    assert (
        len(list(tmp_path.glob("*.safetensors"))) > 2
        and weights.keys() == model.state_dict().keys()
    )
    for name, wanted in model.state_dict().items():
        assert weights.stored_as[name] == "bfloat16"
        assert_close(weights[name].astype("f4"), wanted, 0)


@pytest.mark.parametrize("is_symmetric", [True, False])
@pytest.mark.parametrize("layout", ["auto_gptq", "auto_awq", "auto_round"])
def test_a_whole_folder_by_auto_round(tmp_path, layout, is_symmetric):
    auto_round, transformers = (
        pytest.importorskip("auto_round"),
        pytest.importorskip("transformers"),
    )
    config = transformers.LlamaConfig(vocab_size=64, hidden_size=64, intermediate_size=128, num_hidden_layers=1, num_attention_heads=2)  # fmt: skip
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config).half()
    original = {name: x.float().numpy() for name, x in model.state_dict().items()}
    tokenizer = transformers.ByT5Tokenizer()
    how = {"bits": 4, "group_size": 32, "sym": is_symmetric, "iters": 0, "disable_opt_rtn": True}
    auto_round.AutoRound(model, tokenizer, **how).quantize_and_save(str(tmp_path), layout)
    weights = tk.load_weights(next(tmp_path.rglob("config.json")).parent)
    assert sum("int4" in kind for kind in weights.stored_as.values()) == 7
    for name, wanted in original.items():  # a zero point that is one off would give over 0.25
        assert np.linalg.norm(weights[name] - wanted) < 0.12 * np.linalg.norm(wanted)


def test_fp8_and_fp4_experts_as_transformers_reads_deepseek(tmp_path):
    fp8 = pytest.importorskip("transformers.integrations.finegrained_fp8")
    codes = torch.randint(0, 120, (2, 8, 64), dtype=torch.int8)
    for values, count in ((codes, (8, 4)), (codes.view(torch.float8_e4m3fn), (2, 2))):
        scales = torch.randint(120, 130, (2, *count), dtype=torch.uint8).view(torch.float8_e8m0fnu)
        wanted = fp8.Fp8Dequantize(None)._dequantize_one(values, scales, torch.float32)
        assert_close(loaded(tmp_path, {"up": values, "up_scale_inv": scales}), wanted)
