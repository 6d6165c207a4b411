"""The picture of a pipeline: batches going from the source, through the slots, to you."""

from collections import defaultdict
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
LEFT, WIDEST_EVENT, ROW, LANE_GAP = 92, 56, theme.CELL_HEIGHT + 8, 18
CHIP, RIBBON = 34, 5  # a batch on its own, which is as wide as two of the narrowest events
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
    """A row for the source, for each slot, and for what you were handed. A batch keeps its hue."""
    chart = _Chart(events, min(slot_count, MOST_SLOTS))
    remark = "Time runs to the right. Each batch has a number and a colour."
    if chart.skipped:
        remark += f" The latest {MOST_EVENTS} events are drawn."
    if slot_count > MOST_SLOTS:
        remark += f" The first {MOST_SLOTS} slots are drawn."
    states = [(sign, theme.PLAIN if sign else theme.PAPER, state) for state, sign in SIGNS.items()]
    drawing = chart.draw().below(legend(states), 14).below(note(remark), 6)
    caption = "A slot is filled again as soon as it is released. No kept view was overwritten."
    if chart.overwriters:
        old, new = min(chart.overwriters.items())
        caption = (
            f"At each ✗ a kept view was overwritten: the view of batch {old} came to show batch "
            f"{new}. To keep a batch, take .as_array().copy()."
        )
    return Picture(f"A pipeline with {counted(slot_count, 'slot')}", drawing, caption, result)


def _overwriters(events: Sequence[Event]) -> dict[Any, Any]:
    """For each batch of which a view was kept too long, the last that is known in its memory."""
    found: dict[Any, Any] = {}
    before: dict[int | None, int | None] = {}
    for event in events:
        if event.what == "ready":
            before[event.slot] = event.batch
        elif event.what == "overwritten" and event.slot in before:
            found[before[event.slot]] = event.batch
    for old in reversed(found):
        found[old] = found.get(found[old], found[old])
    return found


class _Chart:
    """A moment is an event's place in `events`. An event with no slot is a call by the user."""

    def __init__(self, events: Sequence[Event], slots: int) -> None:
        self.events = [event for event in events if event.what != "overwritten"]
        self.overwriters, self.slots = _overwriters(events), slots
        self.skipped = max(0, len(self.events) - MOST_EVENTS)
        self.drawn = list(enumerate(self.events))[self.skipped :]
        self.event_width = min(WIDEST_EVENT, (theme.ROOM - LEFT - 20) / (len(self.drawn) + 2))
        self.handed_y = self.slot_y(slots) + LANE_GAP
        self.drawing = Canvas()
        self._moves: dict[int, list[tuple[Key, Key]]] = defaultdict(list)  # by moment

    def x(self, moment: int) -> float:
        return LEFT + max(moment - self.skipped, 0) * self.event_width

    def slot_y(self, slot: int) -> float:
        return ROW + LANE_GAP + slot * ROW

    def draw(self) -> Canvas:
        """Ribbons first, so that they pass behind the other slots. Each event is a step of Play."""
        rows = {0.0: "source", self.handed_y: "you get"}
        rows |= {self.slot_y(slot): f"slot {slot}" for slot in range(self.slots)}
        for y, name in rows.items():
            self.drawing.text(0, y + 12, name, face="bold")
        for moment, event in self.drawn:
            if event.slot is not None and event.slot < self.slots:
                self._draw_journey(moment, event, event.slot)
        for slot in range(self.slots):
            self._draw_slot(slot)
        self._draw_calls(self.drawing.height + 6)
        for moment, event in self.drawn:
            key = Key(event.slot, moment)
            if key in self.drawing.notes:
                step = PlayStep(self.drawing.notes[key], self._moves[moment], [key])
                self.drawing.steps.append(step)
        return self.drawing

    def _draw_calls(self, top: float) -> None:
        """A call's name takes the first line that has room, or a new one."""
        ends: list[float] = []
        for moment, event in self.drawn:
            if event.slot is not None:
                continue
            x, key = self.x(moment), Key(None, moment)
            line = next((k for k, end in enumerate(ends) if end < x), len(ends))
            name, y = event.what.replace("_outputs", "").replace("_run", ""), top + 12 + 16 * line
            self.drawing.notes[key] = f"{event.what}() is called"
            self.drawing.line([(x, y - 8), (x, y + 8)], theme.MUTED, key=key)
            ends[line : line + 1] = [self.drawing.text(x + 3, y, name, theme.SMALL, key=key) + 4]
        self.drawing.text(0, top + 12, "you call", face="bold")

    def _draw_journey(self, moment: int, event: Event, slot: int) -> None:
        """A batch that comes from the source into a slot, or from a slot to you."""
        x, cell, batch = self.x(moment), Key(slot, moment), event.batch
        if event.what == "filling":
            chip, y = Key("source", batch), 0.0
            words, move = f"batch {batch} comes from the source", (chip, cell)
        elif event.what == "in use":
            chip, y = Key("handed", batch), self.handed_y
            words, move = f"you get batch {batch}, which lies in slot {slot}", (cell, chip)
        else:
            return
        middle = x + min(self.event_width, CHIP) / 2 - 1
        ribbon = [(middle, y + 12), (middle, self.slot_y(slot) + 12)]
        self.drawing.line(ribbon, _hue(batch), RIBBON)
        self.drawing.cell(x, y, CHIP, str(batch), _hue(batch), key=chip, size=theme.SMALL)
        self.drawing.notes[chip] = words
        self.drawing.link(*move)
        self._moves[moment].append(move)
        if event.what == "in use" and batch in self.overwriters:
            self._draw_overwrite(x, batch, slot)

    def _draw_overwrite(self, x: float, batch: Any, slot: int) -> None:
        """Under a batch that was kept as a view, the one that took its place."""
        last, y, key = self.overwriters[batch], self.handed_y + ROW, Key("overwritten", batch)
        if not any(isinstance(k, Key) and k.tensor == "overwritten" for k in self.drawing.notes):
            self.drawing.text(0, y + 12, "it turns to", colour=theme.ALARM, face="bold")
        self.drawing.cell(x, y, CHIP, str(last), _hue(last), theme.ALARM, key, theme.SMALL)
        self.drawing.text(x - 2, y + 12, "✗", colour=theme.ALARM, face="bold", align=1, key=key)
        self.drawing.notes[key] = (
            f"you kept a view of batch {batch}, and its slot took batch {last}"
        )
        self.drawing.link(Key("handed", batch), key)
        for moment, event in self.drawn:
            if event.what == "filling" and event.batch == last:
                self._moves[moment].append((Key(slot, moment), key))

    def _draw_slot(self, slot: int) -> None:
        """A cell for each state that it was in. In Play, each is empty until its moment."""
        changes = [(-1, Event(0, "free"))]
        changes += [(k, event) for k, event in enumerate(self.events) if event.slot == slot]
        stops = [moment for moment, _ in changes[1:]] + [len(self.events) + 2]
        for (start, event), stop in zip(changes, stops, strict=True):
            x, width, key = self.x(start), self.x(stop) - self.x(start), Key(slot, start)
            if width <= 0:
                continue
            text, words = SIGNS[event.what], f"slot {slot} is {event.what}"
            fill, edge = theme.PAPER, theme.RULE
            if event.what != "free":
                words += f": batch {event.batch}"
                text += f" {event.batch}" if width >= NARROWEST_NUMBERED else ""
                fill, edge = _hue(event.batch), theme.INK if event.what == "in use" else "none"
            if event.what in ("ready", "in use"):
                self._moves[start].append((key, key))
            self.drawing.cell(x, self.slot_y(slot), width, text, fill, edge, key, theme.SMALL)
            self.drawing.notes[key] = words


def _hue(batch: int | None) -> str:
    return theme.piece_colour(batch or 0)
