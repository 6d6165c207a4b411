"""The pictures of a comparison: a row for each framework."""

from collections.abc import Callable, Sequence
from textwrap import shorten
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorglass.compare.frameworks import Trial
from tensorglass.compare.trials import cast_trials, cat_trials, split_trials
from tensorglass.explaining.closeness import differences
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, note, paragraph
from tensorglass.scene.grid import Cell
from tensorglass.scene.labels import exact, label, type_label, typed_shape
from tensorglass.scene.lettering import width_of
from tensorglass.scene.picture import Picture
from toolkit.errors import brief
from toolkit.ops.arrays import as_array
from toolkit.ops.axes import resolve_axis
from toolkit.ops.cat import listed

LEFT = 204  # the room for a framework's name and version
ROOM = theme.ROOM - LEFT - 8  # and that for its answer
MOST_CELLS = 16  # about as many of the narrowest as fit in that
CAST_DIGITS = 11  # every 32-bit integer in full, and every float32
LONGEST_ERROR = 240  # letters: three lines. The rest is left out, at the end of a word


def split(
    x: ArrayLike, parts: Any = None, *, sizes: Any = None, at: Any = None, every: int | None = None,
    axis: int | str = 0, layout: str | None = None,
) -> Picture:  # fmt: skip
    """A count goes to each library's own functions. So does a bare list, which they read apart."""
    array = as_array("compare.split", x)
    trials = split_trials(array, parts, sizes, at, every, axis, layout)

    def pieces(result: Sequence[np.ndarray]) -> Canvas:
        """The elements of a short vector's pieces, or else their shapes."""
        if array.ndim == 1 and sum(max(piece.size, 1) for piece in result) <= MOST_CELLS:
            cells: list[Cell | None] = []
            for number, piece in enumerate(result):
                texts = [label(value) for value in piece] or ["∅"]
                cells += [Cell(text, theme.piece_colour(number)) for text in texts]
                cells.append(None)
            lengths = f"lengths {[piece.size for piece in result]}"
            return _strip(cells, _width(cells)).below(note(lengths), 2)
        shapes = [Cell(brief(p.shape), theme.piece_colour(k)) for k, p in enumerate(result)]
        dim = resolve_axis("compare.split", axis, layout, array.shape)
        return _to_scale(shapes, [piece.shape[dim] for piece in result])

    return _picture(f"Split {typed_shape(array)} in each framework", trials, pieces)


def cat(tensors: Sequence[ArrayLike], axis: int | str = 0, *, layout: str | None = None) -> Picture:
    """Shows who promotes mixed dtypes, and who lets a wrong shape through."""
    arrays = [as_array("compare.cat", x, f"input {k}") for k, x in enumerate(listed(tensors))]
    trials = cat_trials(arrays, axis, layout)

    def joined(result: Sequence[np.ndarray]) -> Canvas:
        cells = [Cell(exact(value)) for value in result[0].flat[:24]]  # more than ever fit
        return _strip(cells, _width(cells)).below(note(typed_shape(result[0])), 2)

    given = " and ".join(map(typed_shape, arrays[:3])) + (" and more" if len(arrays) > 3 else "")
    return _picture(f"Concatenate {given}", trials, joined)


def cast(
    x: ArrayLike,
    to: object,
    *,
    saturate: bool = True,
    round_mode: str = "up",
    opset: int | None = None,
) -> Picture:
    """Marks each element that differs from the spec's. Of many elements, those come first."""
    array = as_array("compare.cast", x)
    trials, undefined = cast_trials(array, to, saturate, round_mode, opset)
    answers = [trial.result[0] for trial in trials if trial.result]
    spec_answer = trials[0].result[0] if trials[0].result else None

    def unlike_the_spec(answer: np.ndarray) -> np.ndarray:
        if spec_answer is None:
            return np.zeros(array.size, bool)
        return differences(answer, spec_answer).ravel()

    def text(tensor: np.ndarray, place: int) -> str:
        return label(tensor.flat[place], CAST_DIGITS)

    is_disputed = np.zeros(array.size, bool)
    for answer in answers:
        is_disputed |= unlike_the_spec(answer)
    disputed = np.flatnonzero(is_disputed)[:MOST_CELLS].tolist()
    places = list(dict.fromkeys([*disputed, *range(min(array.size, MOST_CELLS))]))
    width = _width([Cell(f"✗ {text(tensor, k)}") for tensor in (array, *answers) for k in places])
    places = sorted(places[: int(ROOM // width)])

    def values(result: Sequence[np.ndarray]) -> Canvas:
        is_wrong = unlike_the_spec(result[0]) & ~undefined.ravel()
        cells = []
        for k in places:
            if undefined.flat[k]:
                sign, fill = "? ", theme.FATES["undefined"][1]
            elif is_wrong[k]:
                sign, fill = "✗ ", theme.ALARM_FILL
            else:
                sign, fill = "", theme.PLAIN
            cells.append(Cell(sign + text(result[0], k), fill, key=Key("x", k)))
        strip = _strip(cells, width)
        if len(places) < array.size:
            count = f"{is_wrong.sum():,} of {array.size:,} differ; {len(places)} are drawn"
            strip.below(note(count), 2)
        return strip

    source = Canvas()
    source.text(8, 12, "x", face="bold")
    given = [Cell(text(array, k), theme.PAPER, theme.RULE, Key("x", k)) for k in places]
    source.paste(_strip(given, width), LEFT, 0)
    for k in places:
        said = [f"{trial.framework} {text(trial.result[0], k)}" for trial in trials if trial.result]
        source.notes[Key("x", k)] = f"{exact(array.flat[k])} gives: {', '.join(said)}"
    remark = ""
    if undefined.any():
        remark = (
            f" ONNX leaves {undefined.sum():,} of these undefined, marked ?: there any answer is "
            "allowed, and the first row is our own choice."
        )
    target = brief(to) if spec_answer is None else type_label(spec_answer.dtype)
    title = f"Cast {typed_shape(array)} to {target} in each framework"
    return _picture(title, trials, values, source, remark)


def _width(cells: Sequence[Cell | None]) -> float:
    return min(200, max([20, *(width_of(c.label, theme.BODY) for c in cells if c)]) + 12)


def _strip(cells: Sequence[Cell | None], width: float) -> Canvas:
    """Cells in a line, as many as fit. None is a gap."""
    canvas, x = Canvas(), 0.0
    for cell in cells:
        if cell is None:
            x += 7
        elif x + width > ROOM:
            canvas.text(x, 12, "…", theme.SMALL)
            break
        else:
            canvas.cell(x, 0, width, *cell)
            x += width
    return canvas


def _to_scale(cells: Sequence[Cell], lengths: Sequence[int]) -> Canvas:
    """Each cell has room for its label, and a share of the rest that goes by its length."""
    least = _width(cells)
    spare = ROOM - least * len(cells)
    if spare < 0:
        return _strip(cells, least)
    canvas = Canvas()
    for cell, length in zip(cells, lengths, strict=True):
        left = canvas.width + 2 if canvas.marks else 0
        canvas.cell(left, 0, least + spare * length / (sum(lengths) or 1), *cell)
    return canvas


def _picture(
    title: str, trials: Sequence[Trial], draw: Callable[[Sequence[np.ndarray]], Canvas],
    drawing: Canvas | None = None, remark: str = "",
) -> Picture:  # fmt: skip
    """A row for each trial, under what `drawing` already has. `draw` draws one trial's result."""
    drawing = drawing or Canvas()
    for trial in trials:
        drawing.below(_row(trial, draw, is_spec=trial is trials[0]), 7)
    differing = list(dict.fromkeys(trial.framework for trial in trials if trial.agrees is False))
    if differing:
        caption = f"Unlike the ONNX spec here: {', '.join(differing)}."
    elif trials[0].result is None:
        caption = "All agree here: none that was tried accepts this."
    else:
        caption = "All agree where ONNX has a rule." if remark else "All agree here."
    return Picture(title, drawing, caption + remark, tuple(trials))


def _row(trial: Trial, draw: Callable[[Sequence[np.ndarray]], Canvas], *, is_spec: bool) -> Canvas:
    """The framework and its verdict on the left; its line of code and its answer on the right."""
    row, differs = Canvas(), trial.agrees is False
    row.line([(0, 0), (theme.ROOM, 0)], theme.RULE, 0.8)
    row.text(8, 16, trial.framework, face="bold")
    if differs:
        row.text(LEFT - 14, 36, "≠ differs", theme.SMALL, theme.ALARM, "bold", align=1)
    elif trial.agrees and not is_spec:
        row.text(LEFT - 14, 36, "= agrees", theme.SMALL, theme.MUTED, align=1)
    row.paste(paragraph(trial.basis, theme.SMALL, theme.MUTED, room=LEFT - 90), 8, 27)
    row.text(LEFT, 16, trial.code, theme.SMALL, face="code", room=ROOM)
    if trial.result is None:
        words = trial.refusal if trial.agrees is None else f"refused: {trial.refusal}"
        words = shorten(words, LONGEST_ERROR, placeholder=" …")
        row.paste(paragraph(words, theme.SMALL, theme.MUTED, room=ROOM), LEFT, 28)
    else:
        row.paste(draw(trial.result), LEFT, 28)
    if differs:
        row.add(Box(0, 5, 4, row.height - 5, theme.ALARM))
    return row
