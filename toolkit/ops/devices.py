"""Where one call runs: which kernels, in what memory, and how results get back to the caller."""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np

from toolkit.errors import one_of, refusal
from toolkit.kernels import cpu
from toolkit.kernels.routes import Route
from toolkit.on_demand import imported
from toolkit.ops import arrays
from toolkit.ops.arrays import Shape
from toolkit.ops.axes import slices


class Host:
    """One call on the CPU."""

    kernels: Any = cpu
    outs: Sequence[Any] = ()
    _given: Sequence[Any] | None = None

    def __init__(self, call: str) -> None:
        self.call = call

    def allow_text(self) -> None:
        """Refuse here, if this site cannot work on strings."""

    def footprints(self) -> Sequence[np.ndarray]:
        """The caller's `outs`, in a form of which NumPy can say whether they overlap."""
        return self.outs

    def source(self, tensor: Any, strided: bool = False) -> Any:
        """An input as a kernel needs it. `strided` says that the kernel takes any strides."""
        return tensor if strided else arrays.plain(tensor, self.call)

    def cast(self, source: Any, target: Any, route: Route) -> None:
        cpu.run_cast(source, target, route)

    def copy(self, whole: Any, pieces: Sequence[Any], axis: int, joining: bool) -> None:
        """Between a whole and its pieces. What is not plain bytes goes a piece at a time."""
        dtype, sources = whole.dtype, pieces if joining else [whole]
        if not dtype.hasobject and all(x.dtype == dtype and arrays.is_plain(x) for x in sources):
            cpu.run_copy(whole, pieces, prod(whole.shape[:axis]), joining)
            return
        places = slices(axis, [piece.shape[axis] for piece in pieces])
        for piece, index in zip(pieces, places, strict=True):
            arrays.assign(*((whole[index], piece) if joining else (piece, whole[index])))

    def scratch(self, shape: Shape, dtype: np.dtype) -> Any:
        """Memory for a kernel to write, which is not among the results."""
        return arrays.allocate(self.call, shape, dtype)

    def view(self, tensor: Any, index: tuple[slice, ...]) -> Any:
        return tensor[index]

    def targets(
        self, shapes: Sequence[Shape], dtype: np.dtype, outs: Any, inputs: Sequence[Any]
    ) -> list[Any]:
        """Memory for the kernels to write: the caller's `outs` where that is safe."""
        call, dtype = self.call, arrays.native(dtype)
        if outs is None:
            return [arrays.allocate(call, shape, dtype) for shape in shapes]
        self._given = outs
        self.outs = [
            arrays.checked_out(call, out, shape, dtype, f"out[{k}]" if call == "split" else "out")
            for k, (out, shape) in enumerate(zip(outs, shapes, strict=True))
        ]
        return [arrays.workspace(call, out, inputs) for out in self.outs]

    def finish(self, written: Sequence[Any]) -> tuple[Any, ...]:
        """The results for the caller."""
        if self._given is None:
            return tuple(written)
        for out, values in zip(self.outs, written, strict=True):
            if out is not values:
                arrays.assign(out, values)
        return tuple(self._given)


@cache
def gpu_module(call: str) -> Any:
    """`toolkit.ops.gpu`, if there is a GPU or the simulator to run on."""
    why = ""
    try:
        if imported("numba.cuda").is_available():
            return imported("toolkit.ops.gpu")
    except Exception as error:  # a broken driver or numba-cuda raises, where a missing one says no
        why = f" ({type(error).__name__}: {error})"
    raise refusal(
        call,
        f"Numba found no usable GPU{why}.",
        "Pass device='cpu' to work on the host. For a real GPU, install an NVIDIA driver and this "
        "package's cuda12 or cuda13 extra. For Numba's simulator, which needs no GPU, set "
        "NUMBA_ENABLE_CUDASIM=1 before Python starts.",
    )


def place(call: str, inputs: Sequence[Any], device: object) -> tuple[Host, list[Any]]:
    """The site of a call, and its inputs as arrays. With no `device`, the inputs decide."""
    if device is not None:
        one_of(call, "device", device, ("cpu", "cuda"))
    if device == "cuda" or (device is None and any(map(arrays.is_on_device, inputs))):
        site = gpu_module(call).Gpu(call, inputs)
        return site, site.inputs
    if len(inputs) == 1:
        return Host(call), [arrays.as_array(call, inputs[0])]
    return Host(call), [arrays.as_array(call, x, f"input {k}") for k, x in enumerate(inputs)]
