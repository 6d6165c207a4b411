"""A few of an output's values: enough to know it again by sight, and small enough to keep."""

from typing import Any, NamedTuple

import numpy as np

from toolkit.errors import ToolkitError
from toolkit.formats import STRING, format_of
from toolkit.inference.outputs import describe
from toolkit.ops.arrays import as_array

MOST_ROWS, MOST_COLUMNS = 16, 28
FEW_ROWS = 8  # of a table with few columns, whose pattern is easier to know in large cells


class Thumbnail(NamedTuple):
    shape: str
    dtype: str
    values: np.ndarray | None = None  # a matrix; None if the output has no real numbers
    is_whole: bool = False  # whether `values` has every element


def thumbnail_of(output: Any) -> Thumbnail:
    """Evenly spaced values of the output's first matrix. Axes of length 1 do not count.

    >>> thumbnail_of(np.arange(6).reshape(1, 2, 3, 1)).values.tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    bare = Thumbnail(*describe(output))
    try:
        x = as_array("show.outputs", output)
    except ToolkitError:  # a map, or a ragged sequence
        return bare
    if not x.size or format_of(x.dtype) in (None, STRING):
        return bare
    matrix = np.atleast_2d(x.squeeze())
    matrix = matrix[(0,) * (matrix.ndim - 2)]
    rows, columns = matrix.shape
    most_rows = MOST_ROWS if columns > MOST_COLUMNS else FEW_ROWS
    values = matrix[np.ix_(_spaced(rows, most_rows), _spaced(columns, MOST_COLUMNS))]
    return bare._replace(values=values, is_whole=values.size == x.size)


def _spaced(length: int, most: int) -> np.ndarray:
    count = min(length, most)
    return np.arange(count) * length // count
