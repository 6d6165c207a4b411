"""What `follow` cannot take: tensors that it cannot read, and too much of anything."""

from typing import Any

from numpy.typing import NDArray

from tensorglass.saved_state import SavedState, memory_of
from toolkit.ops.arrays import is_on_device

# Each named tensor is copied in each of at least nine runs, and each line is traced.
MOST_ELEMENTS, MOST_TENSORS, MOST_LINES = 1 << 24, 1000, 50_000  # in one run
MOST_SAVED = 1 << 31  # bytes of weights and data, each of which is copied once
SMALLER = "Follow one block at a time, on a small input: a batch of 1 and a few tokens or pixels."


class CannotFollow(BaseException):
    """Ends a run. It is no Exception, since the user's `except Exception` must not catch it."""

    def __init__(self, cause: str, fix: str = SMALLER) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix


def cpu_memory_of(tensor: Any) -> NDArray[Any] | None:
    """As `memory_of`, but it stops at a tensor that the user can make readable."""
    if is_on_device(tensor):
        raise CannotFollow("a tensor is on a GPU", "Move the inputs and the module to the CPU.")
    if type(tensor).__name__.startswith("Uninitialized"):
        raise CannotFollow("a lazy layer has no weights yet", "Call the module once first.")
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
            raise CannotFollow(f"the weights and data in its reach pass {MOST_SAVED >> 30} GiB")
        return True

    return SavedState(*roots, should_copy=should_copy)
