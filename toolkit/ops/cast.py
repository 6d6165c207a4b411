"""Change a tensor's type by ONNX's rules."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from toolkit.errors import flag, one_of, refusal, whole_number
from toolkit.formats import STRING, Format, TypeName, format_of, resolve
from toolkit.kernels.routes import DEFAULTS, ROUND_MODES, Options, route
from toolkit.ops import text
from toolkit.ops.arrays import MixedNumbers
from toolkit.ops.devices import place


class _DefaultTrue(int):
    def __repr__(self) -> str:
        return "True"


class _DefaultText(str):
    pass


# The defaults, as objects of their own, so that we can tell an option that was really given.
_TRUE, _UP = _DefaultTrue(True), _DefaultText("up")


def cast(
    x: ArrayLike,
    to: TypeName,
    *,
    saturate: bool | int = _TRUE,
    round_mode: str = _UP,
    opset: int | None = None,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """Convert `x` to the type `to`, rounding once from each exact value.

    `to` is a NumPy, ml_dtypes or torch type, an ONNX name or number, or a short form such as
    "bf16". `saturate` clamps what overflows a float8 type. `round_mode` ("up", "down" or
    "nearest") is for float8_e8m0fnu alone. `opset` gives an older ONNX's rules.

    >>> cast([0.3, 470.0], "e4m3").tolist()
    [0.3125, 448.0]
    >>> cast(["1e3", " -7 "], "int32").tolist()
    [1000, -7]
    """
    try:
        site, (before,) = place("cast", [x], device)
    except MixedNumbers as mixed:
        how: dict[str, Any] = {"saturate": saturate, "round_mode": round_mode, "opset": opset}
        each = [cast(item, to, **how)[()] for item in mixed.items.flat]
        values = np.array(each, resolve("cast", to).dtype).reshape(mixed.items.shape)
        return cast(values, to, out=out, device=device)
    source, target = source_format("cast", before.dtype), resolve("cast", to)
    options = DEFAULTS
    if saturate is not _TRUE or round_mode is not _UP or opset is not None:
        options = checked_options(source, target, saturate, round_mode, opset)
        _warn_if_ignored(
            source, target, None if saturate is _TRUE else options.saturate, round_mode
        )
    if source is STRING or target is STRING:
        site.allow_text()
        # Made in full first: text may be refused halfway, and `out` must then be untouched.
        values = text.convert(before, source, target, options)
        if out is None:
            return values
        (after,) = site.targets([before.shape], target.dtype, [out], [])
        after[...] = values
    else:
        outs = None if out is None else [out]
        (after,) = site.targets([before.shape], target.dtype, outs, [before])
        site.cast(before, after, route(source, target, options))
    return site.finish([after])[0]


def _warn_if_ignored(
    source: Format, target: Format, saturate: bool | None, round_mode: str
) -> None:
    """`saturate` is None if it was not given. Saying what the cast does anyway is no mistake."""
    ignored = []
    if round_mode is not _UP and target.kind != "scale":
        ignored.append("round_mode")
    is_float8 = target.is_float and target.bits == 8
    always_clamps = target.bits < 8 if target.is_float else source.is_float and target.bits >= 8
    if saturate is not None and saturate != always_clamps and not is_float8:
        ignored.append("saturate")
    if ignored and (target.is_float or target.is_integer):
        warnings.warn(
            f"cast: a cast to {target.name} ignores {' and '.join(ignored)}. Only e8m0 has a "
            "round_mode, and only float8 has saturate. To round to nearest and clamp, use "
            "tk.quantize(x, to, scale=1).",
            stacklevel=3,
        )


def source_format(call: str, dtype: np.dtype) -> Format:
    fmt = format_of(dtype)
    if fmt is None:
        fix = "Take x.real or x.imag" if dtype.kind == "c" else "Convert it with NumPy's astype"
        raise refusal(call, f"the input is {dtype}, which ONNX does not cast.", f"{fix} first.")
    return fmt


def checked_options(
    source: Format,
    target: Format,
    saturate: object = True,
    round_mode: object = "up",
    opset: object = None,
) -> Options:
    """The options as the kernels take them. An old opset may lack one of the types."""
    if opset is not None:
        opset = whole_number("cast", "opset", opset, least=1)
        newest = max(source, target, key=lambda fmt: fmt.since_opset)
        if opset < newest.since_opset:
            raise refusal(
                "cast",
                f"Cast has no {newest.name} at opset {opset}.",
                f"Use opset {newest.since_opset} or later.",
            )
    return Options(
        saturate=flag("cast", "saturate", saturate),
        round_mode=one_of("cast", "round_mode", round_mode, ROUND_MODES),
        fnuz_infinity_is_nan=opset is not None and opset < 24,
    )
