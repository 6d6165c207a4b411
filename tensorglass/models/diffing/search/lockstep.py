"""Walks back through both graphs side by side, and says how their nodes differ."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tensorglass.explaining import explanation as explaining
from tensorglass.explaining.closeness import relative_error
from tensorglass.models.capture import format_in
from tensorglass.models.dataflow import Dataflow, GraphStep
from tensorglass.models.diffing.search.locating import Place
from tensorglass.models.diffing.search.precision import floor_of
from tensorglass.models.diffing.search.reference import OnnxSource, flat, is_numeric
from tensorglass.models.diffing.search.replay import Put, Replay
from toolkit.errors import brief

_COMMUTING = ("Add", "Mul")


class Cause(NamedTuple):
    what: str  # a clause about the node
    change: str

    @classmethod
    def exchanged(cls, side: str, first: int, second: int) -> "Cause":
        which = f"{side} {first} and {second}"
        return cls(f"{which} are exchanged", f"Exchange its {which}.")


def _operands(step: GraphStep) -> tuple[str, ...]:
    return step.inputs[:2] if step.op.endswith("Integer") else step.inputs


class Lockstep:
    def __init__(self, replay: Replay) -> None:
        self.replay, self.seen, self.reference = replay, replay.seen, replay.reference
        self.ours: Dataflow = replay.flow
        self.theirs: Dataflow = replay.reference.flow

    def back_from(self, cut: Place) -> list[Place]:
        """The wrong tensors that lead to `cut`, earliest first. One may hold another's values."""
        found: dict[str, str] = {}
        pending = [(cut.tensor, cut.put.name)]
        while pending:
            tensor, role = pending.pop()
            if tensor not in found:
                found[tensor] = role
                pending += self._earlier(tensor, role)
        order = sorted(found, key=lambda name: (self.ours.place(name), self._slot(name)))
        sketches = self.reference.sketches
        return [
            cut
            if name == cut.tensor
            else Place(name, Put(found[name], sketches[found[name]].shape))
            for name in order
        ]

    def _slot(self, tensor: str) -> int:
        return self.ours.producers[tensor].outputs.index(tensor)

    def _earlier(self, tensor: str, role: str) -> Iterator[tuple[str, str]]:
        step = self.ours.producers[tensor]
        if step.is_carrier:
            read = step.inputs[0]
            read = read if read in self.seen else self.ours.source(read)
            if read in self.seen and (not self.seen[read].holds or self._falls_short(read, role)):
                yield read, role
            return
        if self._is_idle(tensor) and not self.twins(tensor, role):
            # A reshape is at fault only where it stands in for another move, and has its shape.
            producer, source = self.theirs.producers.get(role), self.ours.source(step.inputs[0])
            has_shape = self.seen[tensor].shape == self.reference.sketches[role].shape
            is_at_fault = producer and producer.is_move and has_shape
            if source in self.seen and not is_at_fault and not self._is_misread(source, role):
                yield source, role
            return
        pairs = self._wrong_operands(tensor, role)
        if self._are_crossed(pairs):
            return
        for _, read, wanted in pairs:
            source = self.ours.source(read)
            if (
                source in self.seen
                and (source == wanted or self.twins(source, wanted) or self._is_idle(source))
                and not self._is_misread(read, wanted)
            ):
                yield source if self._differs(source, wanted) else read, wanted

    def _falls_short(self, read: str, role: str) -> bool:
        """Whether a node like that of `role` made another of the reference's tensors instead."""
        is_other = self._differs(read, role) and not self._is_misread(read, role)
        return is_other and bool(self.twins(read, role))

    def _is_idle(self, tensor: str) -> bool:
        """Whether its node leaves the elements as they lie, as a reshape for a transpose does."""
        if not (step := self.ours.producers[tensor]).is_move:
            return False
        held, before = self._holds(tensor), self._holds(step.inputs[0])
        is_known = {held, before} <= self.reference.sketches.keys()
        return is_known and not self.reference.apart(held or "", before or "")

    def twins(self, tensor: str, role: str) -> tuple[GraphStep, GraphStep] | None:
        """The nodes that make the two, if they are of one kind."""
        role = self.theirs.source(role)
        if self.ours.source(tensor) not in self.ours.producers or role not in self.theirs.producers:
            return None
        ours, theirs = self.ours.origin(self.ours.source(tensor)), self.theirs.origin(role)
        return (ours, theirs) if ours.plain_op == theirs.plain_op else None

    def _holds(self, read: str) -> str | None:
        source = self.ours.source(read)
        name = read if read in self.seen else source
        if name in self.seen:
            return self.seen[name].holds
        return source if source in self.ours.inputs else None

    def _differs(self, read: str, wanted: str) -> bool:
        held, sketches = self._holds(read), self.reference.sketches
        if held not in sketches:
            return True
        seen = self.seen.get(read) or self.seen.get(self.ours.source(read))
        if seen is None:
            return self.reference.apart(held or "", wanted) > 0
        shapes = seen.shape, sketches[wanted].shape
        if shapes[0] != shapes[1] and len(shapes[0]) == len(shapes[1]):
            return True
        slack = 2 * seen.error if seen.partner else 0
        return self.reference.apart(held or "", wanted) > seen.floor + slack

    def _is_data(self, read: str) -> bool:
        source = self.ours.source(read)
        return source in self.seen or source in self.ours.inputs

    def _paired_operands(self, tensor: str, role: str) -> list[tuple[int, str, str]]:
        if not (twins := self.twins(tensor, role)):
            return []
        reads, wanted = map(_operands, twins)
        if twins[0].op in _COMMUTING and len(reads) == len(wanted):
            wanted = min(wanted, wanted[::-1], key=lambda way: sum(map(self._misfit, reads, way)))
        return [(k, *pair) for k, pair in enumerate(zip(reads, wanted, strict=False))]

    def _misfit(self, read: str, wanted: str) -> int:
        if self._is_data(read) != (wanted in self.reference.sketches):
            return 4
        if not self._is_data(read) or not self._differs(read, wanted):
            return 0
        return 1 if self.twins(read, wanted) else 2

    def _wrong_operands(self, tensor: str, role: str) -> list[tuple[int, str, str]]:
        return [
            (k, read, wanted)
            for k, read, wanted in self._paired_operands(tensor, role)
            if self._is_data(read)
            and wanted in self.reference.sketches
            and self._differs(read, wanted)
        ]

    def _are_crossed(self, pairs: list[tuple[int, str, str]]) -> bool:
        if len(pairs) != 2:
            return False
        (_, a, role_a), (_, b, role_b) = pairs
        return (
            not self._differs(a, role_b)
            and not self._differs(b, role_a)
            and self._is_misread(a, role_a, True)
        )

    def _is_misread(self, read: str, wanted: str, unless_named: bool = False) -> bool:
        """Whether `read` is a right tensor in the wrong place, by its name or its other uses."""
        source, held = self.ours.source(read), self._holds(read)
        if held is None or source == self.theirs.source(wanted):
            return False
        if source in self.reference.sketches and not self.reference.apart(source, held):
            return True
        uses = sum(
            step.inputs.count(name)
            for name in {read, source}
            for step in self.ours.consumers[name]
            if not step.is_carrier and step.op != "Shape"
        )
        return unless_named or uses > 1

    def cause(self, place: Place) -> Cause | None:
        tensor, role = place.tensor, place.put.name
        pairs = self._wrong_operands(tensor, role)
        if self._are_crossed(pairs):
            return Cause.exchanged("inputs", pairs[0][0], pairs[1][0])
        for _, read, wanted in pairs:
            if self._holds(read) and (producer := self.theirs.producers.get(wanted)):
                return Cause(
                    f"it reads {self.ours.source(read)!r}, where the reference reads {wanted!r}",
                    f"Have it read the result of the reference's {producer.op}, {producer.name!r}.",
                )
        twins = self.twins(tensor, role)
        if not twins:
            return self._other_operator(tensor, role)
        if self.ours.producers[tensor].is_carrier or twins[1].node is None:
            return None
        ours, theirs = (step.attributes for step in twins)
        for key in sorted(ours.keys() & theirs.keys()):
            if ours[key] != theirs[key] and isinstance(ours[key], int | float | str | list):
                a, b = brief(ours[key]), brief(theirs[key])
                return Cause(f"its {key} is {a}, where the reference has {b}", f"Set {key} to {b}.")
        for _, read, wanted in self._paired_operands(tensor, role):
            if not self._is_data(read) and (found := self._constant_cause(read, wanted)):
                return found
        return None

    def _other_operator(self, tensor: str, role: str) -> Cause | None:
        ours, theirs = self.ours.producers[tensor], self.theirs.producers.get(role)
        if not theirs or not theirs.node or ours.is_move or len(ours.inputs) != len(theirs.inputs):
            return None
        reads_data = all(map(self._is_data, ours.inputs))
        if not reads_data or any(map(self._misfit, ours.inputs, theirs.inputs)):
            return None
        return Cause(
            f"it is {ours.op}, where the reference has {theirs.op}", f"Make it {theirs.op}."
        )

    def _constant_cause(self, read: str, wanted: str) -> Cause | None:
        source: Any = self.reference.source
        if not isinstance(source, OnnxSource):
            return None
        got = self.replay.extents.get(read)
        if read not in self.ours.varying:
            got = self.replay.model.constant(read)
        expected = None
        if wanted in self.reference.sketches:
            expected = self.reference.value(wanted)
        elif wanted not in self.theirs.varying:
            expected = source.constant(wanted)
        if got is None or expected is None or not (is_numeric(got) and is_numeric(expected)):
            return None
        # Only a weight that is far off counts, once it has been rounded.
        is_quantised = got.itemsize == 1 or (read != self.ours.source(read) and got.itemsize > 2)
        if got.itemsize == 1 and expected.itemsize > 1:
            got = got.astype(np.float32)
            got = (got - got.mean()) * (np.std(expected) / (np.std(got) or 1)) + np.mean(expected)
        rounding = 0.5 if is_quantised else floor_of(format_in(got), format_in(expected))
        if relative_error(flat(got), flat(expected)) <= rounding:
            return None
        name = self.ours.source(read)
        if max(got.size, expected.size) <= 8:
            a, b = (
                np.array2string(x, separator=", ", formatter={"all": str}) for x in (got, expected)
            )
            return Cause(f"its input {name!r} is {a}, where the reference has {b}", f"Make it {b}.")
        what = f"its weight {name!r} is not the reference's {wanted!r}"
        if max(got.size, expected.size) <= explaining.LIMIT and not is_quantised:
            found = explaining.explain(expected, got)
            what += "" if found.kind in (None, "same") else f": {found.what}"
        return Cause(what, "Convert that weight again.")
