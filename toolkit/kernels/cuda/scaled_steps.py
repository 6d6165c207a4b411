"""What a CUDA thread does to one word, and to one scale, when it quantises or dequantises.

The arithmetic is the CPU's own, from `kernels/scale_rules.py`, so the bits are the same.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from toolkit.kernels.cuda.conversions import in_hardware
from toolkit.kernels.cuda.driver import Capability
from toolkit.kernels.cuda.instructions import Word, element_of, load, with_element
from toolkit.kernels.cuda.strides import Walk, places
from toolkit.kernels.machine import as_float32, f32, fit, float32_bits, i32, i64, inlined, u32, u64
from toolkit.kernels.routes import Route
from toolkit.kernels.rules import MAGNITUDE32, Codec, float32_to_e8m0
from toolkit.kernels.scale_rules import Limits, Recipe, steps_of

Range = tuple[int, int]  # as `scale_rules.widened` keeps it: (low, high)
# The scales, the zero points, the global scale, and a flag to raise if a scale cannot be made.
# Those that a scheme does not use are UNUSED.
Stored = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# In place of an argument that is compiled out. An array or a tuple would slow each launch.
UNUSED: Any = 0


class Scheme(NamedTuple):
    """All that is compiled into a kernel."""

    recipe: Recipe
    codecs: tuple[Codec, ...]  # of the source, the target and the scales
    limits: Limits
    scale_route: Route  # from float32 to how a scale is stored if it is chosen here; else back
    zero_route: Route
    has_global_scale: bool
    size: int  # bytes in an element of the source
    target_size: int
    capability: Capability
    group: int = 1  # elements in a word
    is_strided: bool = False


class Steps(NamedTuple):
    read_word: Callable
    measure: Callable
    measure_word: Callable
    limits_in: Callable
    choose: Callable
    keep_scale: Callable
    stored_scale: Callable
    convert: Callable
    convert_word: Callable


@inlined
def _exponent(bits: int, _: Codec) -> int:
    """A chosen e8m0 scale is a power of two already, and needs no rounding."""
    return i32(bits) >> 23


@cache
def word_steps(scheme: Scheme) -> Steps:
    """Each is compiled into the kernels that call it, with the scheme's numbers as constants."""
    (a, b, c), recipe, group = scheme.codecs, scheme.recipe, scheme.group
    size, target_size, has_zeros = scheme.size, scheme.target_size, recipe.has_zeros
    has_global_scale, is_strided = scheme.has_global_scale, scheme.is_strided
    lowest, largest = scheme.limits.lowest, scheme.limits.largest
    recipe = recipe._replace(
        read=in_hardware(recipe.read, a, scheme.capability),
        write=in_hardware(recipe.write, b, scheme.capability),
    )
    if recipe.choose is not None and not has_global_scale:
        b = b._replace(nan_above=MAGNITUDE32)  # a NaN is an error here, so nothing looks for one
    measure_element, choose_scale, convert_element = steps_of(recipe)
    scale_rule, scale_codec = scheme.scale_route.rules[0], scheme.scale_route.codecs[0]
    if scale_rule is float32_to_e8m0:
        scale_rule = _exponent
    zero_rule, zero_codec = scheme.zero_route.rules[0], scheme.zero_route.codecs[0]

    @inlined
    def read_word(source: np.ndarray, i: int, walk: Walk) -> Word:
        return load(source, places(i, walk)[0] if is_strided else i)

    @inlined
    def measure(found: Range, word: Word, k: int) -> Range:
        return measure_element(found[0], found[1], element_of(word, k, size), a)

    @inlined
    def measure_word(found: Range, word: Word) -> Range:
        low, high = u32(found[0]), i32(found[1])
        for k in range(group):
            low, high = measure((low, high), word, k)
        return low, high

    @inlined
    def limits_in(stored: Stored) -> Limits:
        global_scale = as_float32(stored[2][0]) if has_global_scale else f32(1)
        return Limits(f32(lowest), f32(largest), global_scale)

    @inlined
    def choose(found: Range, limits: Limits) -> tuple[float, float]:
        return choose_scale(found[0], found[1], limits, c)

    @inlined
    def keep_scale(stored: Stored, at: int, scale: float, zero: float) -> None:
        scales, zeros, _, not_finite = stored
        scales[u64(at)] = fit(scale_rule(float32_bits(scale), scale_codec), scales)
        if has_zeros:
            zeros[u64(at)] = fit(zero_rule(float32_bits(zero), zero_codec), zeros)
        if scale != scale:
            not_finite[0] = 1

    @inlined
    def stored_scale(stored: Stored, at: int) -> tuple[float, float]:
        scale = as_float32(scale_rule(int(stored[0][u64(at)]), scale_codec))
        zero = as_float32(zero_rule(int(stored[1][u64(at)]), zero_codec)) if has_zeros else f32(0)
        return scale, zero

    @inlined
    def convert(word: Word, k: int, scale: float, zero: float, limits: Limits) -> int:
        return convert_element(element_of(word, k, size), scale, zero, limits, a, b)

    @inlined
    def convert_word(word: Word, scale: float, zero: float, limits: Limits) -> Word:
        result = i64(0), i64(0)
        for k in range(group):
            result = with_element(result, k, target_size, convert(word, k, scale, zero, limits))
        return result

    return Steps(
        read_word, measure, measure_word, limits_in,
        choose, keep_scale, stored_scale, convert, convert_word,
    )  # fmt: skip
