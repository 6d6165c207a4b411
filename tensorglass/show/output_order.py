"""Pictures of outputs on their way: from a model into a tuple, and from that into variables."""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorglass.explaining.match_picture import picture_of_match
from tensorglass.explaining.match_report import Match
from tensorglass.explaining.matching import match_outputs
from tensorglass.explaining.output_cards import (
    Card,
    Column,
    Route,
    footnote,
    journey,
    rows_to_draw,
)
from tensorglass.explaining.thumbnails import Thumbnail, thumbnail_of
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key
from tensorglass.scene.picture import Picture
from tensorglass.show.unpacking import Unpacking, result_card
from toolkit.errors import ToolkitError, brief, counted, known_names, refusal
from toolkit.inference.infer import FIELDS, raw_and_arranged
from toolkit.inference.model import Model, as_model
from toolkit.inference.outputs import Outputs, as_outputs

FIELD_REMARKS = {"value": "as it is", "id": "its argmax", "prob": "its top softmax"}


def outputs(subject: Any, *arguments: Any, **options: Any) -> Picture:
    """Draw the order of outputs. There are four ways to call it.

    `outputs(result)` for an Outputs, dict or tuple; `outputs(match)`; `outputs(reference,
    candidate)`, which matches them; and `outputs(model, feeds, ...)` with the arguments of
    `tk.infer`, or those of `Model.run` if `out=` is among them. With a result or a model,
    `into="a, b, c"` also draws what `a, b, c = result` puts in each variable.
    """
    is_result = isinstance(subject, Mapping | list | tuple) or hasattr(subject, "shape")
    if isinstance(subject, Match) or (is_result and arguments):
        if "into" in options:
            raise refusal("show.outputs", "into= is for one result, not for a match.", "Drop it.")
        is_match = isinstance(subject, Match)
        return picture_of_match(
            subject if is_match else match_outputs(subject, *arguments, **options)
        )
    if is_result:
        known_names("show.outputs", "option", options, ("into",))
        return _result(subject, options.get("into"))
    if not arguments and "feeds" not in options:
        raise refusal("show.outputs", "pass outputs, a match, or a model and its feeds.")
    return _inference(as_model(subject), *arguments, **options)


def _result(subject: Any, into: object) -> Picture:
    """A result, and the two ways to read it: by position and by name."""
    found, names = as_outputs(subject, "result")
    is_dict = isinstance(subject, Mapping)
    unpacking = None if into is None else Unpacking(into, found, names, is_dict=is_dict)
    rows = unpacking.rows if unpacking else rows_to_draw(len(found))
    cards = {
        k: result_card(k, names, thumbnail_of(found[k]), theme.piece_colour(row))
        for row, k in enumerate(rows)
    }
    columns = [Column("the result", counted(len(found), "output"), list(cards.values()))]
    if unpacking:
        by_position, routes = unpacking.by_position(cards)
        by_name, further = unpacking.by_name(cards)
        columns = [by_name, *columns, by_position] if further else [*columns, by_position]
        routes, caption = routes + further, unpacking.caption
    else:
        keys = list(subject) if is_dict else None
        readings = [_reading(card, names, keys) for card in cards.values()]
        routes = [
            Route(source.key, target.key, source.words)
            for source, target in zip(cards.values(), readings, strict=True)
        ]
        way = "by key" if is_dict else "by position, or by name" if names else "by position"
        columns.append(Column("your code reads it", way, readings))
        caption = _order_caption(found, names, is_dict=is_dict)
    drawing = journey(columns, routes).below(footnote(len(rows), len(found)), 10)
    return Picture(counted(len(found), "output"), drawing, caption, subject)


def _reading(card: Card, names: Sequence[str] | None, keys: Sequence[object] | None) -> Card:
    """The same card, under the code that reaches it. Only a dict has `keys`."""
    k = card.key.at
    if keys is not None:
        return card._replace(key=Key("reading", k), title=f"result[{brief(keys[k])}]")
    other = f"result[{brief(names[k])}]" if names else ""
    return card._replace(key=Key("reading", k), title=f"result[{k}]", detail=other)


def _order_caption(found: Outputs, names: Sequence[str] | None, *, is_dict: bool) -> str:
    if is_dict:
        return (
            f"A dict is read by key. Its .values() come in this order: {brief(list(found.names))}."
        )
    if len(found) == 1:
        return "One output is still a tuple: its length is 1, and [0] is the whole batch."
    if names is None:
        return "These have no names: only its position says which is which."
    return f"Unpacking takes them in this order: {brief(list(names))}."


def _inference(
    model: Model, feeds: object, outputs: Any = None, fields: Any = "value", *, out: Any = None,
    into: object = None, **how: Any,
) -> Picture:  # fmt: skip
    """Run the model, and draw its outputs going to their places in the result, or the error."""
    names: list[str] = []
    try:
        names = [port.name for port in model.select(outputs)]
        if not isinstance(fields, str):
            fields = known_names("infer", "field", fields, FIELDS)
        if out is None:
            raw, result = raw_and_arranged(model, feeds, names, fields, **how)
        elif fields != "value" or how.get("flatten") or how.get("batch_size"):
            raise refusal(
                "show.outputs",
                "out= binds raw outputs, so it cannot go with fields, flatten or batch_size.",
                "Drop one or the other.",
            )
        else:
            raw = result = model.run(feeds, names, out=out)
    except ToolkitError as error:
        declared = _model_column(model, names, Outputs())
        drawing = _pressable(journey([declared], []), {})
        drawing.below(footnote(len(declared.cards), len(model.outputs), ""), 10)
        return Picture("This run is refused", drawing, error)

    is_flat = bool(how.get("flatten"))
    origins = _origins(result, names, is_raw=result is raw, is_flat=is_flat)
    unpacking = None if into is None else Unpacking(into, result, result.names)
    rows = unpacking.rows if unpacking else rows_to_draw(len(result))
    places = {name: number for number, name in enumerate(model.output_names)}
    cards, routes = {}, []
    for k in rows:
        sources, field = origins[k]
        fill = theme.piece_colour(places[sources[0]]) if len(sources) == 1 else theme.PLAIN
        card = result_card(k, result.names, thumbnail_of(result[k]), fill)
        remark = FIELD_REMARKS.get(field, "")
        if out:
            remark = "your array" if result.names[k] in out else "a new array"
        cards[k] = card._replace(remark="" if unpacking else remark)
        routes += [Route(Key("model", places[name]), card.key, card.words) for name in sources]

    used = [name for k in rows for name in origins[k][0]]
    columns = [
        _model_column(model, [*used, *names], raw),
        Column("your result", "a tuple, by position and name", list(cards.values())),
    ]
    title, caption = _words(len(names), fields, how, is_chosen=outputs is not None)
    if out:
        caption += " Binding changes who owns the memory, not the order."
    if unpacking:
        variables, further = unpacking.by_position(cards)
        columns, routes, caption = [*columns, variables], routes + further, unpacking.caption
    first_sources = {k: places[origins[k][0][0]] for k in rows if not is_flat}
    drawing = _pressable(journey(columns, routes), first_sources)
    counts = (
        (len(rows), len(result))
        if len(rows) < len(result)
        else (len(columns[0].cards), len(places))
    )
    drawing.below(footnote(*counts), 10)
    return Picture(title, drawing, caption, result)


def _origins(
    result: Outputs, names: list[str], *, is_raw: bool, is_flat: bool
) -> list[tuple[list[str], str]]:
    """The outputs and the field that each item of the real result was made from, by its name."""
    if is_raw:
        return [([name], "") for name in result.names]
    if is_flat:
        return [(names, field) for field in result.names]
    return [([name], field) for name, _, field in (each.rpartition(".") for each in result.names)]


def _model_column(model: Model, asked: Sequence[str], raw: Outputs) -> Column:
    """The outputs as the model declares them. One that is not `asked` for is left empty."""
    places = {name: number for number, name in enumerate(model.output_names)}
    cards = []
    for number in rows_to_draw(len(places), (places[name] for name in asked)):
        port = model.outputs[number]
        thumbnail = Thumbnail(port.shape_text, port.type_text)
        if port.name in raw:
            thumbnail = thumbnail_of(raw[port.name])
        words = f"The model's output {number} is {brief(port.name)}, {thumbnail.shape}"
        card = Card(Key("model", number), port.name, thumbnail, theme.piece_colour(number), words)
        if port.name not in asked:
            card = card._replace(fill=theme.PAPER, detail="not asked for")
        cards.append(card)
    return Column("the model", "in the order that it declares", cards)


def _pressable(drawing: Canvas, sources: Mapping[int, int]) -> Canvas:
    """For an explorer: a press is 2n on the model's output n, and 2n + 1 on a result made of it."""
    for key in drawing.notes:
        if isinstance(key, Key) and key.tensor == "model":
            drawing.presses[key] = str(2 * key.at)
    for position, number in sources.items():
        drawing.presses[Key("result", position)] = str(2 * number + 1)
    return drawing


def _words(count: int, fields: Any, how: Mapping[str, Any], *, is_chosen: bool) -> tuple[str, str]:
    """The title and the caption."""
    if fields == "value" and not how.get("flatten"):
        order = "you asked for them" if is_chosen else "the model declares them"
        return f"The model's {counted(count, 'output')}", f"They come back in the order {order}."
    if how.get("flatten"):
        caption = "Flattened: one array for each field, with the outputs joined on axis 0."
    elif how.get("order") == "output":
        caption = "Output by output: all the fields of one output stay together."
    else:
        caption = "Field by field: every output's first field, then every output's next."
    field_count = 1 if isinstance(fields, str) else len(fields)
    return f"{counted(field_count, 'field')} of {counted(count, 'output')}", caption
