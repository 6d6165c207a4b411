"""A prefetching pipeline with DALI's calls: who owns a batch, and until when."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from toolkit.errors import brief, counted, refusal, whole_number
from toolkit.inference.outputs import Outputs
from toolkit.inference.slots import Event, Slots

MOST_SLOTS = 1024  # each holds a whole batch, so a larger prefetch is surely a mistake
SECONDS_TO_CLOSE = 5.0  # a step that never returns must not hang close() too
SECONDS_A_WAIT = 0.1  # short, because Windows cannot interrupt a long wait

# The two ways to drive a pipeline, as an error names them. DALI does not let them be mixed.
SIMPLE, SCHEDULED = "run()", "schedule_run() and its kin"


class Pipeline:
    """A worker thread puts `step(batch)` for each batch of `source` into `prefetch` reused slots.

    Call `run()` or iterate; or else use `schedule_run`, `share_outputs`, `release_outputs` and
    `outputs`. Each batch comes as `Outputs` of `TensorList`s, valid until it is released.

    >>> import numpy as np
    >>> with Pipeline(np.arange(6).reshape(3, 2), lambda x: {"square": x * x}) as pipeline:
    ...     [outputs["square"].as_array().tolist() for outputs in pipeline]
    [[0, 1], [4, 9], [16, 25]]
    """

    def __init__(
        self, source: Iterable[Any], step: Callable[[Any], Any] | None = None, *, prefetch: int = 2
    ) -> None:
        """Check the arguments. No thread starts until a batch is asked for."""
        self.prefetch = whole_number("Pipeline", "prefetch", prefetch, least=1)
        if self.prefetch > MOST_SLOTS:
            raise refusal("Pipeline", f"prefetch is at most {MOST_SLOTS}. 2 or 3 is usual.")
        if step is not None and not callable(step):
            raise refusal(
                "Pipeline",
                f"step is a {type(step).__name__}.",
                "Pass a function, such as model.run.",
            )
        try:
            batches = iter(source)
        except TypeError:
            raise refusal(
                "Pipeline",
                f"source is {brief(source)}.",
                "Pass a list or another iterable of batches.",
            ) from None
        if step is None and _collates(source):
            step = _as_columns
        self._source, self._slots = source, Slots(batches, step, self.prefetch)
        self._style: str | None = None  # set by the first call
        self._has_begun = False
        weakref.finalize(self, self._slots.close)

    def run(self) -> Outputs:
        """Schedule one batch, release the last, and return the next."""
        with self._call("run", style=SIMPLE):
            self._schedule()
            return self._advance()

    def schedule_run(self) -> None:
        """Start `prefetch` batches the first time, and one batch after that."""
        with self._call("schedule_run"):
            self._schedule()

    def share_outputs(self) -> Outputs:
        """Wait for the oldest ready batch, and hold it."""
        with self._call("share_outputs"):
            return self._share()

    def release_outputs(self) -> None:
        """Free the oldest held batch, if there is one."""
        with self._call("release_outputs"):
            self._release()

    def outputs(self) -> Outputs:
        """Release, then share. As in DALI, nothing is released if nothing is pending."""
        with self._call("outputs"):
            return self._advance()

    def reset(self) -> None:
        """Start the next epoch. As in DALI, it does nothing until this one is all taken."""
        with self._call("reset", style=None) as slots:
            if not self._is_used_up():
                return
            batches = iter(self._source)
            is_spent_iterator = batches is self._source and batches is slots.batches
            if is_spent_iterator:
                raise refusal(
                    "reset",
                    "the source is a generator or iterator, which can be read only once.",
                    "For several epochs, pass a list or an object with __iter__.",
                )
            slots.batches = batches
            slots.ended = False
            self._has_begun = False

    def wait(self, seconds: float | None = None) -> bool:
        """Wait until the worker has done all that it can. False if `seconds` ran out first."""
        with self._slots.changed:
            return self._slots.changed.wait_for(self._slots.is_settled, seconds)

    @property
    def events(self) -> tuple[Event, ...]:
        """The latest calls and slot changes, oldest first."""
        with self._slots.changed:
            return tuple(self._slots.events)

    def close(self) -> None:
        """Stop the worker. A batch that is held stays readable."""
        self._slots.close(SECONDS_TO_CLOSE)

    def __iter__(self) -> Iterator[Outputs]:
        """One epoch. Iterating again starts the next."""
        with self._slots.changed:
            if self._is_used_up():
                self.reset()
        return iter(self.run, None)  # until run() raises StopIteration

    def __next__(self) -> Outputs:
        return self.run()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        slots = self._slots
        closed = ", closed" if slots.closed else ""
        return (
            f"Pipeline({counted(self.prefetch, 'slot')}: {len(slots.free)} free, "
            f"{len(slots.ready)} ready, {len(slots.held)} in use{closed})"
        )

    @contextmanager
    def _call(self, name: str, style: str | None = SCHEDULED) -> Iterator[Slots]:
        """Hold the lock for a public call, check that it is allowed, and record it."""
        slots = self._slots
        with slots.changed:
            if slots.closed:
                raise refusal(name, "this pipeline is closed.", "Make a new one.")
            if style and self._style not in (None, style):
                raise refusal(
                    name,
                    f"this pipeline is driven by {self._style}, and the two styles cannot be "
                    "mixed.",
                    "Keep to one, or make a new Pipeline.",
                )
            self._style = self._style or style
            slots.record(name)
            yield slots

    def _is_used_up(self) -> bool:
        """Whether the caller has had the whole epoch, however far ahead the worker is."""
        slots = self._slots
        slots.looks_ahead = self._has_begun
        self._wait_for_worker()
        slots.looks_ahead = False
        return slots.ended and not slots.ready

    def _schedule(self) -> None:
        if not self._slots.ended:
            self._slots.pending += 1 if self._has_begun else self.prefetch
            self._has_begun = True
            self._slots.wake()

    def _release(self) -> None:
        slots = self._slots
        if not slots.held:
            return
        slot = slots.held.popleft()
        for output in slot.outputs:
            output.release()
        slots.free.append(slot)
        slots.record("free", slot)
        slots.wake()

    def _advance(self) -> Outputs:
        """Release and share. With no batch to come, the last one stays readable."""
        slots = self._slots
        self._wait_for_worker()
        if slots.ready or slots.pending:
            self._release()
        return self._share()

    def _share(self) -> Outputs:
        """Hold the oldest ready batch, or raise the reason why there is none."""
        slots = self._slots
        self._wait_for_worker()
        if not slots.ready:
            if slots.pending and not slots.closed:
                raise refusal(
                    "share_outputs",
                    f"every slot is held ({self.prefetch}), so the next batch has nowhere to go "
                    "and this would wait for ever.",
                    "Call release_outputs() first, or raise prefetch.",
                )
            raise StopIteration(
                "This epoch has ended or failed: reset() starts the next."
                if slots.ended
                else "Nothing is pending: call schedule_run() first."
            )
        slot = slots.ready.popleft()
        if isinstance(slot, BaseException):
            raise slot
        slots.held.append(slot)
        slots.record("in use", slot)
        return slot.outputs

    def _wait_for_worker(self) -> None:
        """Until a batch is ready, or the worker can do no more."""
        slots = self._slots
        while not (slots.ready or slots.is_settled() or slots.closed):
            slots.wake()
            slots.changed.wait(SECONDS_A_WAIT)


def _collates(source: object) -> bool:
    """Whether it is a torch DataLoader, or an iterator of one, that stacks samples as usual."""
    collate = getattr(source, "collate_fn", None) or getattr(source, "_collate_fn", None)
    return getattr(collate, "__name__", "") == "default_collate"


def _as_columns(batch: Any) -> Any:
    """A DataLoader's batch of (x, y) is the list [xs, ys], which here would be two samples."""
    is_columns = isinstance(batch, list) and not isinstance(batch[0], str | bytes)
    return tuple(batch) if is_columns else batch
