"""The rules that a GPU has an instruction for. Each gives the rule's own bits, in far fewer steps.

Between narrow types there are so few bytes to move that the rules' arithmetic would set the pace.
The instructions drop a NaN's sign, so a NaN is still made by hand.
"""

from functools import cache
from typing import NamedTuple

from numba import types

from toolkit.formats import FORMATS
from toolkit.kernels import rules
from toolkit.kernels.cuda.driver import Capability
from toolkit.kernels.cuda.instructions import inline_ptx
from toolkit.kernels.machine import as_float32, float32_bits, i32, inlined
from toolkit.kernels.routes import Rule, codec_of
from toolkit.kernels.rules import MAGNITUDE32, NAN32, Codec


class Conversion(NamedTuple):
    since: Capability
    narrow: str  # PTX, from a float32
    widen: str  # and back


def _float8(name: str) -> Conversion:
    """These instructions take a pair of values, of which we use the low one."""
    return Conversion(
        since=(8, 9),
        narrow=f"cvt.rn.satfinite.{name}x2.f32 $0, 0f00000000, $1;",
        widen=f"{{ .reg .b32 pair; .reg .b16 low, high; cvt.rn.f16x2.{name}x2 pair, $1; "
        "mov.b32 {low, high}, pair; cvt.f32.f16 $0, low; }",
    )


# By codec, so that a cast with other options, such as saturate=False, keeps the general rule.
CONVERSIONS = {
    codec_of(FORMATS["float16"]): Conversion(
        (5, 0), "cvt.rn.f16.f32 $0, $1;", "cvt.f32.f16 $0, $1;"
    ),
    codec_of(FORMATS["float8_e4m3fn"]): _float8("e4m3"),
    codec_of(FORMATS["float8_e5m2"]): _float8("e5m2"),
}


def in_hardware(rule: Rule, codec: Codec, capability: Capability) -> Rule:
    """`rule` as such a GPU's instruction, if it has one."""
    conversion = CONVERSIONS.get(codec)
    if conversion is None or capability < conversion.since:
        return rule
    if rule in (rules.float32_to_small, rules.float32_to_float16):
        return _narrowing(conversion.narrow)
    return _widening(conversion.widen) if rule is rules.small_to_float32 else rule


@cache
def _narrowing(ptx: str) -> Rule:
    narrow = inline_ptx(ptx, types.uint16(types.float32))

    @inlined
    def narrowed(bits: int, to: Codec) -> int:
        value = as_float32(bits)
        nan = i32(to.nan_code | (i32(bits) >> 31 & to.nan_sign))
        return i32(narrow((value,))) if value == value else nan

    return narrowed


@cache
def _widening(ptx: str) -> Rule:
    widen = inline_ptx(ptx, types.float32(types.uint16))

    @inlined
    def widened(code: int, of: Codec) -> int:
        value = widen((code,))
        nan = i32(NAN32 | (i32(code << (32 - of.bits)) & ~MAGNITUDE32))
        return float32_bits(value) if value == value else nan

    return widened
