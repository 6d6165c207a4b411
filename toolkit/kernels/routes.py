"""Which rules a cast goes through. Three at most take any format to any other."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from toolkit.formats import BFLOAT16, FLOAT32, FLOAT64, INT64, UINT8, Format
from toolkit.kernels import rules
from toolkit.kernels.rules import Codec

Rule = Callable[[int, Codec], int]

# Added to a float32's 23 mantissa bits before they are dropped.
ROUND_MODES = {"up": 0x7F_FFFF, "down": 0, "nearest": 0x40_0000}


class Options(NamedTuple):
    saturate: bool = True
    round_mode: str = "up"
    fnuz_infinity_is_nan: bool = False  # as opsets 19 to 23 have it


class Stage(NamedTuple):
    rule: Rule
    codec: Codec


@dataclass(frozen=True, eq=False)
class Route:
    """Always three rules: a shorter route ends in `unchanged`."""

    rules: tuple[Rule, ...]
    codecs: tuple[Codec, ...]
    table: np.ndarray  # the codecs again, as rows of int32


DEFAULTS = Options()


@cache
def codec_of(fmt: Format, options: Options = DEFAULTS) -> Codec:
    """The numbers that the rules need: a format's special codes, and where it overflows."""
    if not fmt.is_float or fmt.bits > 16:
        return Codec(fmt.bits, int(fmt.signed), fmt.mantissa_bits)
    sign_bit = 1 << (fmt.bits - 1) if fmt.signed else 0
    infinity = fmt.max_code + 1 if fmt.specials == "ieee" else 0
    nan = {
        "ieee": infinity | (1 << fmt.mantissa_bits >> 1),
        "fn": fmt.max_code + 1,
        "fnuz": sign_bit,
        "none": fmt.max_code,
    }[fmt.specials]
    saturates = fmt.specials == "none" or (options.saturate and fmt.bits <= 8)
    on_overflow = fmt.max_code if saturates else fmt.max_code + 1  # infinity, or else NaN
    ceiling = (on_overflow << (23 - fmt.mantissa_bits)) + ((127 - fmt.bias) << 23)
    infinity_is_nan = fmt.specials == "fnuz" and options.fnuz_infinity_is_nan
    return Codec(
        bits=fmt.bits,
        signed=int(fmt.signed),
        mantissa_bits=fmt.mantissa_bits,
        bias=fmt.bias,
        max_code=fmt.max_code,
        infinity_code=infinity or -1,
        nan_code=nan,
        nan_sign=0 if fmt.specials == "none" else sign_bit,
        zero_sign=0 if fmt.specials == "fnuz" else sign_bit,
        ceiling=min(ceiling, rules.INFINITY32),
        nan_above=rules.INFINITY32 - 1 if infinity_is_nan else rules.INFINITY32,
        on_overflow=on_overflow,
        on_underflow=0 if saturates else nan,
        round_up_by=ROUND_MODES[options.round_mode],
    )


@cache
def route(source: Format, target: Format, options: Options = DEFAULTS) -> Route:
    """
    >>> from toolkit.formats import FORMATS
    >>> [rule.__name__ for rule in route(FORMATS["float64"], FORMATS["float16"]).rules]
    ['float64_to_odd_float32', 'float32_to_float16', 'unchanged']
    """
    steps = list(_steps(source, target, options))
    while len(steps) < 3:
        steps.append(Stage(rules.unchanged, Codec(0, 0)))
    codecs = tuple(step.codec for step in steps)
    return Route(tuple(step.rule for step in steps), codecs, np.array(codecs, np.int32))


def _steps(source: Format, target: Format, options: Options) -> tuple[Stage, ...]:
    """Widen the source to a carrier type that holds it, and then round once to the target."""
    if source is target:
        return ()

    def via(rule: Rule, carrier: Format) -> tuple[Stage, ...]:
        return (Stage(rule, codec_of(source)), *_steps(carrier, target, options))

    def finish(rule: Rule) -> tuple[Stage, ...]:
        return (Stage(rule, codec_of(target, options)),)

    if source is BFLOAT16:
        return via(rules.bfloat16_to_float32, FLOAT32)
    if source.is_float and source.bits <= 16:
        is_scale = source.kind == "scale"
        return via(rules.e8m0_to_float32 if is_scale else rules.small_to_float32, FLOAT32)
    if target.kind == "bool":
        return via(rules.is_nonzero, target)
    if source.kind == "bool":
        return via(rules.is_nonzero, UINT8)

    if source.is_integer:
        exact_in_float32 = source.bits <= 16 and target.is_float and target.bits <= 32
        if exact_in_float32 or (target is FLOAT32 and _fits_int32(source)):
            return via(rules.int32_to_float32, FLOAT32)
        if source.bits < 64:
            return via(rules.integer_to_int64, INT64)
        if target.is_integer:
            return finish(rules.keep_low_bits) if target.bits < 64 else ()
        if target is FLOAT64:
            return via(rules.int64_to_float64, FLOAT64)
        is_final = target is FLOAT32
        return via(rules.int64_to_float32 if is_final else rules.int64_to_odd_float32, FLOAT32)

    is_tiny = target.bits < 8
    if source is FLOAT64:
        if target.is_integer:
            return finish(rules.float64_to_tiny_integer if is_tiny else rules.float64_to_integer)
        if target is FLOAT32:
            return finish(rules.float64_to_float32)
        steps = via(rules.float64_to_odd_float32, FLOAT32)
        if target.specials == "fnuz" and options.fnuz_infinity_is_nan:
            return (Stage(rules.keep_finite, codec_of(source)), *steps)
        return steps

    if target is FLOAT64 or (target.is_integer and not _fits_int32(target)):
        return via(rules.float32_to_float64, FLOAT64)
    if target.is_integer:
        return finish(rules.float32_to_tiny_integer if is_tiny else rules.float32_to_integer)
    if target.bits == 16:
        return finish(rules.float32_to_bfloat16 if target is BFLOAT16 else rules.float32_to_float16)
    return finish(rules.float32_to_e8m0 if target.kind == "scale" else rules.float32_to_small)


def _fits_int32(fmt: Format) -> bool:
    return fmt.largest < 2**31
