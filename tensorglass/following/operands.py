"""Notes on a step what its statement read. The names of axes and the warnings go by that."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorglass.explaining.closeness import number_format
from tensorglass.following.recording import Making, Snapshot, holds_numbers
from tensorglass.following.steps import CONSTANT, FlowStep
from tensorglass.nesting import is_tensor
from tensorglass.saved_state import memory_of


def note_making(step: FlowStep, making: Making, step_of: Callable[[int], FlowStep | None]) -> None:
    """`step_of` finds an earlier step by the id of its tensor."""
    step.expression = making.statement.expression
    ids = (id(x.tensor if isinstance(x, Snapshot) else x) for x in making.operands)
    step.operands = [found for found in map(step_of, dict.fromkeys(ids)) if found]
    if not np.isfinite(step.values).all():
        read = list(_arrays(making.operands))
        is_masked = making.is_arithmetic and _is_masked(step.values, read)
        step.reads_non_finite = is_masked or not all(np.isfinite(x).all() for x in read)

    # Constants, such as positions, have no origins. So a cast of them is known by doing it again.
    if step.kind != "computed" or making.is_arithmetic or (step.origins != CONSTANT).any():
        return
    for before in _arrays(making.operands):
        if _is_cast_of(before, step.values):
            step.kind, step.cast_from = "cast", before.copy()
            return
    if "arange(" in step.expression and _is_cast_of(np.arange(step.values.size), step.values):
        step.cast_from = np.arange(step.values.size)


def _arrays(operands: list[Any]) -> Iterator[NDArray[Any]]:
    for operand in operands:
        if isinstance(operand, Snapshot):
            yield operand.values
        elif not is_tensor(operand):
            yield np.array(operand)
        elif (memory := memory_of(operand)) is not None and holds_numbers(memory):
            yield memory


def _is_masked(values: NDArray[Any], operands: list[NDArray[Any]]) -> bool:
    """Many masks hold the type's lowest value in place of -inf, and a sum may tip that over."""
    lowest = number_format(values).lowest
    is_only_downward = (np.isfinite(values) | (values == -np.inf)).all()
    return bool(is_only_downward) and any((x.astype(complex) == lowest).any() for x in operands)


def _is_cast_of(before: NDArray[Any], after: NDArray[Any]) -> bool:
    if before.dtype == after.dtype or before.size != after.size or before.dtype.kind == "c":
        return False
    return np.array_equal(before.ravel().astype(float).astype(after.dtype), after.ravel())
