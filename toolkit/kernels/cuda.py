"""Runs the kernels on a CUDA stream: the twin of `cpu`. Tensors here have an `address`."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from math import gcd
from typing import Any

import numpy as np

from toolkit.kernels import cuda_driver as driver
from toolkit.kernels import cuda_loops as loops
from toolkit.kernels.cuda_loops import WIDEST
from toolkit.kernels.packing import group_shape
from toolkit.kernels.routes import Step, linked


class Kernels:
    """Each method is one launch, however many pieces there are, and does not wait for it."""

    def __init__(self, stream: int) -> None:
        self.stream = stream

    def _run(self, body: Any, constants: dict[str, Any], items: int, *arguments: Any) -> None:
        driver.launch(driver.kernel(body, **constants), items, self.stream, *arguments)

    def convert(self, source: Any, target: Any, steps: tuple[Step, ...]) -> None:
        if not source.size:
            return
        size, target_size = source.dtype.itemsize, target.dtype.itemsize
        group = WIDEST // max(size, target_size)
        is_aligned = not (source.address % (group * size) or target.address % (group * target_size))
        rules, codecs = linked(steps)
        widths = {"WIDTH": group * size, "TARGET_WIDTH": group * target_size}
        constants = {"SIZE": size, "TARGET_SIZE": target_size, **widths, **rules}
        groups = source.size // group * is_aligned
        addresses = source.address, target.address
        self._run(
            loops.cast, constants, groups or source.size, *addresses, groups, source.size, *codecs
        )

    def copy_pieces(self, whole: Any, pieces: Sequence[Any], rows: int, joining: bool) -> None:
        if not whole.nbytes:
            return
        addresses = [piece.address for piece in pieces if piece.nbytes]
        runs = [piece.nbytes // rows for piece in pieces if piece.nbytes]
        alignment = gcd(WIDEST, whole.address, *addresses)
        width = gcd(alignment, *runs)
        constants = {"WIDTH": width, "JOINING": int(joining)}
        if 2 <= len(runs) <= 4 and set(runs) == {width} and width < alignment == WIDEST:
            planes = tuple((addresses * 2)[:4])
            constants["LANES"] = len(runs)
            self._run(loops.shuffle, constants, rows * width // WIDEST, whole.address, rows, planes)
            return
        table = _table(self.stream, *zip([*addresses, 0], accumulate(runs, initial=0), strict=True))
        shape = whole.nbytes, sum(runs), table, len(runs)
        self._run(loops.copy_pieces, constants, whole.nbytes // width, whole.address, *shape)

    def regroup(self, source: Any, source_bits: int, target: Any, target_bits: int) -> None:
        shape = group_shape(source_bits, target_bits, 8)
        shape["WIDTH"] = gcd(WIDEST, source_bits, source.address)
        shape["TARGET_WIDTH"] = gcd(WIDEST, target_bits, target.address)
        ends = source.address, source.nbytes, target.address, target.nbytes
        self._run(loops.regroup, shape, source.nbytes // source_bits + 1, *ends)

    def restride(self, packed: Any, strided: Any, *, packing: bool) -> None:
        """Copy `strided` into the contiguous `packed`, or back."""
        if not packed.nbytes:
            return
        size = packed.dtype.itemsize
        width = gcd(WIDEST, size, strided.address, *strided.strides)
        axes = [*zip(strided.shape, strided.strides, strict=True), (size // width, width)]
        count, constants = packed.nbytes // width, {"WIDTH": width, "JOINING": int(packing)}
        where = packed.address, count, strided.address, _table(self.stream, *axes), len(axes)
        self._run(loops.restride, constants, count, *where)


def _table(stream: int, *pairs: tuple[int, int]) -> int:
    return driver.interface(_uploaded(pairs, stream, driver.device()))["data"][0]


@lru_cache(64)  # a loop meets the same addresses again, and freeing would make the GPU wait
def _uploaded(pairs: tuple[tuple[int, int], ...], stream: int, _device: Any) -> Any:
    host = np.array(pairs, np.int64)
    table = driver.empty(host.shape, host.dtype, stream)
    driver.transfer(driver.interface(table)["data"][0], host, stream, to_host=False)
    return table
