"""The picture of a pipeline: what each slot held, as time went by."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key, PlayStep, legend, note
from tensorglass.scene.picture import Picture
from toolkit.errors import counted, whole_number
from toolkit.inference.pipeline import Pipeline
from toolkit.inference.slots import Event

MOST_EVENTS, MOST_SLOTS, LEFT = 32, 8, 56
SIGNS = {"free": "", "filling": "…", "ready": "✓", "in use": "●"}


def pipeline(
    source: Pipeline | Iterable[Any],
    step: Callable[[Any], Any] | None = None,
    *,
    prefetch: int = 2,
    runs: int = 5,
) -> Picture:
    """Draw what a Pipeline has done so far.

    Given a Pipeline's arguments instead, make `runs` runs and keep a view of each batch, which is
    the classic mistake. The result is then those views.
    """
    if isinstance(source, Pipeline):
        source.wait(0.5)
        return _timeline(source.events, source.prefetch, source)
    count = whole_number("show.pipeline", "runs", runs, least=0)
    with Pipeline(source, step, prefetch=prefetch) as made:
        kept = []
        for outputs in islice(made, count):
            kept.append([output.at(0) for output in outputs if len(output)])
            made.wait()
        return _timeline(made.events, made.prefetch, kept)


def _timeline(events: Sequence[Event], count: int, result: object) -> Picture:
    steps = [event for event in events if event.what != "overwritten"]
    spoiled = {event.batch for event in events if event.what == "overwritten"}
    skipped, slots = max(0, len(steps) - MOST_EVENTS), min(count, MOST_SLOTS)
    width = min(56, (theme.ROOM - LEFT - 70) / max(len(steps) - skipped, 1))
    is_busy = any(event.slot is None and event.what != "run" for event in steps)
    drawing, row, top = Canvas(), theme.CELL_HEIGHT + 22, 56 if is_busy else 24
    bottom = top + slots * row - 16

    def place(moment: int) -> float:
        return LEFT + max(moment - skipped, 0) * width

    ends = [0.0] * (3 if is_busy else 1)  # a call's name takes the first line that has room
    for moment, event in list(enumerate(steps))[skipped:]:
        if event.slot is None:
            x = place(moment)
            line = next((k for k, end in enumerate(ends) if end < x), ends.index(min(ends)))
            name = event.what.replace("_outputs", "").replace("_run", "")
            key = Key(None, moment)
            drawing.notes[key] = f"{event.what}() is called"
            drawing.line([(x, top - 18 - 16 * line), (x, bottom)], theme.RULE, key=key)
            ends[line] = drawing.text(x + 3, top - 14 - 16 * line, name, theme.SMALL, key=key) + 4

    lost = []
    for slot in range(slots):
        y = top + slot * row
        drawing.text(0, y + 12, f"slot {slot}", face="bold")
        changes = [(k, event) for k, event in enumerate(steps) if event.slot == slot]
        changes.insert(0, (0, Event(0, "free")))
        stops = [k for k, _ in changes[1:]] + [len(steps) + 1]
        previous = None
        for (start, event), stop in zip(changes, stops, strict=True):
            x, span = place(start), place(stop) - place(start)
            key = Key(slot, start)
            if span > 0:
                text = "" if event.what == "free" else f"{SIGNS[event.what]} {event.batch}"
                text = text if span >= 44 else SIGNS[event.what]
                edge = theme.RULE if event.what == "free" else "none"
                drawing.cell(x, y, span, text, theme.SLOT_STATES[event.what], edge, key)
                batch = "" if event.what == "free" else f": batch {event.batch}"
                drawing.notes[key] = f"slot {slot} is {event.what}{batch}"
            if event.what == "filling" and event.batch in spoiled and previous is not None:
                lost.append((previous, event.batch))
                if start >= skipped:
                    drawing.text(x, y + 34, f"✗ {previous} lost", theme.SMALL, theme.ALARM, "bold")
            previous = event.batch

    for moment, event in list(enumerate(steps))[skipped:]:
        if (key := Key(event.slot, moment)) in drawing.notes:
            drawing.steps.append(PlayStep(drawing.notes[key], lit=[key]))

    remark = (
        "Time runs to the right, one event to a step. Numbers are batches; grey lines are calls."
    )
    remark += f" The latest {MOST_EVENTS} events are drawn." if skipped else ""
    remark += f" So are the first {slots} slots." if slots < count else ""
    drawing.below(legend((SIGNS[state], c, state) for state, c in theme.SLOT_STATES.items()), 10)
    caption = "A slot is filled again as soon as it is released. No kept view was overwritten."
    if lost:
        old, new = min(lost)
        caption = (
            f"At each ✗ a kept view was overwritten: the view of batch {old} came to show batch "
            f"{new}. To keep a batch, take .as_array().copy()."
        )
    title = f"A pipeline with {counted(count, 'slot')}"
    return Picture(title, drawing.below(note(remark), 6), caption, result)
