"""What ONNX says that a node should do, as a call of split, cat or cast; and what to flag in it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorglass.explaining.closeness import differences
from tensorglass.models.inspecting.nodes import Flag, Node, pieces_of
from toolkit.errors import ToolkitError, brief, counted
from toolkit.formats import BY_ONNX_NAME, BY_ONNX_NUMBER, STRING, Format, format_of
from toolkit.ops.cat import cat
from toolkit.ops.report import UNDEFINED, cast_and_report
from toolkit.ops.sizes import piece_sizes
from toolkit.ops.split import split


class ToolkitCall(NamedTuple):
    op: str  # split, cat or cast
    arguments: tuple[Any, ...]
    options: dict[str, Any]


def axis_of(node: Node) -> Any:
    default = 1 if node.op_type == "Concat" else 0  # as in ONNX's first opset
    return node.attributes.get("axis", default)


def target_of(node: Node) -> Format | None:
    if node.op_type == "CastLike":
        return node.inputs[-1].format
    to = node.attributes.get("to")
    return BY_ONNX_NUMBER.get(to) if isinstance(to, int) else BY_ONNX_NAME.get(str(to))


def call_of(node: Node, values: Mapping[str, Any]) -> ToolkitCall:
    """The call of ours that should give this node's outputs, from its inputs in `values`."""
    inputs = [values[port.name] for port in node.inputs]
    if node.op_type.startswith("Cast"):
        to = format_of(inputs[1].dtype) if node.op_type == "CastLike" else target_of(node)
        return ToolkitCall("cast", (inputs[0], to), _cast_options(node, to))
    axis = axis_of(node)
    if node.op_type == "Concat":
        return ToolkitCall("cat", (inputs,), {"axis": axis})
    if node.op_type == "ConcatFromSequence":
        items = inputs[0]
        if node.attributes.get("new_axis"):
            items = [np.expand_dims(item, axis) for item in items]
        return ToolkitCall("cat", (items,), {"axis": axis})
    return ToolkitCall("split", (inputs[0],), _split_options(node, inputs) | {"axis": axis})


def _cast_options(node: Node, to: Format | None) -> dict[str, Any]:
    # Exporters write these on every Cast, but only the float8 types heed them.
    heeded = []
    if to and to.is_float and to.bits == 8:
        heeded.append("saturate")
    if to and to.kind == "scale":
        heeded.append("round_mode")
    options = {name: node.attributes[name] for name in heeded if name in node.attributes}
    return options | {"opset": node.opset}


def _split_options(node: Node, inputs: Sequence[Any]) -> dict[str, Any]:
    sizes = inputs[1].astype(np.int64).tolist() if len(inputs) > 1 else node.attributes.get("split")
    if node.op_type == "SplitToSequence" and not isinstance(sizes, list):
        return {"every": sizes or 1}
    if sizes:
        return {"sizes": sizes}
    rule = "onnx" if "num_outputs" in node.attributes else "equal"
    return {"parts": len(node.outputs), "rule": rule}


def _fixed_length(shape: Sequence[Any] | None, axis: Any) -> int | None:
    if not shape or not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
        return None
    return shape[axis] if isinstance(shape[axis], int) else None


def offsets_of(node: Node) -> tuple[int | None, ...]:
    """Where on the axis each piece starts. After a piece of unknown length, it is None."""
    pieces = pieces_of(node)
    lengths: Sequence[int | None] = _stated_sizes(node) or ()
    if len(lengths) != len(pieces):
        lengths = [_fixed_length(piece.shape, axis_of(node)) for piece in pieces]
    offsets = []
    start: int | None = 0
    for length in lengths:
        offsets.append(start)
        start = None if start is None or length is None else start + length
    return tuple(offsets)


def impossibility(node: Node) -> Flag | None:
    """Why a split or a Concat cannot run, as far as its inputs' shapes are known."""
    axis, shape = axis_of(node), node.inputs[0].shape
    if node.op_type not in ("Concat", "Split", "SplitToSequence") or not isinstance(axis, int):
        return None
    if shape is not None and not -len(shape) <= axis < len(shape):
        why = f"axis: it is {axis}, but the input has rank {len(shape)}."
    elif node.op_type == "Concat":
        why = _why_no_concat(node, axis)
    else:
        why = _why_no_split(node, axis)
    return Flag.of("impossible", f"impossible {why}") if why else None


def _why_no_concat(node: Node, axis: int) -> str:
    known = [port.shape for port in node.inputs if port.shape]
    if len(set(map(len, known))) > 1:
        return f"Concat: the inputs' ranks differ, {brief(known)}."
    for k, extents in enumerate(zip(*known, strict=True)):
        fixed = sorted({n for n in extents if isinstance(n, int)})
        if len(fixed) > 1 and axis not in (k, k - len(known[0])):
            return f"Concat: it joins on axis {axis}, but axis {k} has lengths {fixed}."
    return ""


def _why_no_split(node: Node, axis: int) -> str:
    """What is wrong with a split's attributes, or with its sizes for this axis, if anything."""
    count, pieces = node.attributes.get("num_outputs"), len(node.outputs)
    sizes, length = _stated_sizes(node), _fixed_length(node.inputs[0].shape, axis)
    has_sizes_input = len(node.inputs) > 1
    if node.op_type == "Split":
        if node.opset >= 18:  # since then it needs exactly one of the two
            if has_sizes_input and count is not None:
                return "Split: it has both split and num_outputs. Give it one of them."
            if not has_sizes_input and count is None:
                return "Split: it has neither split nor num_outputs. Give it one of them."
        if isinstance(count, int) and count != pieces:
            return f"num_outputs: it is {count}, but there are {pieces} outputs."
        if sizes and len(sizes) != pieces:
            return f"Split: it has {counted(len(sizes), 'size')} for {counted(pieces, 'output')}."
    is_by_count = node.op_type == "Split" and not has_sizes_input
    if length is None or (sizes is None and not is_by_count):  # only a run can tell
        return ""
    parts = None if sizes else pieces
    rule = "equal" if count is None else "onnx"
    try:
        piece_sizes(length, axis, parts, sizes, None, None, rule)
    except ToolkitError as error:
        what = node.op_type if count is None else "num_outputs"
        return f"{what}: {error.cause} Give it sizes that add up."
    return ""


def _stated_sizes(node: Node) -> list[int] | None:
    """A split's list of sizes: from its second input, or in old opsets from an attribute."""
    stated: Any = next(iter(node.constants.values()), node.attributes.get("split"))
    if not node.op_type.startswith("Split") or np.ndim(stated) != 1 or len(stated) == 0:
        return None
    return np.array(stated, np.int64).tolist()


def holds_all(target: Format, source: Format) -> bool:
    """Whether every value of `source` is a value of `target`."""
    if source is target or target is STRING:
        return True
    if source is STRING:
        return False
    if target.lowest > source.lowest or target.largest < source.largest:
        return False
    if not source.is_float:
        return not target.is_float or source.largest <= 2 ** (target.mantissa_bits + 1)
    is_as_fine = target.mantissa_bits >= source.mantissa_bits and target.tiniest <= source.tiniest
    return target.is_float and is_as_fine


def static_flags(node: Node) -> Iterator[Flag]:
    """What the node's shapes and types show, with no run."""
    if flag := impossibility(node):
        yield flag
    source, target = node.inputs[0].format, target_of(node)
    is_data_cast = node.op_type.startswith("Cast") and not node.is_shape_arithmetic
    if is_data_cast and source and target and not holds_all(target, source):
        # Masks and indices are cast like this in every export, and are far too small to suffer.
        is_usual = source.is_integer and (target.bits >= 32 or target.kind == "bool")
        yield Flag.of(
            "note" if is_usual else "lossy",
            f"lossy cast, going by the types alone: {target.name} cannot hold every {source.name}.",
        )


def flags_from_values(node: Node, values: Mapping[str, Any]) -> Iterator[Flag]:
    """Work the node out with our own operations, and flag a loss or a runtime that differs."""
    op, arguments, options = call_of(node, values)
    got = [values[port.name] for port in node.outputs]
    is_defined = np.True_  # for each element: ONNX leaves the results of some casts open
    try:
        if op == "cast":
            result, report = cast_and_report(*arguments, **options)
            wanted, is_defined = [result], report.fates != UNDEFINED
            if report.exact < report.size:
                yield Flag.of("lossy", f"lossy cast: {report}")
        elif op == "cat":
            wanted = [cat(*arguments, **options)]
        else:
            wanted = list(split(*arguments, **options))
    except ToolkitError as error:
        yield _unlike(f", which refuses this: {error}")
        return
    if node.op_type == "SplitToSequence":
        got = got[0]
        if len(node.inputs) == 1 and not node.attributes.get("keepdims", 1):
            wanted = [piece.squeeze(axis_of(node)) for piece in wanted]
    writes_floats = op == "cast" and got[0].dtype == object and arguments[0].dtype.kind == "f"
    if flag := _first_difference(got, wanted, is_defined, writes_floats):
        yield flag


def _first_difference(
    got: Sequence[Any], wanted: Sequence[Any], is_defined: Any, writes_floats: bool
) -> Flag | None:
    """How the runtime's outputs differ from ours. Floats as text may differ, and get a note."""
    got_shapes, wanted_shapes = [x.shape for x in got], [x.shape for x in wanted]
    if got_shapes != wanted_shapes:
        return _unlike(f": it gave shapes {brief(got_shapes)}, not {brief(wanted_shapes)}.")
    for actual, expected in zip(got, wanted, strict=True):
        places = np.flatnonzero(differences(actual, expected) & is_defined)
        if places.size == 0:
            continue
        gave, should = actual.item(places[0]), expected.item(places[0])
        if writes_floats:
            return Flag.of("note", f"the runtime writes {brief(gave)} for {brief(should)}.")
        return _unlike(
            f" in {places.size:,} of {actual.size:,} elements: "
            f"it gave {brief(gave)} where the spec gives {brief(should)}."
        )
    return None


def _unlike(how: str) -> Flag:
    return Flag.of("unlike the spec", f"the runtime differs from the spec{how}")
