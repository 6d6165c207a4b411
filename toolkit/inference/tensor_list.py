"""One output of one batch, and the reusable memory that it lives in."""

import weakref
from collections.abc import Iterable, Iterator
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from toolkit.errors import brief, counted, refusal, whole_number
from toolkit.ops.arrays import Shape, as_array, assign, native


class _Memory(np.ndarray):
    """The memory itself, as a type of its own.

    A view's `base` skips over arrays of the view's own type. With this type below it, the lease is
    the base of every view that we hand out, so it lives exactly as long as one of them does.
    """


class Buffer:
    """A slot's memory for one output. It is replaced only when a batch does not fit."""

    def __init__(self) -> None:
        self._memory = _Memory(0)
        self._lease: weakref.ref[np.ndarray] | None = None

    def lend(self, size: int, dtype: np.dtype) -> tuple[np.ndarray, bool]:
        """Room for `size` elements, and whether a view of the last batch there is still alive."""
        if self._memory.dtype != dtype or self._memory.size < size:
            self._memory, self._lease = _Memory(size, dtype), None
        was_kept = self._lease is not None and self._lease() is not None
        lease = self._memory.view(np.ndarray)
        self._lease = weakref.ref(lease)
        return lease[:size], was_kept


class TensorList:
    """The samples of one output. They share a dtype, and may differ in shape.

    `samples` is an array with a leading sample axis, or a list of arrays.

    >>> ragged = TensorList([[1, 2, 3], [4]])
    >>> len(ragged), ragged.at(1).tolist(), ragged.is_dense_tensor()
    (2, [4], False)
    """

    def __init__(self, samples: Any, buffer: Buffer | None = None) -> None:
        # `parts` are copied in end to end. A dense batch comes as one, with one shape for all.
        if isinstance(samples, list | tuple | TensorList):
            parts = _sample_arrays(samples)
            self._shapes: list[Shape] = [part.shape for part in parts]
            self._count = len(parts)
        else:
            batch = _batch_array(samples)
            parts = [batch]
            self._shapes = [batch.shape[1:]]
            self._count = len(batch)
        self.dtype = _shared_dtype(parts)
        self._offsets = [0, *accumulate(part.size for part in parts)]
        flat, self.overwrote_a_view = (buffer or Buffer()).lend(self._offsets[-1], self.dtype)
        for part, start in zip(parts, self._offsets, strict=False):
            assign(flat[start : start + part.size].reshape(part.shape), part)
        self._flat: np.ndarray | None = flat
        self._is_dense = len(set(self._shapes)) <= 1

    def __len__(self) -> int:
        return self._count

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The batch's shape, with None for an extent in which the samples differ."""
        by_axis = zip(*self._shapes, strict=False)
        return len(self), *(lengths[0] if len(set(lengths)) == 1 else None for lengths in by_axis)

    def is_dense_tensor(self) -> bool:
        return self._is_dense

    def at(self, index: int) -> np.ndarray:
        """One sample, as a view of the slot. Copy it to keep it."""
        flat, index = self._readable(), whole_number("at", "the index", index)
        if not -len(self) <= index < len(self):
            raise refusal("at", f"there is no sample {index} among {counted(len(self), 'sample')}.")
        index %= len(self)
        if self._is_dense:
            shape = self._shapes[0]
            start = index * prod(shape)
        else:
            shape, start = self._shapes[index], self._offsets[index]
        return flat[start : start + prod(shape)].reshape(shape)

    __getitem__ = at

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.at, range(len(self)))

    def as_array(self) -> np.ndarray:
        """The whole batch, as a view of the slot. Copy it to keep it."""
        flat = self._readable()
        if not self._is_dense:
            raise refusal(
                "as_array",
                f"the samples differ in shape, {brief(self._shapes)}.",
                "Read each with .at(i), or pad them in step.",
            )
        sample_shape = self._shapes[0] if self._shapes else ()
        return flat.reshape(len(self), *sample_shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.as_array(), dtype, copy=copy)

    def release(self) -> None:
        self._flat = None

    def _readable(self) -> np.ndarray:
        if self._flat is None:
            raise refusal(
                "TensorList",
                "this batch was released, and its slot may hold another by now.",
                "Take .as_array().copy() before the next run() or release_outputs().",
            )
        return self._flat

    def __repr__(self) -> str:
        released = ", released" if self._flat is None else ""
        return f"TensorList(shape={self.shape}, dtype={self.dtype}{released})"


def _sample_arrays(samples: Iterable[Any]) -> list[np.ndarray]:
    arrays = [as_array("TensorList", x, f"sample {k}") for k, x in enumerate(samples)]
    if len({array.ndim for array in arrays}) > 1:
        raise refusal(
            "TensorList",
            "a list holds one output's samples, but these differ in rank, "
            f"{brief([array.shape for array in arrays])}.",
            "If they are several outputs, give them as a tuple.",
        )
    return arrays


def _batch_array(samples: Any) -> np.ndarray:
    batch = as_array("TensorList", samples, "the output")
    if batch.ndim == 0:
        raise refusal(
            "TensorList",
            f"{brief(samples)} has no sample axis.",
            "Give an array with one row for each sample, or a list of arrays.",
        )
    return batch


def _shared_dtype(parts: list[np.ndarray]) -> np.dtype:
    dtypes = {native(part.dtype) for part in parts} or {np.dtype(np.float32)}
    differ_only_in_length = {dtype.kind for dtype in dtypes} in ({"U"}, {"S"})  # strings or bytes
    if len(dtypes) > 1 and not differ_only_in_length:
        raise refusal(
            "TensorList",
            f"the samples are {' and '.join(sorted(map(str, dtypes)))}.",
            "Cast them to one dtype. If they are several outputs, give them as a tuple.",
        )
    widest = max(dtypes, key=lambda dtype: dtype.itemsize)
    # NumPy's strings of any length, kind "T", are kept as Python objects.
    return np.dtype(object) if widest.kind == "T" else widest
