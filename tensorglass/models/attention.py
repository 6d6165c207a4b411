"""torch's fused attention as its plain steps, so that a port that spells them out has partners."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorglass.explaining.closeness import numbers
from tensorglass.models.dataflow import Dataflow, GraphStep
from tensorglass.models.record import Record
from toolkit.errors import refusal

FUSED = "scaled_dot_product_attention"
_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal", "scale")


def attention_arguments(args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All by name, with the tensors first and in the signature's order."""
    given = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs
    return {name: given[name] for name in _ARGUMENTS if name in given} | given


def attention_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """With the defaults filled in. `repeats` is how many heads share each key."""
    query, key, scale = arguments["query"], arguments["key"], arguments.get("scale")
    return {
        "is_causal": bool(arguments.get("is_causal")),
        "scale": query.shape[-1] ** -0.5 if scale is None else scale,
        "repeats": query.shape[-3] // key.shape[-3] if arguments.get("enable_gqa") else 1,
    }


def with_attention_opened(record: Record, unless_in: Record) -> Record:
    """If the other model makes the same call, the two calls are better compared whole."""
    flow = record.flow
    has_it = [any(step.op == FUSED for step in each.flow.steps) for each in (record, unless_in)]
    if has_it != [True, False]:
        return record
    steps = [part for step in flow.steps for part in (_parts(step) if step.op == FUSED else [step])]
    return Record(Dataflow(steps, flow.inputs, flow.outputs), record.given)


def _parts(step: GraphStep) -> list[GraphStep]:
    """One fused attention, as the plain steps that a port would take."""
    (query, key, value, *masks), settings = step.inputs, step.attributes
    parts: list[GraphStep] = []

    def then(op: str, like: str, function: Callable[..., Any], *inputs: str, **told: Any) -> str:
        name = f"{step.name}.{op}{len(parts)}"
        part = replace(step, name=name, op=op, onnx_op=like, inputs=inputs, outputs=(name,))
        parts.append(replace(part, settings=told, run=partial(_run, function)))
        return name

    if (repeats := settings["repeats"]) > 1:
        shared = partial(np.repeat, repeats=repeats, axis=-3)
        told = {"repeats": repeats, "dim": -3}
        key, value = (then("repeat_interleave", "Expand", shared, x, **told) for x in (key, value))
    key = then("transpose", "Transpose", np.matrix_transpose, key, dim0=-2, dim1=-1)
    scores = then("matmul", "MatMul", _product, query, key)
    scale = settings["scale"]
    scores = then("mul", "Mul", lambda x: x * scale, scores, other=scale)
    if settings["is_causal"]:
        scores = then("causal_mask", "Add", _masked_causally, scores)
    for mask in masks:
        scores = then("mask", "Add", _masked, scores, mask)
    weights = then("softmax", "Softmax", _softmax, scores, dim=-1)
    then("matmul", "MatMul", lambda a, b: _product(a, b).astype(b.dtype), weights, value)
    return [*parts[:-1], replace(parts[-1], outputs=step.outputs)]


def _run(function: Callable[..., Any], inputs: Sequence[Any]) -> list[Any]:
    try:
        with np.errstate(all="ignore"):
            return [np.asarray(function(*inputs))]
    except (ValueError, TypeError) as error:
        raise refusal("diff", f"a step of attention failed: {error}.") from None


def _product(a: Any, b: Any) -> Any:
    """In float32 at least, as the fused kernels compute."""
    return numbers(a) @ numbers(b)


def _masked(scores: Any, mask: Any) -> Any:
    return np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + numbers(mask)


def _masked_causally(scores: Any) -> Any:
    return _masked(scores, np.tri(*scores.shape[-2:], dtype=bool))


def _softmax(scores: Any) -> Any:
    """A row that is wholly masked gives zeros, as it does in torch."""
    largest = scores.max(-1, keepdims=True)
    is_masked = np.isneginf(largest)
    powers = np.exp(scores - np.where(is_masked, 0, largest))
    return powers / np.where(is_masked, 1, powers.sum(-1, keepdims=True))
