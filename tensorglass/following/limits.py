"""What `follow` cannot take: tensors that it cannot read, and too much of anything."""

from typing import Any

from numpy.typing import NDArray

from tensorglass.saved_state import SavedState, memory_of
from toolkit.ops.arrays import is_on_device

MOST_SAVED = 1 << 31  # bytes of weights and data, each of which is copied


class Stopped(BaseException):
    """Ends a run that is past a limit. The user's `except Exception` must not catch it."""


def cpu_memory_of(tensor: Any) -> NDArray[Any] | None:
    """As `memory_of`, but it stops at a tensor that the user can make readable."""
    if is_on_device(tensor):
        raise Stopped("a tensor is on a GPU", "Move the inputs and the module to the CPU.")
    if type(tensor).__name__.startswith("Uninitialized"):
        raise Stopped("a lazy layer has no weights yet", "Call the module once first.")
    return memory_of(tensor)


def save_within_limit(*roots: object) -> SavedState:
    saved_bytes = 0

    def should_copy(tensor: Any) -> bool:
        nonlocal saved_bytes
        memory = cpu_memory_of(tensor)
        if memory is None or not memory.flags.writeable:
            return False
        saved_bytes += memory.nbytes
        if saved_bytes > MOST_SAVED:
            raise Stopped(f"the weights and data in its reach pass {MOST_SAVED >> 30} GiB")
        return True

    return SavedState(*roots, should_copy=should_copy)
