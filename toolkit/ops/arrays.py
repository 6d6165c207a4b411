"""Turns what a user passes into arrays, and checks `out=`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from toolkit.errors import ToolkitError, brief, refusal
from toolkit.formats import FORMATS, format_of, type_name
from toolkit.kernels.pool import BYTES_WORTH_A_THREAD, spread

Shape = tuple[int, ...]
LAST_EXACT_INTEGER = 2**53  # in a float64
EXTENT_WORTH_SHARING = 8  # a shorter axis would give threads unequal shares


def index_of(flat: int | np.integer, shape: Shape) -> tuple[int, ...]:
    """In plain ints, since NumPy's own print as `np.int64(3)`."""
    return tuple(map(int, np.unravel_index(flat, shape)))


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def library_of(value: object) -> str:
    return "torch" if is_torch(value) else type(value).__module__.partition(".")[0]


def is_on_device(value: Any) -> bool:
    if type(value) is np.ndarray:
        return False
    if hasattr(value, "__cuda_ndarray__"):
        return True
    if is_torch(value):
        return value.is_cuda
    try:
        return hasattr(value, "__cuda_array_interface__")
    except (RuntimeError, TypeError):  # JAX, for a type that the interface has no name for
        return False


def as_array(call: str, value: Any, name: str = "the input") -> np.ndarray:
    """`value` as a NumPy array: on the same memory where it can be, and copied from a device."""
    if type(value) is np.ndarray:
        return value
    if value is None or isinstance(value, Mapping | set) or hasattr(value, "__next__"):
        raise refusal(call, f"{name} is {brief(value)}.", "Pass an array, a tensor or a list.")
    if hasattr(type(value), "bits_per_value"):
        cause = f"{name} is a Quantized, whose values mean nothing without their scales."
        raise refusal(call, cause, "Dequantise first, with tk.dequantize, or pass its .values.")
    try:
        _refuse_holes(call, name, value)
        if is_torch(value):
            return _from_torch(value)
        if hasattr(value, "copy_to_host"):
            return value.copy_to_host()
        if library_of(value) == "cupy":
            return value.get()
        array = np.asarray(value)
    except ToolkitError:
        raise
    except (TypeError, ValueError, RuntimeError, OverflowError, MemoryError) as error:
        raise refusal(
            call,
            f"{name} is not one rectangular tensor: {str(error).rstrip('.')}.",
            "Pass a dense array, or lists of equal length.",
        ) from None
    is_mixed = isinstance(value, list | tuple | range) or library_of(value) == "pandas"
    if (
        is_mixed
        and array.dtype.kind in "fc"
        and np.fmax.reduce(abs(array), None, initial=0) >= LAST_EXACT_INTEGER
    ):
        return _with_long_integers(call, name, value, array)
    return array


class MixedNumbers(ToolkitError):
    """No one type holds them all. `cast` can still take its `items` one type at a time."""

    items: np.ndarray


def _with_long_integers(call: str, name: str, value: Any, floats: np.ndarray) -> np.ndarray:
    """NumPy has made floats of a list, which may have cost a long integer its last digits."""
    items = np.array(value.astype(object) if hasattr(value, "astype") else value, object)
    wholes = [int(item) for item in items.flat if np.asarray(item).dtype.kind in "iub"]
    if len(wholes) == items.size and min(wholes) >= 0:
        return items.astype(np.uint64)
    if len(wholes) < items.size and all(float(whole) == whole for whole in wholes):
        return floats
    cause = f"no one type holds {brief(max(wholes, key=abs))} and the other numbers in {name}."
    plain_error = refusal(call, cause, "Say which you want, with tk.cast.")
    error = MixedNumbers(*plain_error.args)
    vars(error).update(vars(plain_error), items=items)
    raise error


def _refuse_holes(call: str, name: str, value: Any) -> None:
    """NumPy would put a number where a mask or pandas says that there is none."""
    if isinstance(value, list | tuple):
        if not {*map(type, value)} <= {int, float, bool, str}:
            for item in value:
                _refuse_holes(call, name, item)
    elif isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise refusal(call, f"{name} has a mask, which would be lost.", "Use its .filled().")
    elif library_of(value) == "pandas":
        missing = sys.modules["pandas"].NA
        items = value.astype(object) if hasattr(value, "astype") else value
        if any(item is missing for item in np.asarray(items, object).flat):
            raise refusal(call, f"{name} has a missing value, pd.NA.", "Use its .fillna().")


def refuse_lazy_bits(call: str, out: object, name: str = "out") -> None:
    if is_torch(out) and (out.is_conj() or out.is_neg()):  # type: ignore[attr-defined]
        cause = f"{name} is a conjugated or negated view, which cannot be written in place."
        raise refusal(call, cause, "Pass a plain tensor, such as torch.empty(shape).")


def _from_torch(tensor: Any) -> np.ndarray:
    torch = sys.modules["torch"]
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    fmt = FORMATS.get(str(tensor.dtype).removeprefix("torch."))
    if fmt is None or not fmt.is_float or fmt.bits > 16:
        return tensor.numpy()
    return tensor.view(torch.int16 if fmt.bits == 16 else torch.uint8).numpy().view(fmt.dtype)


def to_torch(array: np.ndarray) -> Any:
    """A torch tensor on the same memory, if torch has the type."""
    import torch

    fmt = format_of(array.dtype)
    if fmt is None or not fmt.is_narrow:
        return torch.from_numpy(array)
    if fmt.bits < 8:
        raise TypeError(f"torch does not compute with {array.dtype.name}")
    words = torch.from_numpy(array.view(np.int16 if array.itemsize == 2 else np.uint8))
    return words.view(getattr(torch, array.dtype.name))


def native(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_plain(array: np.ndarray) -> bool:
    """Whether a kernel can read the array's memory as it lies."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype.isnative


def plain(array: np.ndarray, call: str = "copy") -> np.ndarray:
    if is_plain(array):
        return array
    copy = allocate(call, array.shape, native(array.dtype))
    assign(copy, array)
    return copy


def assign(target: np.ndarray, source: np.ndarray) -> None:
    """Copy across any strides and byte orders, keeping every bit."""
    if source.dtype != target.dtype and type_name(source.dtype) == "bfloat16":
        # ml_dtypes ignores a byte order.
        target, source = (a.view(a.dtype.byteorder + "u2") for a in (target, source))
    if target.nbytes < BYTES_WORTH_A_THREAD or target.dtype.hasobject or not target.ndim:
        target[...] = source
        return
    axis = next((k for k, n in enumerate(target.shape) if n >= EXTENT_WORTH_SHARING), 0)
    to, out_of = target.swapaxes(0, axis), source.swapaxes(0, axis)
    spread(lambda a, b: np.copyto(to[a:b], out_of[a:b]), len(to), 2 * target.nbytes)


def allocate(call: str, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise refusal(
            call,
            f"a {type_name(dtype)} tensor of shape {brief(tuple(shape))} does not fit in memory.",
            "Work on a part of it at a time.",
        ) from None


def checked_out(
    call: str, out: Any, shape: Shape, dtype: np.dtype, name: str = "out"
) -> np.ndarray:
    if not isinstance(out, np.ndarray) and not (is_torch(out) and out.device.type == "cpu"):
        raise refusal(
            call,
            f"{name} is a {type(out).__name__}, which cannot be written in place.",
            f"Pass np.empty({shape}, '{dtype}').",
        )
    refuse_lazy_bits(call, out, name)
    array = as_array(call, out, name)
    check_fits(call, name, array, shape, dtype)
    if not array.flags.writeable:
        raise refusal(call, f"{name} is read-only.", "Pass a writable array, such as its copy.")
    return array


def check_fits(call: str, name: str, out: Any, shape: Shape, dtype: np.dtype) -> None:
    if out.shape != shape or (out.dtype != dtype and native(out.dtype) != dtype):
        raise refusal(
            call,
            f"{name} is {out.dtype} of shape {out.shape}, but the result is {dtype} of shape "
            f"{shape}.",
            f"Pass np.empty({shape}, '{dtype}').",
        )
    stands_still = 0 in out.strides and 0 not in shape
    if stands_still and any(s == 0 and n > 1 for s, n in zip(out.strides, shape, strict=True)):
        raise refusal(
            call, f"{name} is broadcast, so its elements share memory.", "Pass a copy of it."
        )


def workspace(call: str, out: np.ndarray, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """Where a kernel may write: `out`, or a stand-in if it is strided or overlaps an input."""
    if is_plain(out) and not any(np.may_share_memory(out, source) for source in inputs):
        return out
    return allocate(call, out.shape, native(out.dtype))
