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

MOST_EVENTS, MOST_SLOTS = 32, 8  # which leave each event wide enough for its sign
LEFT, WIDEST_EVENT, ROW = 56, 56, theme.CELL_HEIGHT + 22
NARROWEST_NUMBERED = 44  # a narrower cell has room for its sign, but not its batch's number
SECONDS_TO_WAIT = 0.5  # for the worker to come to rest, so that the picture does not vary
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
        source.wait(SECONDS_TO_WAIT)
        return _timeline(source.events, source.prefetch, source)
    count = whole_number("show.pipeline", "runs", runs, least=0)
    with Pipeline(source, step, prefetch=prefetch) as made:
        kept = []
        for outputs in islice(made, count):
            kept.append([output.at(0) for output in outputs if len(output)])
            made.wait()
        return _timeline(made.events, made.prefetch, kept)


def _timeline(events: Sequence[Event], slot_count: int, result: object) -> Picture:
    """A row for each slot, crossed by a line for each call."""
    slots = min(slot_count, MOST_SLOTS)
    chart = _Chart(events)
    chart.draw_calls(slots)
    for slot in range(slots):
        chart.draw_slot(slot)
    chart.add_play()

    remark = (
        "Time runs to the right, one event to a step. Numbers are batches; grey lines are calls."
    )
    if chart.skipped:
        remark += f" The latest {MOST_EVENTS} events are drawn."
    if slots < slot_count:
        remark += f" So are the first {slots} slots."
    states = [(SIGNS[state], colour, state) for state, colour in theme.SLOT_STATES.items()]
    drawing = chart.drawing.below(legend(states), 10).below(note(remark), 6)
    caption = "A slot is filled again as soon as it is released. No kept view was overwritten."
    if chart.lost:
        old, new = min(chart.lost)
        caption = (
            f"At each ✗ a kept view was overwritten: the view of batch {old} came to show batch "
            f"{new}. To keep a batch, take .as_array().copy()."
        )
    return Picture(f"A pipeline with {counted(slot_count, 'slot')}", drawing, caption, result)


class _Chart:
    """A moment is an event's place in `events`. An event with no slot is a call by the user."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.events = [event for event in events if event.what != "overwritten"]
        self.overwriting = {event.batch for event in events if event.what == "overwritten"}
        self.skipped = max(0, len(self.events) - MOST_EVENTS)
        self.drawn = list(enumerate(self.events))[self.skipped :]
        self.event_width = min(WIDEST_EVENT, (theme.ROOM - LEFT - 70) / max(len(self.drawn), 1))
        # Calls other than run() come close together, so their names need more lines.
        is_busy = any(event.slot is None and event.what != "run" for event in self.events)
        self.name_lines = 3 if is_busy else 1
        self.top = 8 + 16 * self.name_lines
        self.drawing = Canvas()
        self.lost: list[tuple[Any, Any]] = []  # each batch that was kept, and the one that hid it

    def x(self, moment: int) -> float:
        return LEFT + max(moment - self.skipped, 0) * self.event_width

    def draw_calls(self, slots: int) -> None:
        """A call's name takes the first line that has room, or else the emptiest."""
        bottom = self.top + slots * ROW - 16
        ends = [0.0] * self.name_lines
        for moment, event in self.drawn:
            if event.slot is not None:
                continue
            x, key = self.x(moment), Key(None, moment)
            line = next((k for k, end in enumerate(ends) if end < x), ends.index(min(ends)))
            y = self.top - 14 - 16 * line
            name = event.what.replace("_outputs", "").replace("_run", "")
            self.drawing.notes[key] = f"{event.what}() is called"
            self.drawing.line([(x, y - 4), (x, bottom)], theme.RULE, key=key)
            ends[line] = self.drawing.text(x + 3, y, name, theme.SMALL, key=key) + 4

    def draw_slot(self, slot: int) -> None:
        """A cell for each state that it was in, and a ✗ where filling it overwrote a kept view."""
        y = self.top + slot * ROW
        self.drawing.text(0, y + 12, f"slot {slot}", face="bold")
        changes = [(0, Event(0, "free"))]
        changes += [(k, event) for k, event in enumerate(self.events) if event.slot == slot]
        stops = [moment for moment, _ in changes[1:]] + [len(self.events) + 1]
        previous = None
        for (start, event), stop in zip(changes, stops, strict=True):
            x, width = self.x(start), self.x(stop) - self.x(start)
            if width > 0:
                self._draw_state(event, x, y, width, Key(slot, start))
            if event.what == "filling" and event.batch in self.overwriting and previous is not None:
                self.lost.append((previous, event.batch))
                if start >= self.skipped:
                    words = f"✗ {previous} lost"
                    self.drawing.text(x, y + 34, words, theme.SMALL, theme.ALARM, "bold")
            previous = event.batch

    def _draw_state(self, event: Event, x: float, y: float, width: float, key: Key) -> None:
        text, edge, words = SIGNS[event.what], "none", f"slot {key.tensor} is {event.what}"
        if event.what == "free":
            edge = theme.RULE
        else:
            words += f": batch {event.batch}"
            if width >= NARROWEST_NUMBERED:
                text += f" {event.batch}"
        self.drawing.cell(x, y, width, text, theme.SLOT_STATES[event.what], edge, key)
        self.drawing.notes[key] = words

    def add_play(self) -> None:
        for moment, event in self.drawn:
            key = Key(event.slot, moment)
            if key in self.drawing.notes:
                self.drawing.steps.append(PlayStep(self.drawing.notes[key], lit=[key]))
