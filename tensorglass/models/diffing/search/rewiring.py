"""The small changes to what reads what: an exchange, another source, a stray or a lost step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from typing import NamedTuple

from tensorglass.models.dataflow import Dataflow, GraphStep
from tensorglass.models.diffing.search.edits import (
    ARITHMETIC,
    Edit,
    Patch,
    Steps,
    on_its_line,
    reading,
)
from tensorglass.models.diffing.search.window import Window
from tensorglass.models.diffing.step_text import called, described
from toolkit.errors import brief

MOST_SOURCES = 8  # other tensors that one input may be led to
MOST_PIECES = 8  # inputs or outputs of one step, among which two are exchanged
_COMMUTING = ("Add", "Mul")


class Read(NamedTuple):
    """One input of one step."""

    step: GraphStep
    slot: int
    name: str


def _reads(window: Window) -> list[Read]:
    reads = (Read(step, *read) for step in window.ours for read in enumerate(step.inputs))
    return [read for read in reads if read.name in window.seen]


def _rereadings(window: Window, read: Read) -> list[dict[GraphStep, list[int]]]:
    """All the reads of its tensor; those by steps that go wrong, or by their like; and this one."""
    every = {
        reader: [k for k, name in enumerate(reader.inputs) if name == read.name]
        for reader in window.flow.consumers[read.name]
    }
    wrong = {reader: slots for reader, slots in every.items() if window.sides.lone([reader])}
    like = {reader: slots for reader, slots in wrong.items() if reader.op == read.step.op}
    ways: list[dict[GraphStep, list[int]]] = []
    for way in (every, wrong, like, {read.step: [read.slot]}):
        is_first_reader = read.step is next((step for step in window.ours if step in way), None)
        if is_first_reader and way not in ways:
            ways.append(way)
    return ways


def _others_too(read: Read, patch: Patch) -> str:
    """A clause that names the other steps which the patch changes, if there are any."""
    others = [step for step in patch if step is not read.step]
    if read.step.site:  # further calls by its own expression are one change to the code
        others = [step for step in others if step.site != read.step.site]
    places = dict.fromkeys(step.line.place if step.line else step.name for step in others)
    return f", and likewise where {brief(list(places))} read that tensor" if places else ""


def exchanged_slots(window: Window) -> Iterator[Edit]:
    """Two inputs of one step, or two of its outputs."""
    for step, side in product(window.ours, ("inputs", "outputs")):
        names = getattr(step, side)
        if step.plain_op in _COMMUTING or len(names) > MOST_PIECES:
            continue
        slots = [k for k, name in enumerate(names) if window.is_tensor(name)]
        for j, k in combinations(slots, 2):
            which = f"{side} {j} and {k}"
            for patch in on_its_line(window, step, partial(_exchanged, side, j, k)):
                yield Edit(side, step, patch, f"{which} are exchanged", f"Exchange its {which}.")


def _exchanged(side: str, j: int, k: int, step: GraphStep) -> Steps:
    names = list(getattr(step, side))
    names[j], names[k] = names[k], names[j]
    return (replace(step, **{side: tuple(names)}),)  # type: ignore[arg-type]


def exchanged_tensors(window: Window) -> Iterator[Edit]:
    """Two of the model's inputs, or two results of one line, wherever they are read."""
    flow, readers = window.flow, {read.name: read.step for read in reversed(_reads(window))}
    wanted = (held for d in window.theirs for name in d.inputs for held in window.holders(name))
    for a, b in combinations(dict.fromkeys([*readers, *wanted]), 2):
        if a not in readers or window.seen[a].sketch.shape != window.seen[b].sketch.shape:
            continue
        first, second = flow.producers.get(a), flow.producers.get(b)
        if a in flow.inputs and b in flow.inputs:
            cause = f"the model's inputs {a!r} and {b!r} are exchanged"
            patch = _exchanging(window, {a: b})
            yield Edit("feeds", readers[a], patch, cause, "Exchange those two inputs.")
        elif first and second and first.line and first.line == second.line and first is not second:
            calls = zip(window.calls_like(first), window.calls_like(second), strict=False)
            patch = _exchanging(window, {x.outputs[0]: y.outputs[0] for x, y in calls})
            cause = f"the results of {called(first)} and {called(second)} are exchanged"
            yield Edit("results", first, patch, cause, "Exchange those two.")


def _exchanging(window: Window, pairs: Mapping[str, str]) -> Patch:
    new = {**pairs, **{b: a for a, b in pairs.items()}}
    readers = (step for name in new for step in window.flow.consumers.get(name, ()))
    return {s: (replace(s, inputs=tuple(new.get(n, n) for n in s.inputs)),) for s in readers}


def stray_steps(window: Window) -> Iterator[Edit]:
    """The step hands on one of its inputs. A dequantiser hands on what was quantised."""

    def source(step: GraphStep, slot: int) -> str:
        name = step.inputs[slot]
        return name if name in window.seen else window.flow.source(name)

    def bypassed(slot: int, step: GraphStep) -> Steps:
        return (replace(step, op="Identity", onnx_op="", inputs=(source(step, slot),), run=list),)

    for step in window.ours:
        made = window.sketch(step.outputs[0]) if len(step.outputs) == 1 else None
        for slot in range(len(step.inputs)):
            read = window.sketch(source(step, slot))
            if made and read and read.size == made.size:
                cause = f"the reference has no {called(step)} here"
                change = f"Remove it, and use {source(step, slot)!r} as it is."
                for patch in on_its_line(window, step, partial(bypassed, slot)):
                    yield Edit("stray", step, patch, cause, change, undoes_rounding=step.is_carrier)


def other_sources(window: Window) -> Iterator[Edit]:
    """An input is led to what the reference reads here, or to a tensor near by or never used."""
    flow, seen = window.flow, window.seen
    wanted = [held for d in window.theirs for name in d.inputs for held in window.holders(name)[:2]]
    unused = [name for name in seen if not flow.consumers.get(name)]
    near = [name for step in window.ours for name in (*step.inputs, *step.outputs)]
    sources = [name for name in dict.fromkeys([*wanted, *unused, *near]) if name in seen]
    every_read = _reads(window)
    likely = [read for read in every_read if read.step in window.likely]
    others = [read for read in every_read if read.step not in window.likely]
    for reads in (likely, others):
        ranked = ((read, _ranked_sources(window, read, sources)) for read in reads)
        options = [(k, read, source) for read, found in ranked for k, source in enumerate(found)]
        options.sort(key=lambda option: option[0])
        for _, read, source in options:
            calls = window.calls_like(read.step)
            if calls[1:] and read.step is next(call for call in calls if call in window.ours):
                patch = {call: _led_to(window, read, source, call) for call in calls}
                yield _source_edit(window, read, source, patch)
        for _, read, source in options:
            for way in _rereadings(window, read):
                patch = {s: (reading(s, dict.fromkeys(slots, source)),) for s, slots in way.items()}
                yield _source_edit(window, read, source, patch)


def _ranked_sources(window: Window, read: Read, sources: Sequence[str]) -> list[str]:
    """The few of `sources` that it should most likely have read."""
    flow, seen, step = window.flow, window.seen, read.step
    later = set(flow.made_from(step))
    # An operand of + - * / may be any that its like read near by, whatever its shape.
    like = [s for s in window.ours if s.plain_op == step.plain_op and s.plain_op in ARITHMETIC]
    asked = _read_by_its_like(window, step)
    operands = [
        *(name for s in like for name in s.inputs if name in seen),
        *(asked if like else ()),
    ]
    shapes = {seen[name].sketch.shape for name in (read.name, *operands)}

    def unlikeliness(name: str) -> tuple[bool, bool, bool, int]:
        is_used = bool(flow.consumers.get(name)) or name in flow.outputs
        apart = abs(flow.place(name) - flow.places[step])
        return name not in asked, is_used, _is_out_of_reach(flow, name, step), apart

    fitting = (name for name in sources if seen[name].sketch.shape in shapes and name not in later)
    return sorted((name for name in fitting if name != read.name), key=unlikeliness)[:MOST_SOURCES]


def _is_out_of_reach(flow: Dataflow, name: str, step: GraphStep) -> bool:
    """Whether torch code has no variable for it there: it is made later, or inside one line."""
    producer = flow.producers.get(name)
    if not producer or not producer.line:
        return False
    is_later = name in flow.varying and flow.place(name) > flow.places[step]
    return is_later or {reader.line for reader in flow.consumers.get(name, ())} == {producer.line}


def _source_edit(window: Window, read: Read, source: str, patch: Patch) -> Edit:
    writer = window.flow.producers.get(read.name)
    if writer and writer.overwrites == source:
        reader = read.step.line.place if read.step.line else repr(read.step.name)
        cause = f"{called(writer)} works in place, but {reader} needs the values from before it"
        return Edit("source", writer, patch, cause, "Have it make a new tensor.")
    cause = f"it reads {read.name!r}, where it should read {source!r}"
    change = f"Have it read {source!r}{_others_too(read, patch)}."
    return Edit("source", read.step, patch, cause, change)


def _read_by_its_like(window: Window, step: GraphStep) -> set[str]:
    """What holds the inputs of the donors that have its operator, and share an input with it."""
    ours = set(map(window.replay.holds, step.inputs)) - {None}
    like = [donor for donor in window.theirs if donor.plain_op == step.plain_op]
    twins = [d for d in like if not ours.isdisjoint(map(window.reference.same.get, d.inputs))]
    donors = twins if len(window.computed(step)) > 1 else like
    return {held for donor in donors for name in donor.inputs for held in window.holders(name)}


def _led_to(window: Window, read: Read, source: str, call: GraphStep) -> Steps:
    """Another call of the same line reads what the source's own line made last."""
    flow = window.flow
    if call is not read.step and (producer := flow.producers.get(source)):
        earlier = [s for s in window.calls_like(producer) if flow.places[s] < flow.places[call]]
        source = earlier[-1].outputs[producer.outputs.index(source)] if earlier else source
    return (reading(call, {read.slot: source}),)


def lost_steps(window: Window) -> Iterator[Edit]:
    """A donor is put between a tensor and its readers. Its other inputs are found by value."""
    donors = [donor for donor in window.theirs if len(donor.outputs) == 1 and not donor.is_carrier]
    ends = [(step, name) for step in window.ours for name in step.outputs]
    reads = _reads(window) + [Read(s, -1, name) for s, name in ends if name in window.replay.roles]
    options = []
    for donor, read in product(donors, reads):
        held = {name: window.holders(name) for name in window.their_computed(donor)}
        for theirs in held:
            others = {name: found[0] for name, found in held.items() if found and name != theirs}
            wanted, given = window.reference.sketches.get(theirs), window.sketch(read.name)
            if len(others) == len(held) - 1 and wanted and given and wanted.size == given.size:
                # A factor fits anywhere along a chain of moves. The reference's own place is best.
                rank = read.name not in held[theirs], wanted.shape != given.shape
                options.append((rank, _Insertion(donor, theirs, others), read))
    for _, insertion, read in sorted(options, key=lambda option: option[0]):
        donor = insertion.donor
        what = described(donor, window.reference.record)
        where = "after it" if read.slot < 0 else f"between {read.name!r} and this step"
        cause = f"the reference has {what} {where}, and the candidate has none"
        for patch in insertion.patches(window, read):
            change = f"Insert {called(donor)} there{_others_too(read, patch)}."
            yield Edit("lost", read.step, patch, cause, change, donor)


class _Insertion(NamedTuple):
    donor: GraphStep
    main: str  # the donor's input that the candidate's tensor stands for
    others: Mapping[str, str]  # the candidate's tensors that hold its other computed inputs

    def patches(self, window: Window, read: Read) -> Iterator[Patch]:
        """Each way to put it in. A slot of -1 stands for the model's output."""
        inserted = partial(self._step, window, read)
        if read.slot < 0:
            before = f"{read.name} (before)"
            outputs = tuple(before if name == read.name else name for name in read.step.outputs)
            yield {read.step: (replace(read.step, outputs=outputs), inserted(before, read.name))}
            return

        def fed(slots: list[int], step: GraphStep) -> Steps:
            made = f"{step.name} (inserted)"
            return inserted(step.inputs[slots[0]], made), reading(step, dict.fromkeys(slots, made))

        if len(self.donor.inputs) == 1:  # it then suits every call of the line
            *whole_line, _ = on_its_line(window, read.step, partial(fed, [read.slot]))
            yield from whole_line
        for way in _rereadings(window, read):
            yield {step: fed(slots, step) for step, slots in way.items()}

    def _step(self, window: Window, read: Read, source: str, made: str) -> GraphStep:
        known = {**self.others, self.main: source}
        inputs = [known.get(name) for name in self.donor.inputs]
        return window.borrowed(self.donor, inputs, [made], [window.seen[read.name].sketch.format])
