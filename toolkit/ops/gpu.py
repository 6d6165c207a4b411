"""One call on the GPU. Device tensors stay there; host arrays are sent over and fetched back."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from toolkit.errors import refusal
from toolkit.kernels import cuda
from toolkit.kernels.cuda import driver
from toolkit.kernels.routes import Route
from toolkit.ops import arrays
from toolkit.ops.arrays import Shape, is_on_device, library_of
from toolkit.ops.axes import slices
from toolkit.ops.device_arrays import DeviceArray, check_gpu, current_stream, empty
from toolkit.ops.devices import Host

MOST_STRIDED_PIECES = 32  # past this, a launch for each costs more than a second pass


class Gpu(Host):
    """Work is queued where the first device input's library would queue it.

    Any other stream that holds a tensor is waited for, and then waits for us, since it may go on
    to change that tensor or reuse its memory.
    """

    kernels = cuda

    def __init__(self, call: str, inputs: Sequence[Any]) -> None:
        super().__init__(call)
        self._gpu = driver.gpu_number()
        self.inputs = [self._adopt(x, f"input {k}") for k, x in enumerate(inputs)]
        if any(x.dtype.kind in "USTO" or x.dtype.hasobject for x in self.inputs):
            self.allow_text()
        resident = [x for x in self.inputs if isinstance(x, DeviceArray)]
        self._stays_on_device = bool(resident)
        self._library = library_of(resident[0].owner) if resident else "numba"
        self._stream = current_stream(self._library) or (
            resident[0].stream if resident else driver.Stream()
        )
        self._results: list[Any] = []
        self._must_wait = any(hasattr(x.owner, "block_until_ready") for x in resident)
        self.wait_for(resident)

    def _adopt(self, value: Any, name: str) -> Any:
        if not is_on_device(value):
            return arrays.as_array(self.call, value, name)
        if driver.IS_SIMULATED and library_of(value) in ("torch", "cupy"):
            cause = "the simulator cannot read a real GPU."
            raise refusal(self.call, cause, "Unset NUMBA_ENABLE_CUDASIM, or pass device='cpu'.")
        tensor = DeviceArray.of(self.call, value)
        check_gpu(self.call, tensor, self._gpu)
        return tensor

    def wait_for(self, tensors: Sequence[Any]) -> None:
        others = {x.stream.handle: x.stream for x in tensors if isinstance(x, DeviceArray)}
        others.pop(self._stream.handle, None)
        for stream in others.values():
            driver.synchronize(stream)
            self._must_wait = True

    def allow_text(self) -> None:
        raise refusal(self.call, "a GPU has no strings or objects.", "Use device='cpu'.")

    def footprints(self) -> Sequence[np.ndarray]:
        if all(isinstance(x, DeviceArray) for x in self.outs):
            spans = sorted(x.bounds() for x in self.outs)
            if all(a[1] <= b[0] for a, b in pairwise(spans)):
                return []  # plainly apart, which is the usual case
        return [x.footprint() if isinstance(x, DeviceArray) else x for x in self.outs]

    def _empty(self, shape: Shape, dtype: np.dtype) -> tuple[DeviceArray, Any]:
        return empty(self.call, shape, dtype, self._stream, self._library, self._gpu)

    def scratch(self, shape: Shape, dtype: np.dtype) -> DeviceArray:
        return self._empty(shape, dtype)[0]

    def source(self, tensor: Any, strided: bool = False) -> DeviceArray:
        if isinstance(tensor, DeviceArray):
            tensor = tensor.on(self._stream)
            return tensor if strided and tensor.is_aligned else tensor.packed()
        host = arrays.plain(tensor, self.call)
        sent = self.scratch(host.shape, host.dtype)
        driver.transfer(sent.address, host, self._stream, to_host=False)
        return sent

    def cast(self, source: Any, target: Any, route: Route) -> None:
        source = self.source(source, strided=True)
        (cuda.run_cast if source.is_plain else cuda.run_strided)(source, target, route)

    def copy(self, whole: Any, pieces: Sequence[Any], axis: int, joining: bool) -> None:
        """One launch for contiguous tensors. A strided one takes a launch for each piece."""
        as_they_lie = len(pieces) <= MOST_STRIDED_PIECES
        if joining:
            pieces = [self.source(piece, strided=as_they_lie) for piece in pieces]
        else:
            whole = self.source(whole, strided=as_they_lie)
        if all(x.is_plain for x in (whole, *pieces)):
            cuda.run_copy(whole, pieces, prod(whole.shape[:axis]), joining)
            return
        places = slices(axis, [piece.shape[axis] for piece in pieces])
        for piece, index in zip(pieces, places, strict=True):
            if joining:
                whole.sliced(index).assign(piece)
            else:
                piece.assign(whole.sliced(index))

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
        """Device memory to write. An `out` serves as it is if contiguous and apart from inputs."""
        dtype = arrays.native(dtype)
        if outs is None:
            made = [self._empty(shape, dtype) for shape in shapes]
            self._results += [result for _, result in made]
            return [memory for memory, _ in made]
        self._given = outs
        self.outs = [
            self._checked(out, shape, dtype) for out, shape in zip(outs, shapes, strict=True)
        ]
        self.wait_for(self.outs)
        read = [x.bounds() for x in inputs if isinstance(x, DeviceArray)]

        def workspace(out: Any) -> DeviceArray:
            if isinstance(out, DeviceArray) and out.is_plain:
                start, stop = out.address, out.address + out.nbytes
                if not any(low < stop and start < high for low, high in read):
                    return out.on(self._stream)
            return self.scratch(out.shape, dtype)

        return [*map(workspace, self.outs)]

    def _checked(self, out: Any, shape: Shape, dtype: np.dtype) -> Any:
        if not is_on_device(out):
            return arrays.checked_out(self.call, out, shape, dtype)
        arrays.refuse_lazy_bits(self.call, out)
        tensor = self._adopt(out, "out")
        arrays.check_fits(self.call, "out", tensor, shape, dtype)
        is_foreign = not hasattr(out, "__cuda_ndarray__") and not arrays.is_torch(out)
        if is_foreign and driver.interface(out)["data"][1]:
            raise refusal(self.call, "out is read-only.", "Pass a writable array.")
        return tensor

    def wait(self) -> None:
        driver.synchronize(self._stream)

    def finish(self, written: Sequence[Any]) -> tuple[Any, ...]:
        if self._given is None and not self._stays_on_device:
            return tuple(x.copy_to_host() for x in written)
        for out, values in zip(self.outs, written, strict=False):
            if isinstance(out, np.ndarray):
                arrays.assign(out, values.copy_to_host())
            elif out.address != values.address:
                out.assign(values)
        if self._must_wait:
            self.wait()
        return tuple(self._results if self._given is None else self._given)
