"""What the picture of a followed function says: in its caption, and under each tensor."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tensorglass.following.moves import Move
from tensorglass.following.reading import Reading
from tensorglass.following.runs import Followed
from tensorglass.following.steps import CONSTANT, UNSURE, FlowStep
from tensorglass.scene.labels import type_label
from toolkit.errors import counted

DOUBTS = {
    "values": "Values or chance decide which elements it takes, so they are not followed.",
    "equals": "Some of it equals other elements, and where that came from is not certain.",
    "unreached": "It is not followed: with other values the function did not get here.",
}
# A caption stays a few lines long.
LONGEST_ERROR, MOST_DOUBTED, MOST_SHARES, MOST_INPUTS = 300, 6, 5, 3


def summary(reading: Reading) -> Iterator[str]:
    """The sentences of the caption."""
    found, warnings = reading.found, reading.warnings
    if warnings:
        first = f"{warnings[0].step.name}: {warnings[0].headline}"
        yield (
            f"⚠ {first}" if len(warnings) == 1 else f"⚠ {len(warnings)} warnings, first at {first}"
        )
    if found.error:
        message = str(found.error)[:LONGEST_ERROR].rstrip(".")
        yield f"It raised {type(found.error).__name__}: {message}."
    elif results := [step for step in found.steps if step.is_result]:
        if len(results) == 1 and results[0].shape and reading.naming.has_names and not warnings:
            yield f"It returns {axes_text(results[0])}."
        yield from _account(found, np.concatenate([step.origins for step in results]))
    else:
        yield "It returned no tensor of numbers."
    if doubted := list(dict.fromkeys(step.name for step in found.steps if step.doubt)):
        more = " and more" if len(doubted) > MOST_DOUBTED else ""
        yield f"Not followed in full: {', '.join(doubted[:MOST_DOUBTED])}{more}."
    if found.held:
        yield f"{', '.join(found.held)} kept the values given: the picture holds for those alone."
    if found.branches:
        yield "Other values take another path through the code."
    if found.not_put_back:
        left = ", ".join(found.not_put_back[:MOST_DOUBTED])
        yield f"The runs changed what cannot be put back: {left}."


def _account(found: Followed, origins: NDArray[np.int32]) -> Iterator[str]:
    """What the result is made of, and what the inputs have lost."""
    last = found.steps[-1]
    # For each element of each step, how many of the result's have it as their origin.
    uses = np.bincount(origins[origins >= 0], minlength=last.first + last.values.size)
    shares = Counter[str]()
    for step in (*found.inputs, *found.steps):
        shares[_share_name(found, step)] += uses[step.origins[step.is_own]].sum()
    shares["constant"] += np.sum(origins == CONSTANT)
    shares["not followed"] += np.sum(origins == UNSURE)

    parts = []
    for name, count in shares.items():
        if count:
            parts.append(f"all {name}" if count == len(origins) else f"{count:,} {name}")
    if len(parts) > MOST_SHARES:
        parts[MOST_SHARES:] = ["and more"]
    listed = f": {', '.join(parts)}" if parts else ""
    yield f"The result has {counted(len(origins), 'element')}{listed}."
    yield from _losses(found, uses)


def _share_name(found: Followed, step: FlowStep) -> str:
    """What to call the result's elements that begin in this step."""
    if step in found.inputs:
        return f"from {step.name}"
    what = "not followed" if step.doubt else "computed"
    return what if step.is_result else f"{what} in {step.name}"


def _losses(found: Followed, uses: NDArray[np.intp]) -> Iterator[str]:
    # An element that goes into arithmetic is not dropped, though it is never seen again.
    is_all_moves = not any(step.doubt or step.is_own.any() for step in found.steps)
    parents = {parent for step in found.steps for parent in step.parents}
    moved_inputs = [step for step in found.inputs if step in parents]
    for step in moved_inputs[:MOST_INPUTS]:
        times = uses[step.origins]
        dropped, repeated = np.sum(times == 0), np.sum(times > 1)
        if dropped and is_all_moves:
            yield f"Dropped on the way: {dropped:,} of the {len(times):,} in {step.name}."
        if repeated:
            yield f"Repeated: {repeated:,} of the {len(times):,} in {step.name}."


def axes_text(step: FlowStep) -> str:
    return f"({', '.join(step.axes)})"


def action(step: FlowStep, reading: Reading) -> str:
    """What a step does, in a word or two."""
    if step in reading.found.inputs:
        return "input"
    if step.is_written:
        verb = {"copy": "copied", "cast": "cast"}.get(step.kind, "changed")
        return f"{verb} in place"
    if step.same_as:
        return "the same"
    if step.doubt:
        return "not followed"
    if step.kind == "cast":
        return f"cast to {type_label(step.dtype)}"
    if move := reading.naming.moves.get(step):
        return _verb(move, step) or step.kind
    return "join" if len(step.parents) > 1 else step.kind


def _verb(move: Move, step: FlowStep) -> str:
    (source,) = step.parents
    if move.copies > 1:
        return f"repeat {move.copies} times"
    if move.picked:
        return "slice" if step.values.size < source.values.size else "reorder"
    if move.is_permuted:
        return "permute"
    return "reshape" if step.shape != source.shape else ""


def remarks(step: FlowStep) -> Iterator[str]:
    """The sentences under one tensor."""
    if step.same_as:
        yield f"The same tensor as {step.same_as.name}."
    elif step.doubt:
        yield DOUBTS[step.doubt]
    elif step.values.size and (step.origins == CONSTANT).all():
        yield "It was the same for every input that was tried."
    elif step.kind == "view" and step.is_own.any():
        yield "It reads memory as another type, or memory with no name."
    if step.dropped:
        yield f"This line drops {counted(step.dropped, 'element')}."
    if step.repeated:
        yield f"Repeats add {counted(step.repeated, 'element')}."
