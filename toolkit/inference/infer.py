"""One call from feeds to answers: chosen outputs, their fields, and mini-batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from toolkit.errors import ToolkitError, brief, flag, known_names, one_of, refusal, whole_number
from toolkit.formats import STRING, format_of
from toolkit.inference.model import Model, as_model
from toolkit.inference.outputs import Outputs, describe
from toolkit.inference.ports import Extent, Port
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
    how: dict[str, Any] = {"order": order, "flatten": flatten, "batch_size": batch_size}
    return raw_and_arranged(as_model(model), feeds, outputs, fields, **how)[1]


def raw_and_arranged(
    runner: Model,
    feeds: object,
    outputs: Sequence[str] | str | None,
    fields: Sequence[str] | str,
    *,
    order: str = "field",
    flatten: bool = False,
    batch_size: int | None = None,
) -> tuple[Outputs, Outputs]:
    """The model's own outputs, and what `infer` makes of them."""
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
        by_field = {field: {name: grid[name, field] for name in names} for field in chosen}
        return raw, Outputs({field: _joined(values, field) for field, values in by_field.items()})
    if isinstance(fields, str) and fields == "value":
        return raw, raw
    return raw, Outputs(grid.values(), [f"{name}.{field}" for name, field in cells])


def unroll(outputs: Sequence[str], fields: Sequence[str], order: str) -> list[tuple[str, str]]:
    """The (output, field) at each position of the result."""
    if order == "field":
        return [(output, field) for field in fields for output in outputs]
    return [(output, field) for output in outputs for field in fields]


def _field(name: str, value: Any, field: str) -> Any:
    """One field of the output of that `name`."""
    if field == "value":
        return value
    fmt = format_of(value.dtype) if isinstance(value, np.ndarray) else None
    if fmt is None or fmt is STRING or value.ndim == 0 or value.shape[-1] == 0:
        shape, dtype = describe(value)
        raise refusal(
            "infer",
            f"output {brief(name)} is {dtype}, {shape}, with no last axis of numbers to take "
            f"{field!r} from.",
            "Leave it out of outputs, or ask for 'value' alone.",
        )
    if field == "id":
        comparable = value if fmt.bits > 16 else cast(value, "float32")
        return np.asarray(comparable.argmax(-1), np.int64)
    scores = cast(value, "float64")
    top = scores.max(-1, keepdims=True)
    with np.errstate(all="ignore"):
        below_top = np.where(scores == top, 0, scores - top)  # an infinite top less itself is NaN
        prob = 1 / np.exp(below_top).sum(-1)
    return np.asarray(prob, np.float64 if fmt.name == "float64" else np.float32)


def _joined(values: dict[str, Any], field: str) -> np.ndarray:
    arrays = [np.atleast_1d(v) for v in values.values() if isinstance(v, np.ndarray)]
    widths_and_types = {(array.shape[1:], array.dtype) for array in arrays}
    if len(arrays) < len(values) or len(widths_and_types) > 1:
        found = "; ".join(f"{brief(n)} is {' '.join(describe(v))}" for n, v in values.items())
        raise refusal(
            "infer",
            "flatten joins outputs on axis 0, so their widths and dtypes must be equal.",
            f"For field {field!r}, {found}. Choose outputs that match, or drop flatten.",
        )
    return cat(arrays)


def _in_batches(model: Model, feeds: dict[Port, Any], names: list[str], size: int) -> Outputs:
    """Run `size` samples at a time and join the results. Each output needs a batch axis."""
    batched = _batched_inputs(model, feeds, size)
    total, batch_axis = len(feeds[batched[0]]), _first_axis(batched[0])
    ports = model.select(names)
    for port in ports:
        if not _may_lead_with(port, batch_axis):
            raise _no_batch_axis(port.name, port.shape_text)

    def run(start: int, stop: int) -> Outputs:
        part = {port.name: x[start:stop] if port in batched else x for port, x in feeds.items()}
        outputs = model.run(part, names)
        for name, value in outputs.items():
            if _sample_count(value) != stop - start:
                raise _no_batch_axis(name, describe(value)[0])
        return outputs

    # An output of a fixed length would pass for a batch if every batch had that same length. So
    # unless the model declares that its outputs have the batch axis, try one of another length.
    is_declared = batch_axis and all(_first_axis(port) == batch_axis for port in ports)
    are_all_equal = total > size and total % size == 0
    if are_all_equal and not is_declared and not isinstance(batch_axis, int):
        run(0, 2 if size == 1 else 1)
    starts = progress(range(0, max(total, 1), size), "infer", "batches")
    parts = [run(start, min(start + size, total)) for start in starts]
    return Outputs({name: _rejoined(name, [part[name] for part in parts]) for name in names})


def _first_axis(port: Port) -> Extent:
    return port.shape[0] if port.shape else None


def _may_lead_with(port: Port, batch_axis: Extent) -> bool:
    """Whether an output's declared shape allows the batch axis to be its first."""
    if port.shape is None:
        return True
    if port.shape == ():
        return False
    first, *others = port.shape
    return first == batch_axis or (not isinstance(first, int) and batch_axis not in others)


def _sample_count(value: Any) -> int | None:
    """The length of a tensor's first axis, or of a list with one map for each sample."""
    is_list_of_maps = isinstance(value, list) and all(isinstance(item, dict) for item in value)
    return len(value) if is_list_of_maps or getattr(value, "shape", None) else None


def _batched_inputs(model: Model, feeds: dict[Port, Any], size: int) -> list[Port]:
    """The inputs to cut up. The others, such as a threshold or a table, go whole to each run."""
    with_axes = [port for port in model.inputs if getattr(feeds.get(port), "ndim", 0) > 0]
    free = [port for port in with_axes if not isinstance(_first_axis(port), int)]
    candidates = free or [port for port in with_axes if _first_axis(port) == size]
    if not candidates:
        raise refusal(
            "infer",
            f"no input has a first axis that can be {size} long.",
            "Drop batch_size, or export the model with a dynamic batch axis.",
        )
    first = candidates[0]
    total, batch_axis = len(feeds[first]), _first_axis(first)
    for port in candidates:
        if _first_axis(port) == batch_axis and len(feeds[port]) != total:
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
    # Exporters often give each input's batch axis a name of its own. So an axis of the same length
    # counts too, unless its name is also that of a later axis somewhere.
    shapes = [port.shape for port in (*model.inputs, *model.outputs) if port.shape]
    later_axes = {extent for shape in shapes for extent in shape[1:] if extent}
    return [
        port
        for port in candidates
        if _first_axis(port) == batch_axis
        or (len(feeds[port]) == total and _first_axis(port) not in later_axes)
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
