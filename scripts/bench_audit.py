"""Proves `tk.audit` against plain torch on real models, and times it on SmolLM2-135M.

    python scripts/bench_audit.py time     # the verdict, the search and the peak memory
    python scripts/bench_audit.py prove    # our figures beside plain torch's, on three models
    python scripts/bench_audit.py plant    # an unguarded norm and 16-bit positions, found

It needs torch and transformers, downloads the models, and needs Linux for the peak memory.
It exits with 1 if a proof fails.
"""

import argparse
import copy
import re
import sys
import time
from pathlib import Path
from types import MethodType
from typing import Any

import numpy as np
import torch
import transformers

import toolkit as tk

SMOLLM2, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"
RESNET = "microsoft/resnet-50"
TEXT = (
    "A tensor is a grid of numbers. To save memory, a model's weights are often stored in a "
    "narrower type than the one in which they were trained."
)
CASES = [("float16", False), ("bfloat16", False), ("int8", True), ("mxfp4", False)]
AGREEMENT = 0.01  # between our figure and torch's, as a share of theirs


def loaded(name: str) -> tuple[Any, dict[str, Any]]:
    """A float32 model, and real feeds for it."""
    kind = {
        SMOLLM2: transformers.AutoModelForCausalLM,
        T5: transformers.AutoModelForSeq2SeqLM,
        RESNET: transformers.AutoModelForImageClassification,
    }[name]
    model = kind.from_pretrained(name, dtype=torch.float32).eval()
    if name == RESNET:
        photo = torch.tensor(tk.samples.photo()[:512:4, ::4]).permute(2, 0, 1)[None] / 255
        return model, {"pixel_values": (photo - 0.45) / 0.225}
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    return model, {"input_ids": ids} | ({"decoder_input_ids": ids[:, :8]} if name == T5 else {})


def plain_int8(rows: torch.Tensor) -> torch.Tensor:
    scale = rows.abs().max() / 127
    return (rows / scale).round() * scale


def plain_mxfp4(rows: torch.Tensor) -> torch.Tensor:
    """By the MX specification, with none of our code."""
    blocks = torch.nn.functional.pad(rows, (0, -rows.shape[1] % 32)).reshape(-1, 32)
    scale = 2.0 ** (torch.frexp(blocks.abs().amax(1, keepdim=True)).exponent - 3)
    x = (blocks / scale).clamp(-6, 6)
    step = torch.where(x.abs() < 2, 0.5, torch.where(x.abs() < 4, 1.0, 2.0))
    return ((x / step).round() * step * scale).reshape(len(rows), -1)[:, : rows.shape[1]]


@torch.no_grad()
def plain_error(model: Any, feeds: dict[str, Any], to: str) -> float:
    """The logits' relative error, as a user would get it by hand."""
    narrow, fed = copy.deepcopy(model), feeds
    if to in ("float16", "bfloat16"):
        dtype = getattr(torch, to)
        narrow.to(dtype)
        fed = {name: x.to(dtype) if x.is_floating_point() else x for name, x in feeds.items()}
    else:
        read_back = plain_int8 if to == "int8" else plain_mxfp4
        tables = {part.weight for part in narrow.modules() if isinstance(part, torch.nn.Embedding)}
        for part in narrow.modules():
            if isinstance(part, torch.nn.Linear | torch.nn.Conv2d) and part.weight not in tables:
                part.weight.copy_(read_back(part.weight.flatten(1)).reshape(part.weight.shape))
    right, got = model(**feeds).logits.double(), narrow(**fed).logits.double()
    return float((got - right).norm() / right.norm())


def prove() -> bool:
    agreed = []
    for name in (SMOLLM2, T5, RESNET):
        model, feeds = loaded(name)
        for to, scaled in CASES:
            found = tk.audit(model, feeds, to, scaled=scaled, budget=0)
            ours, theirs = found.as_dict()["output_errors"]["logits"], plain_error(model, feeds, to)
            agreed.append(bool(np.isclose(ours, theirs, rtol=AGREEMENT, atol=0)))
            print(f"{name:36} {to:9} ours {ours:9.4%}  torch {theirs:9.4%}  {found.survives=}")
    return all(agreed)


def unguarded_norm(self: Any, x: torch.Tensor) -> torch.Tensor:
    """Llama's RMSNorm, without its cast to float32."""
    square = x.pow(2)
    variance = square.mean(-1, keepdim=True)
    scale = torch.rsqrt(variance + self.variance_epsilon)
    return self.weight * (x * scale)


def narrow_rotary(self: Any, x: torch.Tensor, position_ids: torch.Tensor) -> Any:
    """Llama's rotary table, worked out in the model's type."""
    positions = position_ids.to(x.dtype)
    angles = positions[:, :, None] * self.inv_freq
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], -1), torch.cat([sin, sin], -1)


def plant_in(model: Any, fault: Any) -> None:
    ending = "RMSNorm" if fault is unguarded_norm else "RotaryEmbedding"
    for part in model.modules():
        if type(part).__name__.endswith(ending):
            part.forward = MethodType(fault, part)


def planted(fault: Any) -> tuple[Any, dict[str, Any], str]:
    model, feeds = loaded(SMOLLM2)
    plant_in(model, fault)
    if fault is unguarded_norm:
        return model, feeds, "float16"
    late = torch.arange(feeds["input_ids"].shape[1])[None] + 2000  # as deep in a long prompt
    return model, feeds | {"position_ids": late}, "bfloat16"


def plant() -> bool:
    found_all = []
    for fault in (unguarded_norm, narrow_rotary):
        found = timed(fault.__name__, *planted(fault))
        print(found, end="\n\n")
        files = {kept.line.file if kept.line else "" for kept in found.keep_wide}
        found_all.append(files == {__file__} and not found.stopped_short)
    return all(found_all)


def timed(title: str, *arguments: Any, **options: Any) -> Any:
    start, cpu_start = time.perf_counter(), time.process_time()
    found = tk.audit(*arguments, **options)
    wall, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    print(f"{title}: {wall:.1f} s ({cpu:.1f} s of CPU), {found.fix.runs} runs. {found.verdict}")
    return found


def memory(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def bench() -> bool:
    model, feeds = loaded(SMOLLM2)
    weights = sum(weight.nbytes for weight in model.parameters())
    with torch.no_grad():
        model(**feeds)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak of loading
    before = memory("VmRSS")
    for to, scaled in CASES:
        timed(f"verdict, {to}", model, feeds, to, scaled=scaled, budget=0)
    timed("search, mxfp4", model, feeds, "mxfp4")
    plant_in(model, unguarded_norm)
    timed("search, float16 with an unguarded norm", model, feeds, "float16")
    copies = 1 + (memory("VmHWM") - before) / weights
    print(f"Peak memory: {copies:.2f} copies of the weights, with the model's own.")
    return True


if __name__ == "__main__":
    jobs = {"time": bench, "prove": prove, "plant": plant}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=jobs)
    sys.exit(0 if jobs[parser.parse_args().job]() else 1)
