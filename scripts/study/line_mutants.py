"""Random changes to one line, or one weight, of the hand-written Llama."""

import ast
import copy
import importlib.util
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import llama
import numpy as np
import torch
from node_mutants import changed_weight

from tensorglass.models.torch_record import torch_run

NAME, LAYERS = "HuggingFaceTB/SmolLM2-135M-Instruct", 3
SOURCE = Path(llama.__file__).read_text()
KINDS = ("drop", "add", "operator", "exchange", "input", "attribute", "weight")
_OPERATORS = {
    ast.Add: (ast.Sub, ast.Mult),
    ast.Sub: (ast.Add,),
    ast.Mult: (ast.Add, ast.Div),
    ast.Div: (ast.Mult,),
}
_FUNCTIONS = {
    "silu": "gelu",
    "softmax": "log_softmax",
    "rsqrt": "sqrt",
    "mean": "sum",
    "cos": "sin",
    "sin": "cos",
    "triu": "tril",
    "stack": "cat",
}


@cache
def reference() -> Any:
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(
        NAME, num_hidden_layers=LAYERS, dtype=torch.float32, use_cache=False
    )


def feeds(seed: int) -> dict[str, Any]:
    return {"input_ids": torch.tensor(np.random.default_rng(seed).integers(100, 9000, (1, 12)))}


def port(code: Any = llama, weights: dict[str, Any] | None = None) -> Any:
    with torch.device("meta"):
        model = code.Llama(reference().config)
    model.load_state_dict(_weights() | (weights or {}), assign=True)
    return model


@cache
def _weights() -> dict[str, Any]:
    return llama.converted(reference().state_dict(), reference().config)


def mutant(folder: Path, kind: str, random: np.random.Generator) -> tuple[Any, set[Any], str]:
    """The model, the lines or submodules where its mistake may fairly be placed, and what it is."""
    if kind == "weight":
        name = random.choice([name for name in _weights() if name.startswith("blocks")])
        how, value = changed_weight(_weights()[name].numpy(), random)
        return port(weights={name: torch.tensor(value)}), {name.rpartition(".")[0]}, f"{name} {how}"
    options = list(_changes(kind))
    node, new = options[random.integers(len(options))]
    lines = SOURCE.splitlines()
    line = lines[node.lineno - 1]
    lines[node.lineno - 1] = f"{line[: node.col_offset]}({new}){line[node.end_col_offset :]}"
    path = folder / f"llama_{random.integers(1 << 60):x}.py"
    path.write_text("\n".join(lines))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(code := importlib.util.module_from_spec(spec))
    places = {node.lineno} | _next_lines(node, kind)
    return port(code), places, f"line {node.lineno}: {lines[node.lineno - 1].strip()}"


def _next_lines(node: ast.AST, kind: str) -> set[int]:
    """A lost step, or a wrong argument to a helper, shows only at the step that reads it."""
    flow, text = _healthy_flow(), SOURCE.splitlines()[node.lineno - 1]
    if kind == "drop":
        on_line = (step for step in flow.steps if step.line.number == node.lineno)
        made = (name for step in on_line for name in step.outputs)
        return {reader.line.number for name in made for reader in flow.consumers[name]}
    if kind not in ("input", "exchange"):
        return set()
    # The helpers are `rotate`, which is given cos and sin, and the norm.
    helpers = [f for f in _functions() if f.name == "rotate" and "cos, sin)" in text]
    helpers += [f for f in _functions() if len(f.args.args) == 2 and "self.norm" in text][:1]
    return {line.lineno for helper in helpers for line in helper.body}


def first_other_line(model: Any) -> int | None:
    """Where its steps first differ from the healthy port's: the line after a lost submodule."""
    steps = zip(_healthy_flow().steps, torch_run(model, feeds(0)).record.flow.steps, strict=False)
    lines = ((ours.line.number, theirs.line.number) for theirs, ours in steps)
    return next((ours for ours, theirs in lines if ours != theirs), None)


@cache
def _healthy_flow() -> Any:
    return torch_run(port(), feeds(0)).record.flow


def _functions() -> list[ast.FunctionDef]:
    nodes = ast.walk(ast.parse(SOURCE))
    return [n for n in nodes if isinstance(n, ast.FunctionDef) and n.name in ("forward", "rotate")]


def _changes(kind: str) -> Iterator[tuple[ast.AST, str]]:
    """Each expression that can take this kind of change, with its new text."""
    for function in _functions():
        names = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
        tensors = sorted(
            names - {"Tensor", "self", "torch", "F", "math", "batch", "tokens", "_", "rotate"}
        )
        for node in (inner for line in function.body for inner in ast.walk(line)):
            if isinstance(node, ast.Tuple) and any(isinstance(x, ast.Slice) for x in node.elts):
                continue  # an index with slices cannot be put in brackets
            if isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store):
                yield from ((node, new) for new in _rewritten(node, kind, tensors))


def _rewritten(node: ast.expr, kind: str, tensors: list[str]) -> Iterator[str]:
    text, new = ast.unparse, copy.deepcopy(node)
    is_method = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    if kind == "drop" and isinstance(node, ast.BinOp):
        yield from (text(node.left), text(node.right))
    elif kind == "drop" and isinstance(node, ast.Call):
        yield from map(text, [*node.args[:1], *([node.func.value] if is_method else [])])
    elif kind == "add" and isinstance(node, ast.Call | ast.BinOp):
        yield from (
            form.format(text(node)) for form in ("torch.tanh({})", "({}) * 2", "F.relu({})")
        )
    elif kind == "operator" and isinstance(node, ast.BinOp):
        for other in _OPERATORS.get(type(node.op), ()):
            yield text(ast.BinOp(node.left, other(), node.right))
    elif kind == "operator" and is_method and node.func.attr in _FUNCTIONS:
        new.func.attr = _FUNCTIONS[node.func.attr]
        yield text(new)
    elif kind == "exchange" and isinstance(node, ast.BinOp):
        yield text(ast.BinOp(node.right, node.op, node.left))
    elif kind == "exchange" and isinstance(node, ast.Call | ast.List | ast.Tuple):
        items = new.args if isinstance(new, ast.Call) else new.elts
        items[-2:] = items[-2:][::-1]
        yield text(new)
    elif kind == "input" and isinstance(node, ast.Name) and node.id in tensors:
        yield from (other for other in tensors if other != node.id)
    elif kind == "attribute" and isinstance(node, ast.Constant) and type(node.value) is int:
        yield from (str(node.value + 1), str(node.value - 1))
