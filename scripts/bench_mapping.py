"""Times `tk.map_weights` from SmolLM2-135M to a 4-bit GGUF of it, and measures its peak memory.

    python scripts/bench_mapping.py              # the model as it is published
    python scripts/bench_mapping.py --times 10   # with random layers added; needs 4 GB of disk

The names and the rounding are the `gguf` package's. Each map runs in a process of its own, whose
time includes starting Python. It needs Linux, for the peak memory.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

import toolkit as tk

MODEL, HEAD = "HuggingFaceTB/SmolLM2-135M-Instruct", 64
MAP = """
import json, re, sys, time, toolkit as tk
mapping = tk.map_weights(*sys.argv[1:])
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(json.dumps([mapping.verdict, len(mapping.findings), time.process_time(), peak]))
"""


def write_gguf(source: Path, target: Path) -> None:
    """As llama.cpp lays a Llama out: Q4_0, with each head's halves interleaved in q and k."""
    weights = tk.load_weights(source)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, len(weights))
    writer = gguf.GGUFWriter(target, "llama", use_temp_file=True)
    for name, stored in weights.items():
        x = stored.astype(np.float32)
        if "q_proj" in name or "k_proj" in name:
            x = x.reshape(-1, 2, HEAD // 2, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        kind = gguf.GGMLQuantizationType["F32" if x.ndim == 1 else "Q4_0"]
        new_name = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(new_name, gguf.quants.quantize(x, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def shards(published: Path, times: int) -> Iterator[dict[str, np.ndarray]]:
    """The model, and then random layers like its own, until there are `times` as many values."""
    model = dict(tk.load_weights(published))
    yield model
    layers = 1 + max(int(n) for name in model for n in re.findall(r"\d+", name))
    first = {name: x for name, x in model.items() if ".0." in name}
    size, layer_size = (sum(x.size for x in each.values()) for each in (model, first))
    rng = np.random.default_rng(0)
    for layer in range(layers, layers + round((times - 1) * size / layer_size)):
        yield {
            name.replace(".0.", f".{layer}."): (rng.standard_normal(x.shape, "f4") / 5).astype(
                x.dtype
            )
            for name, x in first.items()
        }


def write_deeper(published: Path, times: int, folder: Path) -> Path:
    files = {}
    for number, shard in enumerate(shards(published, times)):
        save_file(shard, folder / f"{number}.safetensors")
        files |= dict.fromkeys(shard, f"{number}.safetensors")
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": files}))
    return index


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--times", type=int, default=1, help="the model's size to grow to")
    times = parser.parse_args().times
    reference = Path(hf_hub_download(MODEL, "model.safetensors"))
    with tempfile.TemporaryDirectory() as folder:
        if times > 1:
            reference = write_deeper(reference, times, Path(folder))
        candidate = Path(folder, "model.gguf")
        write_gguf(reference, candidate)
        sizes = [np.prod(shape) for shape in tk.load_weights(reference).shapes.values()]
        start = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-c", MAP, reference, candidate])
        seconds = time.perf_counter() - start
    verdict, findings, cpu_seconds, peak = json.loads(printed)
    print(f"{sum(sizes):,} values. {verdict} Findings: {findings}.")
    print(f"{seconds:.1f} s, with {cpu_seconds:.1f} s of CPU. Peak memory: {peak / 1e6:,.0f} MB.")
    print(f"As float32, the model is {4 * sum(sizes) / 1e6:,.0f} MB", end=" ")
    print(f"and its largest tensor {4 * max(sizes) / 1e6:,.0f} MB.")


if __name__ == "__main__":
    main()
