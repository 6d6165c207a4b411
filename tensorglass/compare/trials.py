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

MOST_PIECES = 64
SPEC = "ONNX spec"


def split_trials(
    x: np.ndarray, parts: Any, sizes: Any, at: Any, every: Any, axis: int | str, layout: str | None
) -> list[Trial]:
    dim = resolve_axis("compare.split", axis, layout, x.shape)
    given, ours = {"x": x}, f"axis={dim}"
    if at is not None or every is not None or (parts is None) == (sizes is None):
        sizes = piece_sizes(x.shape[dim], dim, parts, sizes, at, every, "onnx")
    if sizes is None and not np.iterable(parts):
        count = _few(whole_number("compare.split", "parts", parts, least=1))

        def by_rule(rule: str) -> Any:
            return lambda: split(x, count, axis=dim, rule=rule)

        node = f"{_names('y', count)} = Split<{ours}, num_outputs={count}>(x)"
        trials = [
            written(SPEC, f"tk.split(x, {count}, {ours})", by_rule("onnx")),
            in_runtime(node, given),
            in_numpy(f"np.array_split(x, {count}, {ours})", given),
            in_numpy(f"np.split(x, {count}, {ours})", given),
            in_torch(f"torch.chunk(x, {count}, dim={dim})", given, by_rule("chunk")),
            in_torch(f"torch.tensor_split(x, {count}, dim={dim})", given, by_rule("balanced")),
        ]
        return _judged([*trials, _nntrainer([x], axis, layout, count)])

    listed = parts if sizes is None else sizes
    listed = list(islice(listed, MOST_PIECES + 1)) if np.iterable(listed) else [listed]
    _few(len(listed))
    numbers = [whole_number("compare.split", "each size", n) for n in listed]
    # A bare list goes to every library as it is, which shows that they read it differently.
    cuts = numbers if sizes is None else list(accumulate(numbers))[:-1]

    def by_sizes() -> Any:
        return split(x, sizes=numbers, axis=dim)

    node = f"{_names('y', len(numbers))} = Split<{ours}>(x, sizes)"
    trials = [
        written(SPEC, f"tk.split(x, sizes={numbers}, {ours})", by_sizes),
        in_runtime(node, given | {"sizes": np.array(numbers, np.int64)}),
        in_numpy(f"np.split(x, {cuts}, {ours})", given),
        in_torch(f"torch.split(x, {numbers}, dim={dim})", given, by_sizes),
    ]
    return _judged([*trials, _nntrainer([x], axis, layout, numbers)])


def cat_trials(tensors: Sequence[np.ndarray], axis: int | str, layout: str | None) -> list[Trial]:
    dim = resolve_axis("compare.cat", axis, layout, _fullest_shape(tensors))
    names = _names("x", _few(len(tensors)))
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
    options: dict[str, Any] = {} if checked.saturate else {"saturate": False}
    options |= {} if checked.round_mode == "up" else {"round_mode": checked.round_mode}
    attributes = "".join(f", {k}={v!r}" for k, v in options.items())
    attributes = attributes.replace("False", "0").replace("'", '"')
    options |= {} if opset is None else {"opset": int(opset)}
    keywords = "".join(f", {name}={value!r}" for name, value in options.items())
    version = options.get(
        "opset", max(frameworks.USUAL_OPSET, source.since_opset, target.since_opset)
    )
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
    """Its tensors have four axes, numbered N, C, H, W whichever way they are stored."""
    shape = _fullest_shape(tensors)
    letters, stored = layout_letters("", layout, shape), resolve_axis("", axis, layout, shape)
    number = stored + max(4 - len(shape), 0)
    if letters == "NHWC":
        number = "NCHW".index(axis.upper()) if isinstance(axis, str) else stored
        stored = letters.index("NCHW"[number])

    def run() -> Any:
        if len(shape) > 4:
            raise refusal("", "Its tensors have at most four axes.")
        if lacking := {type_name(x.dtype) for x in tensors} - {"float32", "float16"}:
            raise refusal("", f"Its tensors are float32 or float16, not {min(lacking)}.")
        if any(x.size == 0 for x in tensors):
            raise refusal("", "Its tensors have no extent of 0.")
        if how is None:
            if len(tensors) < 2:
                raise refusal("", "It wants two tensors or more.")
            if len({format_of(x.dtype) for x in tensors}) > 1:
                raise refusal("", "Its tensors must have one dtype.")
            return cat(tensors, stored)
        form: dict[str, Any] = {"sizes": how} if isinstance(how, list) else {"parts": how}
        if "parts" in form and shape[stored] % how:
            raise refusal("", f"{how} does not divide the axis's length, {shape[stored]}.")
        pieces = split(tensors[0], axis=stored, rule="equal", **form)
        if any(piece.shape[stored] == 0 for piece in pieces):
            raise refusal("", "It refuses a piece of size 0.")
        return pieces

    call = f"Tensor::cat([{_names('x', len(tensors))}]" if how is None else f"x.split({how}"
    return written("NNTrainer", f"{call}, {number})".replace("[", "{").replace("]", "}"), run)


def _fullest_shape(tensors: Sequence[np.ndarray]) -> tuple[int, ...]:
    """The axis is read against this: torch lets an empty tensor of rank 1 join any others."""
    return max((x.shape for x in tensors), key=len)


def _names(letter: str, count: int) -> str:
    return ", ".join(f"{letter}{k}" for k in range(count))


def _few(count: int) -> int:
    if not 0 < count <= MOST_PIECES:
        raise refusal("compare", f"it takes 1 to {MOST_PIECES} pieces.", "Use a smaller example.")
    return count


def _judged(trials: list[Trial], excused: np.ndarray | np.bool_ = np.False_) -> list[Trial]:
    def alike(got: np.ndarray, want: np.ndarray) -> bool:
        same_kind = got.shape == want.shape and format_of(got.dtype) is format_of(want.dtype)
        return same_kind and not (differences(got, want) & ~excused).any()

    def agrees(got: Any, want: Any) -> bool:
        if got is None or want is None:
            return got is want
        return len(got) == len(want) and all(map(alike, got, want))

    return [
        trial if trial.basis in (frameworks.NOT_INSTALLED, frameworks.NO_SUCH_TYPE)
        else replace(trial, agrees=agrees(trial.result, trials[0].result))
        for trial in trials
    ]  # fmt: skip
