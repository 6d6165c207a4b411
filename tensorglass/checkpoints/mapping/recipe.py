"""How one tensor was made: parts, each from one source, that are joined and then finished."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorglass.checkpoints.mapping.lines import Array
from tensorglass.checkpoints.mapping.steps import Arithmetic, NamedVector, Step, Take, Tensors
from toolkit.ops.arrays import Shape

MOST_LISTED = 6  # names in a sentence
UNTELLING = {"weight", "kernel"}  # as the last word of a name


def run(steps: Iterable[Step], x: Array, weights: Tensors) -> Array:
    for step in steps:
        x = step.apply(x, weights)
    return x


class Part(NamedTuple):
    source: str | None  # None for padding
    steps: tuple[Step, ...]
    length: int  # along the axis on which parts are joined

    def apply(self, weights: Tensors) -> Array:
        return run(
            self.steps, np.empty(0) if self.source is None else weights[self.source], weights
        )


@dataclass(frozen=True, eq=False, repr=False)
class Recipe:
    """How one of the candidate's tensors was made. `str()` says it in a sentence.

    `sources` are the reference's names. `noise` is the relative RMS error that is left once the
    recipe is applied, and `rounding` says what made it. `is_guess` is True if other sources, or
    another order, would give the same values: `doubt` then says why.
    """

    shape: Shape
    parts: tuple[Part, ...]
    axis: int
    finish: tuple[Step, ...]  # done after the join
    noise: float = 0.0
    rounding: str = ""
    doubt: str = ""

    @property
    def is_guess(self) -> bool:
        return bool(self.doubt)

    @property
    def steps(self) -> Iterator[Step]:
        for part in self.parts:
            yield from part.steps
        yield from self.finish

    @property
    def has_fitted_numbers(self) -> bool:
        return any(isinstance(step, Arithmetic) and step.is_fitted for step in self.steps)

    @property
    def named_vectors(self) -> list[NamedVector]:
        operands = (step.by for step in self.steps if isinstance(step, Arithmetic))
        return [by for by in operands if isinstance(by, NamedVector)]

    @property
    def sources(self) -> tuple[str, ...]:
        names = [part.source for part in self.parts if part.source is not None]
        names += [name for vector in self.named_vectors for name in vector.names]
        return tuple(dict.fromkeys(names))

    def apply(self, weights: Tensors) -> Array:
        made = [part.apply(weights) for part in self.parts]
        joined = np.concatenate(made, self.axis) if len(made) > 1 else made[0]
        return run(self.finish, joined, weights)

    @property
    def labels(self) -> list[str]:
        """A short name for each part."""
        names = [part.source for part in self.parts if part.source is not None]
        short = iter(short_names(names))
        return [
            part.steps[0].words() if part.source is None else next(short) for part in self.parts
        ]

    @property
    def moves(self) -> str:
        """What was done to the sources, in words. Empty for a plain copy."""
        labels = self.labels
        clauses = []
        if len(self.parts) > 1:
            clauses.append(f"{listed(labels)} joined on axis {self.axis}")
        doers: dict[str, list[str]] = {}
        for part, label in zip(self.parts, labels, strict=True):
            steps = part.steps[1:] if part.source is None else part.steps
            if words := "; ".join(filter(None, (step.words() for step in steps))):
                doers.setdefault(words, []).append(label)
        for words, names in doers.items():
            where = "in each" if len(names) == len(labels) else f"in {listed(names)}"
            clauses.append(f"{where}, {words}" if len(labels) > 1 else words)
        lengths = {label: part.length for label, part in zip(labels, self.parts, strict=True)}
        for step in self.finish:
            is_across_parts = isinstance(step, Take) and len(lengths) == len(labels) > 1
            clauses.append(
                step.words(lengths if is_across_parts else None)
                if isinstance(step, Take)
                else step.words()
            )
        return "; ".join(filter(None, clauses))

    def __repr__(self) -> str:
        words = "; ".join(filter(None, [self.moves, self.rounding]))
        if len(self.parts) == 1:
            words = f"{self.sources[0]}, {words or 'unchanged'}"
        return f"{words}. A guess: {self.doubt}" if self.doubt else words


def listed(names: Sequence[str]) -> str:
    """
    >>> listed("abc"), listed("abcdefgh")
    ('a, b and c', 'a, b, c and 5 more')
    """
    if len(names) > MOST_LISTED:
        return f"{', '.join(names[:3])} and {len(names) - 3:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def short_names(names: Sequence[str]) -> list[str]:
    """The end of each name, from where they begin to differ.

    >>> short_names(["h.0.attn.q_proj.weight", "h.0.attn.k_proj.weight"])
    ['q_proj', 'k_proj']
    >>> short_names(["mlp.experts.0.up.bias", "mlp.experts.1.up.bias"])
    ['experts.0.up.bias', 'experts.1.up.bias']
    """
    split = [re.split(r"(?<=[./])", name) for name in names]
    if all(len(words) > 1 and words[-1] in UNTELLING for words in split):
        split = [[*words[:-2], words[-2][:-1]] for words in split]
    start = 0
    while all(start < len(words) - 1 and words[start] == split[0][start] for words in split):
        start += 1
    while start and any(
        words[start].strip("./") in ("bias", *UNTELLING) or words[start][:1].isdigit()
        for words in split
    ):
        start -= 1
    return ["".join(words[start:]) for words in split]
