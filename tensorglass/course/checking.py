"""`tk.check`: a verdict on an answer to one of the course's exercises, with the hints asked for."""

import os
from dataclasses import replace

from tensorglass.course.judging import Verdict, judge
from tensorglass.course.source import ADOPTED, exercises
from toolkit.errors import brief, flag, refusal, suggestion, whole_number


def check(
    exercise: str, answer: object = ..., *, hint: int = 0, strict: bool | None = None
) -> Verdict:
    """Try `answer`, a prediction or a function, on several inputs.

    `hint=1` adds the first hint, `hint=2` the next, and one past the last adds the solution.
    With `strict=True`, or TENSORGLASS_STRICT=1, anything but a right answer raises AssertionError.

    >>> check("seven_in_three", [3, 3, 1])
    ✓ Right.
    """
    known = exercises() | ADOPTED
    if not isinstance(exercise, str) or exercise not in known:
        raise refusal(
            "check",
            f"there is no exercise {brief(exercise)}.{suggestion(str(exercise), known)}",
            "Its name is in the lesson's own tk.check line. Run the lesson's first cell too.",
        )
    task, steps = known[exercise], whole_number("check", "hint", hint, least=0)
    strict = (
        os.environ.get("TENSORGLASS_STRICT") == "1"
        if strict is None
        else flag("check", "strict", strict)
    )
    verdict = judge(task, answer)
    if strict and not verdict:
        raise AssertionError(f"{exercise}: {verdict.message}")
    lines = [f"Hint {k}: {text}" for k, text in enumerate(task.hints[:steps], 1)]
    if steps > len(task.hints):
        lines.append(f"Solution:\n\n{task.solved}")
    elif not verdict:
        wish = "the solution" if steps == len(task.hints) else "another hint" if steps else "a hint"
        lines.append(f"For {wish}, set hint={steps + 1}.")
    return replace(verdict, help="\n".join(lines))
