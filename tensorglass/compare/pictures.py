"""The pictures of a comparison: a row for each framework."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorglass.compare.frameworks import Trial
from tensorglass.compare.trials import cast_trials, cat_trials, split_trials
from tensorglass.explaining.closeness import differences
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, note, paragraph
from tensorglass.scene.grid import Cell
from tensorglass.scene.labels import exact, label, typed_shape
from tensorglass.scene.lettering import fitted, width_of
from tensorglass.scene.picture import Picture
from toolkit.errors import brief
from toolkit.ops.arrays import as_array
from toolkit.ops.cat import listed

LEFT = 204
ROOM = theme.ROOM - LEFT - 8


def split(
    x: ArrayLike, parts: Any = None, *, sizes: Any = None, at: Any = None, every: int | None = None,
    axis: int | str = 0, layout: str | None = None,
) -> Picture:  # fmt: skip
    """A count goes to each library's own functions. So does a bare list, which they read apart."""
    array = as_array("compare.split", x)
    trials = split_trials(array, parts, sizes, at, every, axis, layout)

    def pieces(result: Sequence[np.ndarray]) -> Canvas:
        if array.ndim == 1 and sum(max(piece.size, 1) for piece in result) <= 16:
            groups = [[label(value) for value in piece] or ["∅"] for piece in result]
            cells = [
                Cell(text, theme.piece_colour(k)) if text else None
                for k, group in enumerate(groups)
                for text in [*group, ""]
            ]
            lengths = f"lengths {[piece.size for piece in result]}"
            return _strip(cells, _width(cells)).below(note(lengths), 2)
        shapes = [Cell(brief(p.shape), theme.piece_colour(k)) for k, p in enumerate(result)]
        return _strip(shapes, _width(shapes))

    return _picture(f"Split {typed_shape(array)} in each framework", trials, pieces)


def cat(tensors: Sequence[ArrayLike], axis: int | str = 0, *, layout: str | None = None) -> Picture:
    """Shows who promotes mixed dtypes, and who lets a wrong shape through."""
    arrays = [as_array("compare.cat", x, f"input {k}") for k, x in enumerate(listed(tensors))]
    trials = cat_trials(arrays, axis, layout)

    def joined(result: Sequence[np.ndarray]) -> Canvas:
        cells = [Cell(exact(value)) for value in result[0].flat[:24]]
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
    answers = {id(t.result): t.result[0] for t in trials if t.result}
    want = trials[0].result[0] if trials[0].result else None
    unlike = {
        key: np.zeros(array.size, bool) if want is None else differences(got, want).ravel()
        for key, got in answers.items()
    }
    disputed = np.flatnonzero(np.any([np.zeros(array.size, bool), *unlike.values()], axis=0))
    places = list(dict.fromkeys([*disputed[:16].tolist(), *range(min(array.size, 16))]))
    texts = [label(values.flat[k], 11) for values in (array, *answers.values()) for k in places]
    width = _width([Cell(f"✗ {text}") for text in texts])
    places = sorted(places[: int(ROOM // width)])

    def values(result: Sequence[np.ndarray]) -> Canvas:
        marks, cells = unlike[id(result)] & ~undefined.ravel(), []
        for k in places:
            sign, fill = ("✗ ", theme.ALARM_FILL) if marks[k] else ("", theme.PLAIN)
            sign, fill = ("? ", theme.FATES["undefined"][1]) if undefined.flat[k] else (sign, fill)
            cells.append(Cell(sign + label(result[0].flat[k], 11), fill, key=Key("x", k)))
        count = ""
        if len(places) < array.size:
            count = f"{marks.sum():,} of {array.size:,} differ; {len(places)} are drawn"
        return _strip(cells, width).below(note(count), 2)

    source = Canvas()
    source.text(8, 12, "x", face="bold")
    given = [Cell(label(array.flat[k], 11), theme.PAPER, theme.RULE, Key("x", k)) for k in places]
    source.paste(_strip(given, width), LEFT, 0)
    for k in places:
        said = [f"{t.framework} {label(t.result[0].flat[k], 11)}" for t in trials if t.result]
        source.notes[Key("x", k)] = f"{label(array.flat[k], 17)} gives: {', '.join(said)}"
    remark = ""
    if undefined.any():
        remark = (
            f" ONNX leaves {undefined.sum():,} of these undefined, marked ?: there any answer is "
            "allowed, and the first row is our own choice."
        )
    target = typed_shape(want).rpartition(" ")[2] if want is not None else brief(to)
    return _picture(
        f"Cast {typed_shape(array)} to {target} in each framework", trials, values, source, remark
    )


def _width(cells: Sequence[Cell | None]) -> float:
    return min(200, max([20, *(width_of(c.label, theme.BODY) for c in cells if c)]) + 12)


def _strip(cells: Sequence[Cell | None], width: float) -> Canvas:
    """Cells in a line, as many as fit. None is a gap."""
    canvas, x = Canvas(), 0.0
    for cell in cells:
        if cell and x + width > ROOM:
            canvas.text(x, 12, "…", theme.SMALL)
            break
        if cell:
            canvas.cell(x, 0, width, *cell)
        x += width if cell else 7
    return canvas


def _picture(
    title: str, trials: Sequence[Trial], draw: Callable[[Sequence[np.ndarray]], Canvas],
    drawing: Canvas | None = None, remark: str = "",
) -> Picture:  # fmt: skip
    drawing = drawing or Canvas()
    for number, trial in enumerate(trials):
        row, differs = Canvas(), trial.agrees is False
        row.line([(0, 0), (theme.ROOM, 0)], theme.RULE, 0.8)
        row.text(8, 16, trial.framework, face="bold")
        if number and trial.agrees is not None:
            verdict = (
                ("≠ differs", theme.SMALL, theme.ALARM, "bold")
                if differs
                else ("= agrees", theme.SMALL, theme.MUTED)
            )
            row.text(LEFT - 14, 36, *verdict, align=1)
        row.paste(paragraph(trial.basis, theme.SMALL, theme.MUTED, room=LEFT - 90), 8, 27)
        row.text(LEFT, 16, trial.code, theme.SMALL, face="code", room=ROOM)
        if trial.result is None:
            words = trial.refusal if trial.agrees is None else f"refused: {trial.refusal}"
            words = fitted(words, 1.8 * ROOM, theme.SMALL)
            row.paste(paragraph(words, theme.SMALL, theme.MUTED, room=ROOM), LEFT, 28)
        else:
            row.paste(draw(trial.result), LEFT, 28)
        if differs:
            row.add(Box(0, 5, 4, row.height - 5, theme.ALARM))
        drawing.below(row, 7)
    dissent = list(dict.fromkeys(t.framework for t in trials if t.agrees is False))
    caption = "All agree where ONNX has a rule." if remark else "All agree here."
    if dissent:
        caption = f"Unlike the ONNX spec here: {', '.join(dissent)}."
    return Picture(title, drawing, caption + remark, tuple(trials))
