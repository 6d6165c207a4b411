"""One call from feeds to answers: chosen outputs, their fields, and mini-batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from toolkit.errors import ToolkitError, brief, flag, one_of, refusal, whole_number
from toolkit.formats import STRING, format_of
from toolkit.inference.model import Model, as_model
from toolkit.inference.outputs import Outputs, describe
from toolkit.inference.ports import Port, known_names
from toolkit.ops.cast import cast
from toolkit.ops.cat import cat
from toolkit.progress import progress

FIELDS = ("value", "id", "prob")
ORDERS = ("field", "output")


def infer(
    model: object,
    feeds: object,
    outputs: Sequence[str] | str | None = None,
    fields: Sequence[str] | str = "value",
    *,
    order: str = "field",
    flatten: bool = False,
    batch_size: int | None = None,
) -> Outputs:
    """Run `model`, and return each of `fields` for each of `outputs`.

    "value" is the output itself, "id" its argmax on the last axis, "prob" the softmax there.
    `order="field"` lists every output's first field first; `order="output"` keeps an output's
    fields together. `flatten` joins the outputs of each field on axis 0. `batch_size` runs in
    mini-batches, with the same result.

    >>> import toolkit as tk
    >>> images = tk.samples.digits().images
    >>> infer(tk.samples.DIGITS_MODEL, images, ["odd", "high"], ["id", "value"]).names
    ('odd.id', 'high.id', 'odd.value', 'high.value')
    """
    runner = as_model(model)
    names = [port.name for port in runner.select(outputs)]
    chosen = known_names("infer", "field", fields, FIELDS)
    if not chosen or isinstance(fields, set | frozenset):
        raise refusal("infer", f"fields must list one or more of {FIELDS}, in order.")
    cells = unroll(names, chosen, one_of("infer", "order", order, ORDERS))
    flatten = flag("infer", "flatten", flatten)
    if batch_size is None:
        raw = runner.run(feeds, names)
    else:
        size = whole_number("infer", "batch_size", batch_size, least=1)
        raw = _in_batches(runner, runner.feed(feeds), names, size)

    # Fields come after the batches are joined: the last axis of a 1-d output is the batch.
    grid = {(name, field): _field(name, raw[name], field) for name, field in cells}
    if flatten:
        return Outputs({f: _joined({n: grid[n, f] for n in names}, f) for f in chosen})
    if isinstance(fields, str) and fields == "value":
        return raw
    return Outputs(grid.values(), [f"{name}.{field}" for name, field in cells])


def unroll(outputs: Sequence[str], fields: Sequence[str], order: str) -> list[tuple[str, str]]:
    """The (output, field) at each position of the result."""
    if order == "field":
        return [(output, field) for field in fields for output in outputs]
    return [(output, field) for output in outputs for field in fields]


def _field(name: str, value: Any, field: str) -> Any:
    if field == "value":
        return value
    row = format_of(value.dtype) if isinstance(value, np.ndarray) else None
    if row is None or row is STRING or value.shape[-1:] in ((), (0,)):
        shape, dtype = describe(value)
        raise refusal(
            "infer",
            f"output {brief(name)} is {dtype}, {shape}, with no last axis of numbers to take "
            f"{field!r} from.",
            "Leave it out of outputs, or ask for 'value' alone.",
        )
    if field == "id":
        return np.asarray((value if row.bits > 16 else cast(value, "float32")).argmax(-1), np.int64)
    scores = cast(value, "float64")
    top = scores.max(-1, keepdims=True)
    with np.errstate(all="ignore"):
        prob = 1 / np.exp(np.where(scores == top, 0, scores - top)).sum(-1)
    return np.asarray(prob, np.float64 if row.name == "float64" else np.float32)


def _joined(values: dict[str, Any], field: str) -> np.ndarray:
    arrays = [np.atleast_1d(v) for v in values.values() if isinstance(v, np.ndarray)]
    if len(arrays) < len(values) or len({(a.shape[1:], a.dtype) for a in arrays}) > 1:
        found = "; ".join(f"{brief(n)} is {' '.join(describe(v))}" for n, v in values.items())
        raise refusal(
            "infer",
            "flatten joins outputs on axis 0, so their widths and dtypes must be equal.",
            f"For field {field!r}, {found}. Choose outputs that match, or drop flatten.",
        )
    return cat(arrays)


def _in_batches(model: Model, feeds: dict[Port, Any], names: list[str], size: int) -> Outputs:
    batched = _batched_inputs(model, feeds, size)
    total = len(feeds[batched[0]])
    batch = (batched[0].shape or [None])[0]
    ports = model.select(names)
    for port in ports:
        first = port.shape[0] if port.shape else None
        is_fixed = isinstance(first, int) and first != batch
        if port.shape == () or is_fixed or (batch != first and batch in (port.shape or ())[1:]):
            raise _no_batch_axis(port.name, port.shape_text)

    def run(start: int, stop: int) -> Outputs:
        part = {p.name: x[start:stop] if p in batched else x for p, x in feeds.items()}
        outputs = model.run(part, names)
        for name, value in outputs.items():
            one_map_each = isinstance(value, list) and all(isinstance(v, dict) for v in value)
            if not (one_map_each or getattr(value, "shape", None)) or len(value) != stop - start:
                raise _no_batch_axis(name, describe(value)[0])
        return outputs

    is_proven = batch and all(port.shape and port.shape[0] == batch for port in ports)
    if not is_proven and not isinstance(batch, int) and total > size and total % size == 0:
        run(0, 2 if size == 1 else 1)  # among equal batches, a fixed extent could pass for theirs
    starts = progress(range(0, max(total, 1), size), "infer", "batches")
    parts = [run(start, min(start + size, total)) for start in starts]
    return Outputs({name: _rejoined(name, [part[name] for part in parts]) for name in names})


def _batched_inputs(model: Model, feeds: dict[Port, Any], size: int) -> list[Port]:
    """The inputs to cut up. The others, such as a threshold or a table, go whole to each run."""
    leading = {p: (p.shape or [None])[0] for p in model.inputs if getattr(feeds.get(p), "ndim", 0)}
    free = [port for port, extent in leading.items() if not isinstance(extent, int)]
    found = free or [port for port, extent in leading.items() if extent == size]
    if not found:
        raise refusal(
            "infer",
            f"no input has a first axis that can be {size} long.",
            "Drop batch_size, or export the model with a dynamic batch axis.",
        )
    first, total = found[0], len(feeds[found[0]])
    inner = {n for port in (*model.inputs, *model.outputs) for n in (port.shape or ())[1:] if n}
    for port in found:
        if leading[port] == leading[first] and len(feeds[port]) != total:
            raise refusal(
                "infer",
                f"input {brief(port.name)} has {len(feeds[port])} samples but {brief(first.name)} "
                f"has {total}.",
                "Feed the same number of each.",
            )
    if not free and total % size:
        raise refusal(
            "infer",
            f"the model's batch is fixed at {size}, so the last {total % size} of {total} samples "
            "cannot run.",
            "Open it with a free batch, or pad the feeds.",
        )
    return [
        port
        for port in found
        if leading[port] == leading[first]
        or (len(feeds[port]) == total and leading[port] not in inner)
    ]


def _rejoined(name: str, parts: list[Any]) -> Any:
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise refusal(
            "infer",
            f"the samples of output {brief(name)} change shape from batch to batch, "
            f"{brief(sorted(shapes))}, and cannot be joined.",
            "Drop batch_size, or leave it out.",
        )
    return cat(parts)


def _no_batch_axis(name: str, shape: str) -> ToolkitError:
    return refusal(
        "infer",
        f"output {brief(name)}, of shape {shape}, has no batch axis in front, so its mini-batches "
        "cannot be joined.",
        "Leave it out of outputs, or drop batch_size.",
    )
