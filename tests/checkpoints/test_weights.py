"""Opening each kind of checkpoint: lazily, in shards, and when something is missing."""

import json
import pickle
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import toolkit as tk
from tests.tensors import same_bits

RANDOM = np.random.default_rng(0)
TENSORS = {
    "a.weight": RANDOM.standard_normal((4, 64)).astype("f4"),
    "a.bias": np.float16([1, 2, 3, 4]),
    "b.weight": np.arange(24, dtype="i4").reshape(2, 3, 4),
}


def save_gguf(tensors, path, kinds=None, **how):
    gguf = pytest.importorskip("gguf")
    writer = gguf.GGUFWriter(path, "llama", **how)
    for name, x in tensors.items():
        if kind := (kinds or {}).get(name):
            kind = gguf.GGMLQuantizationType[kind]
            writer.add_tensor(
                name, x if x.dtype == "u1" else gguf.quantize(x, kind), raw_dtype=kind
            )
        else:
            writer.add_tensor(name, x)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()


def save_onnx(tensors, path, **how):
    output = onnx.helper.make_empty_tensor_value_info(next(iter(tensors)))
    stored = [onnx.numpy_helper.from_array(x, name) for name, x in tensors.items()]
    onnx.save(
        onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [output], stored)), path, **how
    )


def save_shards(tensors, path):
    shard_of = {
        name: f"model-{k + 1:05}-of-{len(tensors):05}.safetensors" for k, name in enumerate(tensors)
    }
    for name, shard in shard_of.items():
        save_file({name: tensors[name]}, path.parent / shard)
    path.write_text(json.dumps({"metadata": {}, "weight_map": shard_of}))


SAVERS = {
    "model.safetensors": save_file,
    "model.safetensors.index.json": save_shards,
    "model.npz": lambda tensors, path: np.savez(path, **tensors),
    "small.npz": lambda tensors, path: np.savez_compressed(path, **tensors),
    "model.gguf": save_gguf,
    "model.onnx": save_onnx,
    "external.onnx": lambda *a: save_onnx(*a, save_as_external_data=True, size_threshold=0, location="data"),
}  # fmt: skip
each_kind = pytest.mark.parametrize("name", SAVERS)


@each_kind
def test_a_file_and_its_folder(tmp_path, name):
    SAVERS[name](TENSORS, tmp_path / name)
    (tmp_path / f"._{name}").write_bytes(b"from a Mac")
    for path in (str(tmp_path / name), tmp_path):
        weights = tk.load_weights(path)
        assert weights.shapes == {n: x.shape for n, x in TENSORS.items()}
        assert weights.stored_as == {n: x.dtype.name for n, x in TENSORS.items()}
        assert all(same_bits(weights[n], x) for n, x in TENSORS.items())
        assert "3 tensors with 284 values" in repr(weights)
    weights["a.bias"][:] = 0
    assert weights["a.bias"].tolist() == [1, 2, 3, 4]
    with pytest.raises(KeyError, match=r"Did you mean 'a.bias'"):
        weights["a.bais"]


@each_kind
def test_memory_follows_the_largest_tensor(tmp_path, name):
    x = np.ones(1 << 19, np.float32)
    SAVERS[name]({f"w{k}": x for k in range(8)}, tmp_path / name)
    tk.load_weights(tmp_path / name)  # imports
    tracemalloc.start()
    weights = tk.load_weights(tmp_path / name)
    assert "w3" in weights and weights.shapes["w3"] == x.shape
    opening = tracemalloc.get_traced_memory()[1]
    assert sum(weights[n].sum() for n in weights) == 8 * x.size
    reading = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert opening < x.nbytes / 4 and reading < 2 * x.nbytes


@each_kind
def test_a_file_cut_anywhere_is_refused_by_name(tmp_path, name):
    SAVERS[name](TENSORS, tmp_path / name)
    for file in list(tmp_path.iterdir()):
        whole = file.read_bytes()
        for length in range(0, len(whole), 7):
            file.write_bytes(whole[:length])
            with pytest.raises(tk.ToolkitError, match=file.name):
                tk.load_weights(tmp_path / name)
        file.write_bytes(whole)


@each_kind
def test_a_file_that_changes_after_it_was_opened(tmp_path, name):
    SAVERS[name](TENSORS, tmp_path / name)
    weights = tk.load_weights(tmp_path / name)
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[1:])
    with pytest.raises(tk.ToolkitError, match="changed or removed"):
        weights["a.weight"]


def test_shards(tmp_path):
    index = tmp_path / "model.safetensors.index.json"
    save_shards(TENSORS, index)
    assert all(same_bits(x, TENSORS[name]) for name, x in tk.load(index).items())
    assert [*tk.load_weights(tmp_path / "model-00002-of-00003.safetensors")] == ["a.bias"]
    listed = index.read_text()
    for old, new, message in [
        ("a.bias", "c.bias", "'c.bias' is in model-00002"),
        ("model-00002", "../model-00002", "outside its folder"),
        ("00003.safetensors", "00003.bin", "pickle"),
        ("weight_map", "vocab", "not an index"),
    ]:
        index.write_text(listed.replace(old, new))
        with pytest.raises(tk.ToolkitError, match=message):
            tk.load_weights(tmp_path)
    index.unlink()
    assert tk.load_weights(tmp_path).keys() == TENSORS.keys()
    (tmp_path / "model-00002-of-00003.safetensors").unlink()
    for _ in ("with no index", "with one"):
        with pytest.raises(tk.ToolkitError, match=r"model-00002-of-00003.safetensors is missing"):
            tk.load_weights(tmp_path)
        index.write_text(listed)


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_1", "Q5_0", "Q8_0", "MXFP4", "BF16"])
def test_gguf_blocks(tmp_path, kind):
    x = RANDOM.standard_normal((2, 3, 64)).astype("f4")
    save_gguf({"w": x}, tmp_path / "m.gguf", {"w": kind})
    weights = tk.load_weights(tmp_path / "m.gguf")
    assert weights.stored_as["w"] == ("bfloat16" if kind == "BF16" else f"GGUF {kind}")
    assert weights.shapes["w"] == weights["w"].shape == x.shape
    assert np.linalg.norm(weights["w"] - x) < 0.15 * np.linalg.norm(x)


def test_gguf_in_shards_or_undecodable_or_with_no_package(tmp_path, monkeypatch):
    save_gguf(TENSORS, tmp_path / "m.gguf", split_max_tensors=2)
    assert tk.load_weights(tmp_path / "m-00001-of-00002.gguf").keys() == TENSORS.keys()
    save_gguf({"w": np.zeros((1, 292), "u1")}, tmp_path / "k.gguf", {"w": "Q8_K"})
    with pytest.raises(tk.ToolkitError, match=r"w is quantised.*Q8_K"):
        tk.load_weights(tmp_path / "k.gguf")
    assert tk.load_weights(tmp_path / "k.gguf", dequantize=False)["w"].shape == (1, 292)
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(tk.ToolkitError, match="pip install gguf"):
        tk.load_weights(tmp_path / "k.gguf")


def test_narrow_types(tmp_path):
    narrow = {
        to: tk.cast(TENSORS["a.weight"], to) for to in ("bfloat16", "float8_e4m3fn", "float8_e5m2")
    }
    save_onnx(narrow | {"int4": tk.cast([1, -2, 3], "int4")}, tmp_path / "m.onnx")
    weights = tk.load_weights(tmp_path / "m.onnx")
    assert all(same_bits(weights[to], x) for to, x in narrow.items())
    assert weights["int4"].tolist() == [1, -2, 3]
    for x in narrow.values():
        np.savez(tmp_path / "m.npz", w=x)
        with pytest.raises(tk.ToolkitError, match=r"'w' in m.npz has lost its type"):
            tk.load_weights(tmp_path / "m.npz")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "holds no .safetensors"),
        ({"pytorch_model.bin": pickle.dumps([1])}, "pytorch_model.bin is a pickle"),
        ({"a.gguf": b"x", "b.gguf": b"x"}, r"several checkpoints: \['a.gguf', 'b.gguf'\]"),
        ({"model.safetensors": b"version https://git-lfs.github.com/spec/v1"}, "git lfs pull"),
        *[({f"m.{kind}": b"<!DOCTYPE html>" * 9}, f"m.{kind} is damaged") for kind in ("safetensors", "gguf", "onnx", "npz")],
    ],
)  # fmt: skip
def test_folders_that_cannot_be_read(tmp_path, files, message):
    if "m.gguf" in files:
        pytest.importorskip("gguf")
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(tk.ToolkitError, match=message):
        tk.load_weights(tmp_path)


def test_objects_in_an_archive_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "m.npz", a=np.array([{}], object))
    with pytest.raises(tk.ToolkitError, match="can run code"):
        tk.load_weights(tmp_path / "m.npz")


def test_the_wrong_tool_points_to_the_right_one(tmp_path):
    file = tmp_path / "model.safetensors"
    save_file(TENSORS, file)
    for call in (lambda: tk.diff(file, file), lambda: tk.audit(file), lambda: tk.inspect(tmp_path)):
        with pytest.raises(tk.ToolkitError, match=r"no graph.*tk.map_weights"):
            call()
    for path in (tmp_path, tk.samples.DIGITS_MODEL):
        with pytest.raises(tk.ToolkitError, match=r"use tk.load_weights"):
            tk.load(path)
