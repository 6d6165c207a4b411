"""The CUDA kernel of quantize and dequantize: a thread for each block."""

from functools import cache

import numpy as np
from numba import cuda

from toolkit.kernels.cuda.driver import Kernel, Tensor, launch, words
from toolkit.kernels.machine import as_float32, f32, fit, float32_bits, i32, u32
from toolkit.kernels.rules import Codec
from toolkit.kernels.scale_rules import Limits, Recipe
from toolkit.kernels.scaled import Layout, as_limits, steps_of

LONGEST_BLOCK = 256  # for one thread


@cache
def scaled_kernel(recipe: Recipe, codecs: tuple[Codec, ...]) -> Kernel:
    (measure, choose, convert), has_zeros, (a, b, c) = steps_of(recipe), recipe.has_zeros, codecs
    chooses, converts = recipe.choose is not None, recipe.apply is not None

    @cuda.jit
    def scale_blocks(
        source: np.ndarray, target: np.ndarray, scales: np.ndarray, zeros: np.ndarray,
        numbers: tuple[float, ...], layout: Layout,
    ) -> None:  # fmt: skip
        limits, (length, inner, block) = as_limits(numbers), layout
        blocks = -(-length // block)
        for k in range(cuda.grid(1), len(scales), cuda.gridsize(1)):
            outer, along = k // inner // blocks, k // inner % blocks * block
            start, count = (outer * length + along) * inner + k % inner, min(block, length - along)
            if chooses:
                found = u32(0), i32(0)
                for i in range(count):
                    found = measure(found[0], found[1], source[start + i * inner], a)
                scale, zero = choose(found[0], found[1], limits, c)
                scales[k] = fit(float32_bits(scale), scales)
                if has_zeros:
                    zeros[k] = fit(float32_bits(zero), zeros)
            if converts:
                scale, zero = as_float32(scales[k]), as_float32(zeros[k]) if has_zeros else f32(0)
                for i in range(count):
                    at = start + i * inner
                    target[at] = fit(convert(source[at], scale, zero, limits, a, b), target)

    return scale_blocks


def run_scaled(
    source: Tensor, target: Tensor, scales: Tensor, zeros: Tensor,
    recipe: Recipe, limits: Limits, codecs: tuple[Codec, ...], layout: Layout,
) -> None:  # fmt: skip
    tensors = source, target, scales, zeros if zeros.size else scales
    arrays = [words(x.address, x.nbytes, x.dtype.itemsize) for x in tensors]
    kernel = scaled_kernel(recipe, codecs)
    launch(kernel, scales.size, target.stream, *arrays, tuple(map(float, limits)), layout)
