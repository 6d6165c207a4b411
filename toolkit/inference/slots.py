"""The slots of a pipeline and the thread that fills them. One lock guards all of the state."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from toolkit.errors import refusal
from toolkit.inference.outputs import Outputs
from toolkit.inference.tensor_list import Buffer, TensorList

EVENTS_KEPT = 256  # enough for a timeline, and memory stays flat
IDLE_SECONDS = 2.0  # then the thread ends, so a forgotten pipeline holds none; work restarts it
_END = object()


class Event(NamedTuple):
    """A slot's new state, or (with no slot) a call that the user made."""

    seconds: float
    what: str  # filling, overwritten, ready, in use, free; or the call's name
    slot: int | None = None
    batch: int | None = None


@dataclass
class Slot:
    """Room for one batch: a buffer for each of its outputs."""

    number: int
    batch: int = -1
    buffers: list[Buffer] = field(default_factory=list)
    outputs: Outputs = field(default_factory=Outputs)

    def fill(self, result: Any) -> None:
        """Copy in what the step returned: a dict or a tuple of outputs, or a single one."""
        if isinstance(result, Mapping | Outputs):
            named = Outputs(result)
        elif isinstance(result, tuple):
            named = Outputs(result, getattr(result, "_fields", None))
        else:
            named = Outputs([result])
        while len(self.buffers) < len(named):
            self.buffers.append(Buffer())
        self.outputs = Outputs(map(TensorList, named, self.buffers), named.names)


class Slots:
    """A slot goes round from `free` to `ready` (by the worker), to `held`, and back to `free`.

    `changed` is the lock. The worker lets go of it while it reads the source or runs the step.
    """

    def __init__(
        self, batches: Iterator[Any], step: Callable[[Any], Any] | None, count: int
    ) -> None:
        self.changed = threading.Condition()
        self.events: deque[Event] = deque(maxlen=EVENTS_KEPT)
        self.free = deque(map(Slot, range(count)))
        self.ready: deque[Slot | BaseException] = deque()
        self.held: deque[Slot] = deque()
        self.pending = 0  # batches scheduled and not yet ready
        self.ended = self.closed = False
        self.looks_ahead = False  # take a batch that is not yet scheduled, to see if there is one
        self.batches, self._step = batches, step
        self._fetched: deque[Any] = deque()  # taken from the source, and waiting for a slot
        self._filled = 0
        self._is_working = False
        self._thread: threading.Thread | None = None
        self._began = time.perf_counter()

    def record(self, what: str, slot: Slot | None = None) -> None:
        place = (slot.number, slot.batch) if slot else ()
        self.events.append(Event(time.perf_counter() - self._began, what, *place))

    def _has_work(self) -> bool:
        if self.closed:
            return False
        if self._fetched:
            return self.pending > 0 and bool(self.free)
        return self.pending > 0 or (self.looks_ahead and not self.ended)

    def is_settled(self) -> bool:
        """Whether the worker has done all that it can for now."""
        return not self._is_working and not self._has_work()

    def wake(self) -> None:
        if self._has_work() and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(
                target=self._work, name="tensorglass-pipeline", daemon=True
            )
            self._thread.start()
        self.changed.notify_all()

    def close(self, patience: float = 0.0) -> None:
        with self.changed:
            self.closed, thread = True, self._thread
            self.changed.notify_all()
        if thread and thread.is_alive() and thread is not threading.current_thread():
            thread.join(patience)

    def _work(self) -> None:
        """The worker thread: fetch a batch, fill a slot with it, and so on until it is idle."""
        while True:
            with self.changed:
                self._is_working = False
                self.changed.notify_all()
                self.changed.wait_for(
                    lambda: self._has_work() or self.closed or self.ended, IDLE_SECONDS
                )
                if not self._has_work():
                    self._thread = None
                    return
                self._is_working = True
            try:
                if self._fetched:
                    self._fill()
                else:
                    self._fetch()
            except BaseException as error:  # handed to the caller, in its turn
                self._end(error)

    def _fetch(self) -> None:
        batch = next(self.batches, _END)
        if batch is _END:
            self._end()
        else:
            self._fetched.append(batch)

    def _fill(self) -> None:
        """Run the step on the fetched batch, into a free slot. If it fails, the slot stays free."""
        with self.changed:
            slot, batch = self.free.popleft(), self._fetched.popleft()
            slot.batch = self._filled
            self._filled += 1
            self.record("filling", slot)
        try:
            slot.fill(self._step(batch) if self._step else batch)
        except BaseException as error:
            with self.changed:
                self.free.appendleft(slot)
                self.record("free", slot)
            if isinstance(error, StopIteration):  # it would pass for the end of the source
                raise refusal("Pipeline", "step raised StopIteration.", "Fix step.") from error
            raise
        with self.changed:
            if any(output.overwrote_a_view for output in slot.outputs):
                self.record("overwritten", slot)
            self.record("ready", slot)
            self.ready.append(slot)
            self.pending -= 1

    def _end(self, error: BaseException | None = None) -> None:
        with self.changed:
            if error is not None:
                self.ready.append(error)
            self.ended = True
            self.pending = 0
