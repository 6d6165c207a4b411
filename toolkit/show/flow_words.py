"""What the picture of a followed function says: in its caption, and under each tensor."""

from collections.abc import Iterator

import numpy as np

from toolkit.errors import counted
from toolkit.moves.following import Followed
from toolkit.moves.steps import CONSTANT, UNSURE, Step

DOUBTS = {
    "values": "Values or chance decide which elements it takes, so they are not followed.",
    "equals": "A ? could have come from more than one place, so it is not followed.",
    "unreached": "It is not followed: with other values the function did not get here.",
}


def summary(found: Followed) -> Iterator[str]:
    results = [step for step in found.steps if step.is_result]
    if found.error:
        yield f"It raised {type(found.error).__name__}: {str(found.error)[:300].rstrip('.')}."
    elif not results:
        yield "It returned no tensor."
    else:
        yield from _account(found, results)
    if doubted := list(dict.fromkeys(step.name for step in found.steps if step.doubt)):
        yield f"Not followed in full: {', '.join(doubted[:6])}{' and more' if doubted[6:] else ''}."
    if found.held:
        yield f"{', '.join(found.held)} kept the values given: the picture holds for those alone."
    if found.branches:
        yield "Other values take another path through the code."


def _account(found: Followed, results: list[Step]) -> Iterator[str]:
    """What the result is made of, and what the tensors that it draws on have lost."""
    origins = np.concatenate([step.origins for step in results])
    counts = np.bincount(origins[origins >= 0], minlength=results[0].first)
    earlier = [step for step in (*found.inputs, *found.steps) if not step.is_result]
    uses = [(step, counts[step.origins[step.is_own]]) for step in earlier]
    taken = [(step, times) for step, times in uses if times.any()]
    is_doubted = any(step.doubt for step in results)
    shares = [
        *((f"from {step.name}", times.sum()) for step, times in taken[:3]),
        ("from other tensors", sum(times.sum() for _, times in taken[3:])),
        ("not followed" if is_doubted else "computed", counts[results[0].first :].sum()),
        ("constant", np.sum(origins == CONSTANT)),
        ("of doubtful origin", np.sum(origins == UNSURE)),
    ]
    listed = ", ".join(
        f"{'all' if count == len(origins) else f'{count:,}'} {what}"
        for what, count in shares
        if count
    )
    yield f"The result has {counted(len(origins), 'element')}{listed and ': '}{listed}."
    if any(step.dropped for step in found.steps):  # perhaps the whole of something that was moved
        moved = {parent for step in found.steps for parent in step.parents}
        taken += [(step, times) for step, times in uses if step in moved and not times.any()]
    for step, times in taken[:3]:
        # An element that goes into arithmetic is not dropped, though it is never seen again.
        later = (other for other in found.steps if other.first > step.first)
        is_all_moves = not any(other.doubt or other.is_own.any() for other in later)
        if is_all_moves and (lost := np.sum(times == 0)):
            yield f"Dropped on the way: {lost:,} of the {len(times):,} in {step.name}."
        if again := np.sum(times > 1):
            yield f"Repeated: {again:,} of the {len(times):,} in {step.name}."


def remarks(step: Step) -> Iterator[str]:
    if step.same_as:
        yield f"The same tensor as {step.same_as.name}."
        return
    if step.doubt:
        yield DOUBTS[step.doubt]
    elif step.values.size and (step.origins == CONSTANT).all():
        yield "It was the same for every input that was tried."
    elif step.kind == "view" and step.is_own.any():
        yield "It reads memory as another type, or memory with no name."
    if step.dropped:
        yield f"This line drops {counted(step.dropped, 'element')}."
    if step.repeated:
        yield f"Repeats add {counted(step.repeated, 'element')}."
