"""How each framework spells a split, a cat or a cast. The first trial is the ONNX spec's."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, islice
from typing import Any

import numpy as np

from tensorglass.compare import frameworks
from tensorglass.compare.frameworks import Trial, in_numpy, in_runtime, in_torch, written
from tensorglass.explaining.closeness import differences
from toolkit.errors import refusal, whole_number
from toolkit.formats import format_of, resolve, type_name
from toolkit.ops.axes import layout_letters, resolve_axis
from toolkit.ops.cast import cast, checked_options, source_format
from toolkit.ops.cat import cat
from toolkit.ops.report import UNDEFINED, cast_report
from toolkit.ops.sizes import piece_sizes
from toolkit.ops.split import split

MOST_PIECES = 64  # each is named in a line of code
SPEC = "ONNX spec"


def split_trials(
    x: np.ndarray, parts: Any, sizes: Any, at: Any, every: Any, axis: int | str, layout: str | None
) -> list[Trial]:
    """A count and a list are different calls in most frameworks. `at` and `every` become sizes."""
    dim = resolve_axis("compare.split", axis, layout, x.shape)
    is_parts_or_sizes = at is None and every is None and (parts is None) != (sizes is None)
    if not is_parts_or_sizes:  # this also raises for none of the four, or for several
        sizes = piece_sizes(x.shape[dim], dim, parts, sizes, at, every, "onnx")
    if sizes is None and not np.iterable(parts):
        count = _checked_count(whole_number("compare.split", "parts", parts, least=1))
        return _judged([*_split_by_count(x, count, dim), _nntrainer([x], axis, layout, count)])

    listed = parts if sizes is None else sizes
    listed = list(islice(listed, MOST_PIECES + 1)) if np.iterable(listed) else [listed]
    _checked_count(len(listed))
    numbers = [whole_number("compare.split", "each size", n) for n in listed]
    # A bare list goes to every library as it is, which shows that they read it differently.
    for_numpy = numbers if sizes is None else list(accumulate(numbers))[:-1]
    trials = _split_by_list(x, numbers, for_numpy, dim)
    return _judged([*trials, _nntrainer([x], axis, layout, numbers)])


def _split_by_count(x: np.ndarray, count: int, dim: int) -> list[Trial]:
    def by_rule(rule: str) -> Any:
        return lambda: split(x, count, axis=dim, rule=rule)

    given = {"x": x}
    return [
        written(SPEC, f"tk.split(x, {count}, axis={dim})", by_rule("onnx")),
        in_runtime(f"{_names('y', count)} = Split<axis={dim}, num_outputs={count}>(x)", given),
        in_numpy(f"np.array_split(x, {count}, axis={dim})", given),
        in_numpy(f"np.split(x, {count}, axis={dim})", given),
        in_torch(f"torch.chunk(x, {count}, dim={dim})", given, by_rule("chunk")),
        in_torch(f"torch.tensor_split(x, {count}, dim={dim})", given, by_rule("balanced")),
    ]


def _split_by_list(x: np.ndarray, sizes: list[int], for_numpy: list[int], dim: int) -> list[Trial]:
    """NumPy reads its list as the places to cut at. The others read theirs as sizes."""

    def by_sizes() -> Any:
        return split(x, sizes=sizes, axis=dim)

    given = {"x": x}
    node = f"{_names('y', len(sizes))} = Split<axis={dim}>(x, sizes)"
    return [
        written(SPEC, f"tk.split(x, sizes={sizes}, axis={dim})", by_sizes),
        in_runtime(node, given | {"sizes": np.array(sizes, np.int64)}),
        in_numpy(f"np.split(x, {for_numpy}, axis={dim})", given),
        in_torch(f"torch.split(x, {sizes}, dim={dim})", given, by_sizes),
    ]


def cat_trials(tensors: Sequence[np.ndarray], axis: int | str, layout: str | None) -> list[Trial]:
    dim = resolve_axis("compare.cat", axis, layout, _fullest_shape(tensors))
    names = _names("x", _checked_count(len(tensors)))
    given = dict(zip(names.split(", "), tensors, strict=True))
    trials = [
        written(SPEC, f"tk.cat([{names}], axis={dim})", lambda: cat(tensors, dim)),
        in_runtime(f"y = Concat<axis={dim}>({names})", given),
        in_numpy(f"np.concatenate([{names}], axis={dim})", given),
        in_torch(f"torch.cat([{names}], dim={dim})", given),
    ]
    return _judged([*trials, _nntrainer(tensors, axis, layout, None)])


def cast_trials(
    x: np.ndarray, to: object, saturate: bool, round_mode: str, opset: int | None
) -> tuple[list[Trial], np.ndarray]:
    """Also which elements ONNX leaves undefined. No answer to those is held against anyone."""
    source, target = source_format("compare.cast", x.dtype), resolve("compare.cast", to)
    checked = checked_options(source, target, saturate, round_mode, opset)
    # Only what is not the default is spelled: as Python's keywords, and as ONNX's attributes.
    options: dict[str, Any] = {}
    attributes = ""
    if not checked.saturate:
        options["saturate"] = False
        attributes += ", saturate=0"
    if checked.round_mode != "up":
        options["round_mode"] = checked.round_mode
        attributes += f', round_mode="{checked.round_mode}"'
    if opset is None:
        version = max(frameworks.USUAL_OPSET, source.since_opset, target.since_opset)
    else:
        version = options["opset"] = int(opset)
    keywords = "".join(f", {name}={value!r}" for name, value in options.items())
    trials = [
        written(SPEC, f"tk.cast(x, {target.name!r}{keywords})", lambda: cast(x, to, **options)),
        in_runtime(f"y = Cast<to={target.onnx_number}{attributes}>(x)", {"x": x}, version, target),
        in_numpy(f"x.astype({frameworks.numpy_type(target)})", {"x": x}),
        in_torch(f"x.to(torch.{target.name})", {"x": x}, to=target),
    ]
    undefined = np.zeros(x.shape, bool)
    if trials[0].result:
        undefined = cast_report(x, to, **options).fates == UNDEFINED
    return _judged(trials, undefined), undefined


def _nntrainer(
    tensors: Sequence[np.ndarray], axis: int | str, layout: str | None, how: Any
) -> Trial:
    """A split by `how`, a count or a list of sizes; or with None, a cat.

    Its tensors always have four axes, numbered N, C, H, W whichever way they are stored.
    """
    shape = _fullest_shape(tensors)
    letters, our_axis = layout_letters("", layout, shape), resolve_axis("", axis, layout, shape)
    its_axis = our_axis + max(4 - len(shape), 0)
    if letters == "NHWC":
        its_axis = "NCHW".index(axis.upper()) if isinstance(axis, str) else our_axis
        our_axis = letters.index("NCHW"[its_axis])

    def run() -> Any:
        call = "cat" if how is None else "split"
        if len(shape) > 4:
            raise refusal("", "Its tensors have at most four axes.")
        if lacking := {type_name(x.dtype) for x in tensors} - {"float32", "float16"}:
            raise refusal("", f"Its {call} takes only float32 or float16, not {min(lacking)}.")
        if any(x.size == 0 for x in tensors):
            raise refusal("", "Its tensors have no extent of 0.")
        if how is None:
            return _nntrainer_cat(tensors, our_axis)
        return _nntrainer_split(tensors[0], how, our_axis)

    if how is None:
        code = f"Tensor::cat([{_names('x', len(tensors))}], {its_axis})"
    else:
        code = f"x.split({how}, {its_axis})"
    return written("NNTrainer", code.replace("[", "{").replace("]", "}"), run)  # C++'s lists


def _nntrainer_cat(tensors: Sequence[np.ndarray], axis: int) -> Any:
    if len(tensors) < 2:
        raise refusal("", "It wants two tensors or more.")
    if len({format_of(x.dtype) for x in tensors}) > 1:
        raise refusal("", "Its tensors must have one dtype.")
    # To it, (3,) and (1, 3) are the same shape: (1, 1, 1, 3).
    rank = len(_fullest_shape(tensors))
    return cat([x.reshape((1,) * (rank - x.ndim) + x.shape) for x in tensors], axis)


def _nntrainer_split(x: np.ndarray, how: int | list[int], axis: int) -> Any:
    if isinstance(how, list):
        pieces = split(x, sizes=how, axis=axis, rule="equal")
    elif x.shape[axis] % how:
        raise refusal("", f"{how} does not divide the axis's length, {x.shape[axis]}.")
    else:
        pieces = split(x, how, axis=axis, rule="equal")
    if any(piece.shape[axis] == 0 for piece in pieces):
        raise refusal("", "It refuses a piece of size 0.")
    return pieces


def _fullest_shape(tensors: Sequence[np.ndarray]) -> tuple[int, ...]:
    """The axis is read against this: torch lets an empty tensor of rank 1 join any others."""
    return max((x.shape for x in tensors), key=len)


def _names(letter: str, count: int) -> str:
    return ", ".join(f"{letter}{k}" for k in range(count))


def _checked_count(count: int) -> int:
    if not 0 < count <= MOST_PIECES:
        raise refusal("compare", f"it takes 1 to {MOST_PIECES} pieces.", "Use a smaller example.")
    return count


def _judged(trials: list[Trial], excused: np.ndarray | np.bool_ = np.False_) -> list[Trial]:
    """With `agrees` set, by the first trial. Two that both raise agree."""

    def alike(got: np.ndarray, want: np.ndarray) -> bool:
        same_kind = got.shape == want.shape and format_of(got.dtype) is format_of(want.dtype)
        return same_kind and not (differences(got, want) & ~excused).any()

    def agrees(got: Any, want: Any) -> bool:
        if got is None or want is None:
            return got is want
        return len(got) == len(want) and all(map(alike, got, want))

    judged = []
    for trial in trials:
        was_tried = trial.basis not in (frameworks.NOT_INSTALLED, frameworks.NO_SUCH_TYPE)
        verdict = agrees(trial.result, trials[0].result) if was_tried else None
        judged.append(replace(trial, agrees=verdict))
    return judged
