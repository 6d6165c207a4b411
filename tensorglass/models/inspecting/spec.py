"""What ONNX says that a node should do, as a call of split, cat or cast; and what to flag in it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

import numpy as np

from tensorglass.explaining.closeness import differences
from tensorglass.models.graph import Flag, Node
from toolkit.errors import ToolkitError, brief, counted
from toolkit.formats import BY_ONNX_NAME, BY_ONNX_NUMBER, STRING, Format, format_of
from toolkit.ops.cat import cat
from toolkit.ops.report import UNDEFINED, cast_and_report
from toolkit.ops.sizes import piece_sizes
from toolkit.ops.split import split


class Call(NamedTuple):
    op: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]


def axis_of(node: Node) -> Any:
    return node.attributes.get("axis", int(node.op_type == "Concat"))


def target_of(node: Node) -> Format | None:
    if node.op_type == "CastLike":
        return node.inputs[-1].format
    to = node.attributes.get("to")
    return BY_ONNX_NUMBER.get(to) if isinstance(to, int) else BY_ONNX_NAME.get(str(to))


def call_of(node: Node, values: Mapping[str, Any]) -> Call:
    given, how = [values[port.name] for port in node.inputs], node.attributes
    if node.op_type.startswith("Cast"):
        to = format_of(given[1].dtype) if node.op_type == "CastLike" else target_of(node)
        # Exporters write these on every Cast, but only the float8 types heed them.
        heeded = ["saturate"] if to and to.is_float and to.bits == 8 else []
        heeded += ["round_mode"] if to and to.kind == "scale" else []
        options = {name: how[name] for name in heeded if name in how}
        return Call("cast", (given[0], to), options | {"opset": node.opset})
    axis = axis_of(node)
    if node.op_type == "Concat":
        return Call("cat", (given,), {"axis": axis})
    if node.op_type == "ConcatFromSequence":
        items = [np.expand_dims(x, axis) for x in given[0]] if how.get("new_axis") else given[0]
        return Call("cat", (items,), {"axis": axis})
    sizes = given[1].astype(np.int64).tolist() if given[1:] else how.get("split")
    form: dict[str, Any] = {"sizes": sizes}
    if node.op_type == "SplitToSequence" and not isinstance(sizes, list):
        form = {"every": sizes or 1}
    elif not sizes:
        form = {"parts": len(node.outputs), "rule": "onnx" if "num_outputs" in how else "equal"}
    return Call("split", (given[0],), form | {"axis": axis})


def _extent(shape: Sequence[Any] | None, axis: Any) -> int | None:
    is_known = shape and isinstance(axis, int) and -len(shape) <= axis < len(shape)
    extent = shape[axis] if shape and is_known else None
    return extent if isinstance(extent, int) else None


def offsets_of(node: Node) -> tuple[int | None, ...]:
    pieces = {"Split": node.outputs, "Concat": node.inputs}.get(node.op_type, ())
    lengths: Sequence[Any] = _stated_sizes(node) or ()
    if len(lengths) != len(pieces):
        lengths = [_extent(piece.shape, axis_of(node)) for piece in pieces]
    known = list(accumulate(takewhile(lambda n: n is not None, lengths), initial=0))
    return (*known, *[None] * len(pieces))[: len(pieces)]


def impossibility(node: Node) -> Flag | None:
    """Why a split or a Concat cannot run, as far as its inputs' shapes are known."""
    axis, shape = axis_of(node), node.inputs[0].shape
    if node.op_type not in ("Concat", "Split", "SplitToSequence") or not isinstance(axis, int):
        return None
    if shape is not None and not -len(shape) <= axis < len(shape):
        why = f"axis: it is {axis}, but the input has rank {len(shape)}."
    else:
        why = _why_no_concat(node, axis) if node.op_type == "Concat" else _why_no_split(node, axis)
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
    count, pieces = node.attributes.get("num_outputs"), len(node.outputs)
    sizes, length = _stated_sizes(node), _extent(node.inputs[0].shape, axis)
    if node.op_type == "Split":
        if node.opset >= 18 and bool(node.inputs[1:]) == (count is not None):
            given = "neither split nor" if count is None else "both split and"
            return f"Split: it has {given} num_outputs. Give it one of them."
        if isinstance(count, int) and count != pieces:
            return f"num_outputs: it is {count}, but there are {pieces} outputs."
        if sizes and len(sizes) != pieces:
            return f"Split: it has {counted(len(sizes), 'size')} for {counted(pieces, 'output')}."
    if length is None or (sizes is None and (node.inputs[1:] or node.op_type != "Split")):
        return ""
    parts, rule = None if sizes else pieces, "equal" if count is None else "onnx"
    try:
        piece_sizes(length, axis, parts, sizes, None, None, rule)
    except ToolkitError as error:
        what = node.op_type if count is None else "num_outputs"
        return f"{what}: {error.cause} Give it sizes that add up."
    return ""


def _stated_sizes(node: Node) -> list[int] | None:
    stated: Any = next(iter(node.constants.values()), node.attributes.get("split"))
    is_listed = node.op_type.startswith("Split") and np.ndim(stated) == 1 and len(stated)
    return np.array(stated, np.int64).tolist() if is_listed else None


def holds_all(target: Format, source: Format) -> bool:
    """Whether every value of `source` is a value of `target`."""
    if source is target or STRING in (source, target):
        return target is STRING or source is target
    if target.lowest > source.lowest or target.largest < source.largest:
        return False
    if not source.is_float:
        return not target.is_float or source.largest <= 2 ** (target.mantissa_bits + 1)
    is_as_fine = target.mantissa_bits >= source.mantissa_bits and target.tiniest <= source.tiniest
    return target.is_float and is_as_fine


def static_flags(node: Node) -> Iterator[Flag]:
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
    op, arguments, options = call_of(node, values)
    got, defined = [values[port.name] for port in node.outputs], np.True_
    try:
        if op == "cast":
            result, report = cast_and_report(*arguments, **options)
            wanted, defined = [result], report.fates != UNDEFINED
            if report.exact < report.size:
                yield Flag.of("lossy", f"lossy cast: {report}")
        else:
            wanted = (
                [cat(*arguments, **options)] if op == "cat" else list(split(*arguments, **options))
            )
    except ToolkitError as error:
        yield _unlike(f", which refuses this: {error}")
        return
    if node.op_type == "SplitToSequence":
        got = got[0]
        if not node.inputs[1:] and not node.attributes.get("keepdims", 1):
            wanted = [piece.squeeze(axis_of(node)) for piece in wanted]
    if (ours := [x.shape for x in wanted]) != (theirs := [x.shape for x in got]):
        yield _unlike(f": it gave shapes {brief(theirs)}, not {brief(ours)}.")
        return
    for actual, expected in zip(got, wanted, strict=True):
        if (places := np.flatnonzero(differences(actual, expected) & defined)).size:
            gave, should = (x.reshape(-1)[places[:1]].tolist()[0] for x in (actual, expected))
            if op == "cast" and actual.dtype == object and arguments[0].dtype.kind == "f":
                yield Flag.of("note", f"the runtime writes {brief(gave)} for {brief(should)}.")
                return
            yield _unlike(
                f" in {places.size:,} of {actual.size:,} elements: "
                f"it gave {brief(gave)} where the spec gives {brief(should)}."
            )
            return


def _unlike(how: str) -> Flag:
    return Flag.of("unlike the spec", f"the runtime differs from the spec{how}")
