"""What the picture of a followed function says: in its caption, and under each tensor."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tensorglass.following.lineage import CONSTANT, UNSURE, Step
from tensorglass.following.runs import Followed
from toolkit.errors import counted

DOUBTS = {
    "values": "Values or chance decide which elements it takes, so they are not followed.",
    "equals": "Some of it equals other elements, and where that came from is not certain.",
    "unreached": "It is not followed: with other values the function did not get here.",
}


def summary(found: Followed) -> Iterator[str]:
    if found.error:
        yield f"It raised {type(found.error).__name__}: {str(found.error)[:300].rstrip('.')}."
    elif results := [step for step in found.steps if step.is_result]:
        yield from _account(found, np.concatenate([step.origins for step in results]))
    else:
        yield "It returned no tensor of numbers."
    if doubted := list(dict.fromkeys(step.name for step in found.steps if step.doubt)):
        yield f"Not followed in full: {', '.join(doubted[:6])}{' and more' if doubted[6:] else ''}."
    if found.held:
        yield f"{', '.join(found.held)} kept the values given: the picture holds for those alone."
    if found.branches:
        yield "Other values take another path through the code."


def _account(found: Followed, origins: NDArray[np.int32]) -> Iterator[str]:
    """What the result is made of, and what the inputs have lost."""
    last = found.steps[-1]
    counts = np.bincount(origins[origins >= 0], minlength=last.first + last.values.size)
    shares = Counter[str]()
    for step in (*found.inputs, *found.steps):
        what = "not followed" if step.doubt else "computed"
        what = what if step.is_result else f"{what} in {step.name}"
        shares[f"from {step.name}" if step in found.inputs else what] += counts[
            step.origins[step.is_own]
        ].sum()
    shares.update(
        {"constant": np.sum(origins == CONSTANT), "not followed": np.sum(origins == UNSURE)}
    )
    parts = [
        f"{'all' if n == len(origins) else f'{n:,}'} {what}" for what, n in shares.items() if n
    ]
    listed = ", ".join([*parts[:5], "and more"] if parts[5:] else parts)
    yield f"The result has {counted(len(origins), 'element')}{listed and ': '}{listed}."
    # An element that goes into arithmetic is not dropped, though it is never seen again.
    is_all_moves = not any(step.doubt or step.is_own.any() for step in found.steps)
    moved = {parent for step in found.steps for parent in step.parents}
    for step in [step for step in found.inputs if step in moved][:3]:
        times = counts[step.origins]
        if is_all_moves and (lost := np.sum(times == 0)):
            yield f"Dropped on the way: {lost:,} of the {len(times):,} in {step.name}."
        if again := np.sum(times > 1):
            yield f"Repeated: {again:,} of the {len(times):,} in {step.name}."


def remarks(step: Step) -> Iterator[str]:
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
