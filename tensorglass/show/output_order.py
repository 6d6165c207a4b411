"""Pictures of outputs: their order, fields unrolling into that order, and a match between two."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorglass.explaining.match_picture import MOST_ROWS, picture_of_match, rows_left_out
from tensorglass.explaining.match_report import Match
from tensorglass.explaining.matching import match_outputs
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key, PlayStep, note, table
from tensorglass.scene.labels import label
from tensorglass.scene.lettering import width_of
from tensorglass.scene.picture import Picture
from toolkit.errors import ToolkitError, brief, counted, known_names, refusal
from toolkit.inference import infer as inferring
from toolkit.inference.model import Model, as_model
from toolkit.inference.outputs import HEADINGS, Outputs, as_outputs

MOST_COLUMNS = 8  # of outputs, whose names must stay legible
LEFT = 60  # the room for the names of fields


def outputs(subject: Any, *arguments: Any, **options: Any) -> Picture:
    """Draw the order of outputs. There are four ways to call it.

    `outputs(result)` for an Outputs, dict or tuple; `outputs(match)`; `outputs(reference,
    candidate)`, which matches them; and `outputs(model, feeds, ...)` with the arguments of
    `tk.infer`, or those of `Model.run` if `out=` is among them.
    """
    if isinstance(subject, Match):
        return picture_of_match(subject)
    if not isinstance(subject, Mapping | list | tuple) and not hasattr(subject, "shape"):
        if not arguments and "feeds" not in options:
            raise refusal("show.outputs", "pass outputs, a match, or a model and its feeds.")
        return _inference(as_model(subject), *arguments, **options)
    if arguments:
        return picture_of_match(match_outputs(subject, *arguments, **options))
    found, names = as_outputs(subject, "result")
    caption = f"Unpacking takes them in this order: {brief(list(found.names))}."
    if len(found) == 1:
        caption = "One output is still a tuple: its length is 1, and [0] is the whole batch."
    elif names is None:
        caption = "These have no names: only its position says which is which."
    return Picture(counted(len(found), "output"), _listing(found), caption, subject)


def _listing(found: Outputs, colours: Sequence[int] = (), owners: Sequence[str] = ()) -> Canvas:
    """A row for each output. It ends with its entry in `owners`, or else its first values."""

    def first_values(value: object) -> str:
        if not isinstance(value, np.ndarray):
            return ""
        return ", ".join(map(label, value.flat[:3])) + (", …" if value.size > 3 else "")

    last_column = owners or [first_values(value) for value in found[:MOST_ROWS]]
    rows = [(*row, last) for row, last in zip(found.rows()[:MOST_ROWS], last_column, strict=False)]
    fills = [theme.piece_colour(k) for k in colours or range(len(rows))]
    keys = [Key("result", k) for k in range(len(rows))]
    drawing = table((*HEADINGS, "memory" if owners else "first values"), rows, fills, keys)
    for key, (_, name, shape, dtype, *_) in zip(keys, rows, strict=True):
        drawing.notes[key] = f"result[{key.at}] is {name[:200]!r}, {shape} {dtype}"
    return drawing.below(rows_left_out(len(found)), 6)


def _inference(
    model: Model,
    feeds: object,
    outputs: Any = None,
    fields: Any = "value",
    *,
    out: Any = None,
    **how: Any,
) -> Picture:
    """Run the model: a list of its raw outputs, or a grid of their fields, or else the error."""
    try:
        if not isinstance(fields, str):
            fields = known_names("infer", "field", fields, inferring.FIELDS)
        if out is not None and (fields != "value" or how.get("flatten") or how.get("batch_size")):
            raise refusal(
                "show.outputs",
                "out= binds raw outputs, so it cannot go with fields, flatten or batch_size.",
                "Drop one or the other.",
            )
        if out is None:
            result = inferring.infer(model, feeds, outputs, fields, **how)
        else:
            result = model.run(feeds, outputs, out=out)
    except ToolkitError as error:
        ports = [(str(k), p.name, p.shape_text, p.type_text) for k, p in enumerate(model.outputs)]
        declared = table(HEADINGS, ports[:MOST_ROWS], [theme.PLAIN] * MOST_ROWS)
        return Picture("This run is refused", declared.below(rows_left_out(len(ports)), 6), error)
    names = [port.name for port in model.select(outputs)]
    if fields == "value" and not how.get("flatten"):
        owners = [
            "bound: your array, reused" if n in (out or ()) else "unbound: a new array"
            for n in names
        ]
        colours = [model.output_names.index(name) for name in names]
        order = "the model declares them" if outputs is None else "you asked for them"
        caption = f"They come back in the order {order}."
        caption += " Binding changes who owns the memory, not the order." if out else ""
        title = f"The model's {counted(len(names), 'output')}"
        return Picture(title, _listing(result, colours, owners), caption, result)
    return _unrolled(result, names, [fields] if isinstance(fields, str) else list(fields), how)


def _unrolled(result: Outputs, names: list[str], fields: list[str], how: dict[str, Any]) -> Picture:
    """Each cell of the grid shows the position at which the real result has its name."""
    is_flat = bool(how.get("flatten"))
    drawing = _grid_of_positions(result, names[:MOST_COLUMNS], fields, is_flat)
    if len(names) > MOST_COLUMNS:
        words = f"The first {MOST_COLUMNS} of {len(names):,} outputs are in this grid."
        drawing.below(note(words), 4)
    if is_flat:
        caption = "Flattened: one array for each field, with the outputs joined on axis 0."
    elif how.get("order") == "output":
        caption = "Output by output: all the fields of one output stay together."
    else:
        caption = "Field by field: every output's first field, then every output's next."
    colours = () if is_flat else [names.index(name.rpartition(".")[0]) for name in result.names]
    title = f"{counted(len(fields), 'field')} of {counted(len(names), 'output')}"
    return Picture(title, drawing.below(_listing(result, colours)), caption, result)


def _grid_of_positions(
    result: Outputs, names: list[str], fields: list[str], is_flat: bool
) -> Canvas:
    """A column for each output and a row for each field, with a path in the result's order."""
    widest_name = max(width_of(name[:40], theme.BODY) for name in names)
    width, height = min((theme.ROOM - LEFT) / len(names), widest_name + 60), theme.CELL_HEIGHT
    drawing = Canvas()
    centres = {}  # by position and column, since a flattened field has one position in all columns
    for column, name in enumerate(names):
        middle = LEFT + (column + 0.5) * width
        drawing.text(middle, 10, name, face="bold", align=0.5, room=width - 8)
        for row, field in enumerate(fields):
            position = result.names.index(field if is_flat else f"{name}.{field}")
            x, y = LEFT + column * width, 26.0 + row * (height + 18)
            centres[position, column] = x + width / 2, y + height / 2 - 1
            if column == 0:
                drawing.text(LEFT - 10, y + height / 2, field, face="bold", align=1)
    drawing.line([centres[key] for key in sorted(centres)], theme.MUTED, 1.6)
    for (position, column), (x, y) in centres.items():
        colour, key = theme.piece_colour(position if is_flat else column), Key("grid", position)
        drawing.cell(x - 20, y - height / 2 + 1, 42, str(position), colour, key=key)
    for position in sorted({position for position, _ in centres}):
        in_grid, in_listing = Key("grid", position), Key("result", position)
        words = f"result[{position}] is {result.names[position]!r}"
        drawing.link(in_grid, in_listing)
        drawing.notes[in_grid] = words
        drawing.steps.append(PlayStep(words, [(in_grid, in_listing)]))
    return drawing
