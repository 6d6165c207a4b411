"""The GPU as a place to time things: beside torch, CuPy and a device-to-device copy."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from math import prod
from typing import Any

import numpy as np

from tensorglass.bench import contenders
from tensorglass.bench.clock import median_seconds
from tensorglass.bench.contenders import Contender, Ways
from toolkit.kernels.cuda import driver
from toolkit.on_demand import imported
from toolkit.ops.arrays import as_array, to_torch
from toolkit.ops.cat import cat
from toolkit.ops.device_arrays import DeviceArray
from toolkit.ops.gpu import Gpu

QUEUED = 1 if driver.IS_SIMULATED else 10  # calls between waits, so that Python's share overlaps


class GpuBench:
    def __init__(self) -> None:
        self._site = Gpu("bench", [])
        self.peers: dict[str, Contender] = {}
        self.setting = "Numba's simulator, whose times say nothing about a GPU"
        if not driver.IS_SIMULATED:
            self.setting = driver.gpu_name()
            if find_spec("torch") and imported("torch").cuda.is_available():
                self.peers["torch"] = contenders.with_torch
            if find_spec("cupy"):
                self.peers["CuPy"] = partial(contenders.with_numpy, library=imported("cupy"))

    def send(self, name: str, array: np.ndarray) -> Any:
        if name == "torch":
            return to_torch(array).cuda()
        return imported("cupy").asarray(array) if name == "CuPy" else self._site.source(array)

    def with_quick_allocator(self, x: DeviceArray) -> Any:
        """As torch's, if there is torch. Numba asks the driver for each result, which is slow."""
        return imported("torch").from_dlpack(x) if "torch" in self.peers else x

    def fetch(self, array: Any) -> np.ndarray:
        return as_array("bench", array)

    def time(self, call: Callable[[], Any], repeats: int) -> float:
        def queue() -> None:
            for _ in range(QUEUED):
                call()
            driver.synchronize()

        return median_seconds(queue, repeats) / QUEUED

    def plain_copy(self, traffic: int) -> Ways:
        make = partial(driver.empty, (traffic // 2,), np.dtype(np.uint8), driver.Stream())
        source, target = make(), make()
        return partial(target.copy_to_device, source), lambda: make().copy_to_device(source)


def repeated(sample: np.ndarray, shape: tuple[int, ...]) -> DeviceArray:
    """A device tensor that repeats `sample`. Filling it there is quicker than sending it."""
    site, size = Gpu("bench", []), prod(shape)
    sent = site.source(sample[:size])
    whole = site.scratch(shape, sample.dtype)
    flat = replace(whole, shape=(size,), strides=sent.strides)
    rest = sent.sliced((slice(0, size % sent.size),))
    cat([sent] * (size // sent.size) + [rest], out=flat)
    return whole
