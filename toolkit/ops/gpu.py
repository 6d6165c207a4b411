"""One call on the GPU. Device tensors stay there; host arrays are sent over and fetched back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from toolkit.errors import refusal
from toolkit.kernels import cuda_driver as driver
from toolkit.kernels.cuda import Kernels
from toolkit.ops import arrays
from toolkit.ops.arrays import Shape, is_on_device
from toolkit.ops.device_arrays import DeviceArray, empty
from toolkit.ops.devices import Host


class Gpu(Host):
    """Work is queued on the first device input's stream. Any other stream is waited for."""

    def __init__(self, call: str, inputs: Sequence[Any]) -> None:
        driver.require(call)
        super().__init__(call)
        self.inputs = [self._adopt(x, f"input {k}") for k, x in enumerate(inputs)]
        if any(x.dtype.kind in "USTO" or x.dtype.hasobject for x in self.inputs):
            self.allow_text()
        resident = [x for x in self.inputs if isinstance(x, DeviceArray)]
        self._stays = bool(resident)
        self._stream = resident[0].stream if resident else 0
        self._library = arrays.library_of(resident[0].owner) if resident else "numba"
        self._results: Sequence[Any] = ()
        self.kernels = Kernels(self._stream)
        self._wait_for(resident)

    def _adopt(self, value: Any, name: str) -> Any:
        if is_on_device(value):
            return DeviceArray.of(self.call, value)
        return arrays.as_array(self.call, value, name)

    def _wait_for(self, tensors: Sequence[Any]) -> bool:
        others = {x.stream for x in tensors if isinstance(x, DeviceArray)} - {self._stream}
        for stream in others:
            driver.synchronize(stream)
        return bool(others)

    def allow_text(self) -> None:
        raise refusal(self.call, "a GPU has no strings or objects.", "Use device='cpu'.")

    def footprints(self) -> Sequence[np.ndarray]:
        return [x.footprint() if isinstance(x, DeviceArray) else x for x in self.outs]

    def _empty(self, shape: Shape, dtype: np.dtype) -> tuple[DeviceArray, Any]:
        return empty(self.call, shape, dtype, self._stream, self._library)

    def source(self, tensor: Any) -> Any:
        if isinstance(tensor, DeviceArray):
            return tensor.packed(self._stream, self._library)
        host = arrays.plain(tensor, self.call)
        sent, _ = self._empty(host.shape, host.dtype)
        driver.transfer(sent.address, host, self._stream, to_host=False)
        return sent

    def view(self, tensor: Any, index: tuple[slice, ...]) -> Any:
        if not isinstance(tensor, DeviceArray):
            return tensor[index]
        is_as_given = getattr(tensor.owner, "shape", None) == tensor.shape
        is_sliceable = is_as_given and self._library in ("torch", "cupy")
        if is_sliceable and DeviceArray.of(self.call, tensor.owner).dtype == tensor.dtype:
            return tensor.owner[index]
        return tensor.sliced(index)

    def targets(
        self, shapes: Sequence[Shape], dtype: np.dtype, outs: Any, inputs: Sequence[Any]
    ) -> list[Any]:
        dtype = arrays.native(dtype)
        if outs is None:
            made = [self._empty(shape, dtype) for shape in shapes]
            self._results = [result for _, result in made]
            return [memory for memory, _ in made]
        self._given = outs
        self.outs = [
            self._checked(out, shape, dtype) for out, shape in zip(outs, shapes, strict=True)
        ]
        self._wait_for(self.outs)
        read = [x.footprint() for x in inputs if isinstance(x, DeviceArray)]

        def is_direct(out: Any) -> bool:
            is_plain = isinstance(out, DeviceArray) and out.is_plain
            return is_plain and not any(np.may_share_memory(out.footprint(), x) for x in read)

        return [out if is_direct(out) else self._empty(out.shape, dtype)[0] for out in self.outs]

    def _checked(self, out: Any, shape: Shape, dtype: np.dtype) -> Any:
        if not is_on_device(out):
            return arrays.checked_out(self.call, out, shape, dtype)
        tensor = DeviceArray.of(self.call, out)
        arrays.check_fits(self.call, "out", tensor, shape, dtype)
        if not arrays.is_torch(out) and driver.interface(out)["data"][1]:
            raise refusal(self.call, "out is read-only.", "Pass a writable array.")
        return tensor

    def finish(self, written: Sequence[Any]) -> tuple[Any, ...]:
        if self._given is None:
            return tuple(self._results if self._stays else (x.copy_to_host() for x in written))
        for out, values in zip(self.outs, written, strict=True):
            if isinstance(out, np.ndarray):
                arrays.assign(out, values.copy_to_host())
            elif out is not values:
                self.kernels.restride(values, out, packing=False)
        if self._wait_for(self.outs):  # their own streams know nothing of our work
            driver.synchronize(self._stream)
        return tuple(self._given)
