"""Plants mistakes in real models, and counts how many `tk.diff` places exactly.

    python scripts/study FOLDER [--seed 18] [--models minilm dinov2] [--torch]

It needs torch, transformers and onnxscript, and downloads about 400 MB. FOLDER keeps the
conversions. Each case is fused or not, and renamed or not, at random. Seeds 0 to 17 were used
to build the search, so judge it on others.
"""

import argparse
import logging
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

import conversions
import mistakes
import numpy as np
import onnx

import toolkit as tk
from tensorglass.models.diffing.diff_report import Diff
from tensorglass.models.record import onnx_record
from toolkit.inference.onnx_files import open_model
from toolkit.tables import text_table

PLANTED = ("exact", "among the suspects", "misplaced", "missed", "cannot tell", "no effect")
HEALTHY = ("cleared", "cannot tell (healthy)", "accused")


@cache
def shapes_in(path: Path, model: str) -> dict[str, tuple[int, ...]]:
    record = onnx_record(open_model("study", path), conversions.feeds(model, 0))
    return {name: value.shape for name, value in record.play() if name in record.flow.varying}


def outcome(found: Diff, culprit: str | None) -> str:
    if culprit is None:
        return "accused" if found.first else HEALTHY[bool(found.doubt)]
    if found.first is None:
        return "no effect" if found.agrees else "cannot tell" if found.doubt else "missed"
    if culprit == found.first.node:
        return "exact"
    return "among the suspects" if culprit in found.first.suspects else "misplaced"


def cases(options: argparse.Namespace, model: str, precision: str) -> Iterator[str]:
    original = conversions.converted(options.folder, model, "float32")
    reference = conversions.module(model) if options.torch else tk.Model(original)
    kinds = (*mistakes.KINDS, None, None, None, None)
    for number, mistake in enumerate(kinds):
        name = mistake.__name__ if mistake else "healthy"
        if options.mistakes and name not in options.mistakes:
            continue
        random = np.random.default_rng([options.seed, number, *(model + precision).encode()])
        is_fused, is_renamed = random.integers(2, size=2) if mistake else divmod(number % 4, 2)
        path = conversions.converted(options.folder, model, precision, is_fused)
        candidate = onnx.load(path)
        culprit = mistake and mistakes.plant(candidate, shapes_in(path, model), mistake, random)
        if mistake and not culprit:
            continue
        about = f"{model} {precision} {name} at {culprit}, {is_fused=:d} {is_renamed=:d}"
        if is_renamed:
            culprit = conversions.renamed(candidate, random).get(culprit)
        start, feeds = time.perf_counter(), conversions.feeds(model, random.integers(100))
        found = tk.diff(reference, candidate, feeds, always_search=not mistake)
        result = outcome(found, culprit)
        print(f"{result}: {about}, {time.perf_counter() - start:.1f} s", flush=True)
        if options.verbose or result not in ("exact", "cleared", "no effect"):
            print(f"    [{culprit}] {found.verdict}", flush=True)
        yield result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=18)
    parser.add_argument("--models", nargs="+", default=list(conversions.MODULES))
    parser.add_argument("--precisions", nargs="+", default=conversions.PRECISIONS)
    parser.add_argument("--mistakes", nargs="+")
    parser.add_argument("--torch", action="store_true", help="use the module as the reference")
    parser.add_argument("--verbose", action="store_true", help="print every verdict")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for key in product(options.models, options.precisions):
        counts[key].update(cases(options, *key))
    rows = [(*key, *(found[name] for name in PLANTED + HEALTHY)) for key, found in counts.items()]
    print(text_table(("model", "precision", *PLANTED, *HEALTHY), rows))
