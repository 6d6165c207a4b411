"""Changes one random node or line of a real model, and counts how often `tk.diff` places it.

    python scripts/study/mutate.py FOLDER [--seed 122] [--count 40] [--models whisper llama]

It needs torch, transformers and onnxscript, and downloads about 900 MB. FOLDER keeps the exports
and each case's result, so a run that is stopped goes on where it was. Delete results.jsonl after a
change to the search. Seeds up to 121 were used to build it, so judge it on others.
"""

import argparse
import json
import logging
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import conversions
import exports
import node_mutants
import numpy as np
import onnx

import toolkit as tk
from tensorglass.models.dataflow import Dataflow
from tensorglass.models.diffing import searching
from tensorglass.models.diffing.diff_report import Diff
from tensorglass.models.diffing.search.search import Blame
from tensorglass.models.record import Record, onnx_record
from toolkit.tables import text_table

MATTERS = 1e-3  # a relative RMS error of some output. A smaller change is drawn again
FIXED = 1e-4  # the same, after a change that fixes the model
PLACED = ("proved", "named")
NOT_PLACED = ("other fix", "among the suspects", "misplaced", "not found", "false proof")
MUTATED = PLACED + NOT_PLACED
HEALTHY = ("cleared", "cannot tell", "accused")
CONVERSIONS = [("float32", True), ("float16", False), ("int8", False)]  # and whether fused


class Case(NamedTuple):
    reference: Any
    candidate: Any
    feeds: Any
    places: set[Any]  # nodes, lines or submodules. None for a healthy model
    about: str
    other_feeds: Any = None  # of the same shapes, which `tk.diff` does not see


def outcome(found: Diff, places: set[Any]) -> str:
    first = found.first
    if not places:
        return "accused" if first else "cannot tell" if found.doubt else "cleared"
    if first is None:
        return "not found"

    def is_there(step: Any) -> bool:
        return not places.isdisjoint([step.name, step.module, step.line and step.line.number])

    suspects = [step for step in first.steps[1] if step.name in first.suspects]
    if first.proved:
        return "proved" if suspects and all(map(is_there, suspects)) else "false proof"
    if any(is_there(step) for step in suspects if step.name == first.node):
        return "named"
    return "among the suspects" if any(map(is_there, suspects)) else "misplaced"


def judged(case: Case) -> tuple[Diff, str]:
    """A proof at another place is false, unless its change really fixes the model."""
    with mock.patch.object(searching, "first_of", wraps=searching.first_of) as spy:
        found = tk.diff(case.reference, case.candidate, case.feeds, always_search=not case.places)
    result = outcome(found, case.places)
    if result == "false proof" and is_fixed(case, *spy.call_args.args):
        result = "other fix"
    return found, result


def is_fixed(case: Case, blame: Blame) -> bool:
    """Whether, with the change, a plain run on other feeds gives the reference's outputs."""
    replay = blame.sides.replay
    patch = {step: new for edit in blame.fix.edits for step, new in edit.patch.items()}
    steps = [new for step in replay.flow.steps for new in patch.get(step, [step])]
    feeds = {name: np.asarray(x) for name, x in case.other_feeds.items()}

    def outputs(record: Record, steps: list[Any]) -> list[Any]:
        flow = Dataflow(steps, record.flow.inputs, record.flow.outputs)
        made = Record(flow, lambda name: feeds[name] if name in feeds else record.given(name))
        values = {name: x for name, x in made.play() if name in flow.outputs}
        return [values[name] for name in flow.outputs]

    right = outputs(replay.reference.record, replay.reference.flow.steps)
    try:
        pairs = zip(right, outputs(replay.model, steps), strict=True)
    except (KeyError, tk.ToolkitError):  # the changed model cannot run
        return False
    return all(a.shape == b.shape and _error(a, b) < FIXED for a, b in pairs)


def _error(right: np.ndarray, got: np.ndarray) -> float:
    return np.linalg.norm(right - got) / np.linalg.norm(right)


def matters(right: list[Any], run: Callable[[], list[Any]]) -> bool:
    """Whether the mutant runs, and gives outputs of the right shapes that are noticeably wrong."""
    try:
        pairs = [(np.asarray(a), np.asarray(b)) for a, b in zip(right, run(), strict=True)]
    except Exception:
        return False
    errors = (_error(a, b) for a, b in pairs)
    return all(a.shape == b.shape for a, b in pairs) and not all(e < MATTERS for e in errors)


@cache
def _original(folder: Path, model: str) -> Any:
    """With its weights in a file of their own, which every mutant shares."""
    path = folder / f"{model}.onnx"
    if not path.exists():
        proto = onnx.load(exports.exported(folder, model))
        onnx.save(proto, path, save_as_external_data=True, location=f"{model}.data")
    return tk.Model(path)


@cache
def _healthy_run(folder: Path, model: str, seed: int) -> tuple[Any, ...]:
    reference, feeds = _original(folder, model), exports.feeds(model, seed)
    record = onnx_record(reference.file, feeds)
    return reference, feeds, record, dict(record.play()), list(reference.run(feeds))


def onnx_case(folder: Path, model: str, seed: int, kind: str, random: Any) -> Case | None:
    reference, feeds, record, values, right = _healthy_run(folder, model, seed)
    for _ in range(2000):
        mutant = node_mutants.Mutant(reference.file.proto, record, values, random)
        if not (how := getattr(mutant, kind)()):
            continue
        places = mutant.places
        if is_renamed := random.integers(2):
            places = set(map(conversions.renamed(mutant.model, random).get, places))
        onnx.save(mutant.model, path := folder / f"{model} mutant {seed}.onnx")
        if matters(right, lambda path=path: list(tk.infer(path, feeds))):
            about = f"{mutant.step.op} {mutant.step.name} {how}, {is_renamed=:d}"
            return Case(reference, path, feeds, places, about, exports.feeds(model, seed + 1))
    return None


def llama_case(folder: Path, _: str, seed: int, kind: str, random: Any) -> Case | None:
    import line_mutants
    import torch

    reference, feeds = line_mutants.reference(), line_mutants.feeds(seed)
    (code := folder / "mutants").mkdir(exist_ok=True)
    with torch.no_grad():
        right = [reference(**feeds).logits]
        for _attempt in range(2000):
            port, places, about = line_mutants.mutant(code, kind, random)
            if matters(right, lambda port=port: [port(**feeds)]):
                if kind == "drop":
                    places |= {line_mutants.first_other_line(port)} - {None}
                return Case(reference, port, feeds, places, about, line_mutants.feeds(seed + 1))
    return None


def healthy_cases(folder: Path, model: str, seed: int) -> Iterator[Callable[[], Case]]:
    def converted(precision: str, is_fused: bool) -> Case:
        reference, feeds = _original(folder, model), exports.feeds(model, seed)
        candidate = onnx.load(conversions.converted(folder, model, precision, is_fused))
        conversions.renamed(candidate, np.random.default_rng(seed))
        return Case(reference, candidate, feeds, set(), f"{precision}, {is_fused=:d}")

    def ported(about: str) -> Case:
        import copy

        import line_mutants
        import torch

        reference = line_mutants.reference()
        if about == "the port":
            candidate = line_mutants.port()
        else:
            candidate = copy.deepcopy(reference).to(getattr(torch, about))
        return Case(reference, candidate, line_mutants.feeds(seed), set(), about)

    if model == "llama":
        return (partial(ported, about) for about in ("the port", "bfloat16", "float16"))
    return (partial(converted, *conversion) for conversion in CONVERSIONS)


def cases(options: argparse.Namespace, model: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    """The kinds take turns. Each case has a key, and is made only if it is to be run."""
    folder, seed, kinds = options.folder, options.seed, node_mutants.KINDS
    for number in options.only or range(options.count):
        random = np.random.default_rng([seed, number, *model.encode()])
        make, kind = llama_case if model == "llama" else onnx_case, kinds[number % len(kinds)]
        yield f"{model} {seed} {number} {kind}", partial(make, folder, model, seed, kind, random)
    if not options.only:
        for number, make in zip(count(), healthy_cases(folder, model, seed)):
            yield f"{model} {seed} healthy {number}", make


def main(options: argparse.Namespace) -> None:
    log = options.folder / options.results
    lines = log.read_text().splitlines() if log.exists() else []
    results = {row["key"]: row["outcome"] for row in map(json.loads, lines)}
    for key, make in (case for model in options.models for case in cases(options, model)):
        if (key in results and not options.only) or not (case := make()):
            continue
        start = time.process_time()
        found, results[key] = judged(case)
        seconds = time.process_time() - start
        print(f"{results[key]}: {key}: {case.about}, {seconds:.1f} s of CPU", flush=True)
        if options.only or results[key] not in ("proved", "cleared"):
            print(f"    {sorted(case.places, key=str)}", found if options.only else found.verdict)
        if not options.only:
            row = {"key": key, "outcome": results[key], "about": case.about, "seconds": seconds}
            with log.open("a") as stream:
                print(json.dumps(row | {"verdict": found.verdict}), file=stream)
    counts = Counter((key.split()[0], result) for key, result in results.items())
    models = dict.fromkeys(model for model, _ in counts)
    rows = [(model, *(counts[model, name] for name in MUTATED + HEALTHY)) for model in models]
    print(text_table(("model", *MUTATED, *HEALTHY), rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=122)
    parser.add_argument("--count", type=int, default=42, help="mutants of each model")
    parser.add_argument("--models", nargs="+", default=[*exports.MODELS, "llama"])
    parser.add_argument("--only", nargs="+", type=int, help="show these cases in full")
    parser.add_argument("--results", default="results.jsonl")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    main(options)
