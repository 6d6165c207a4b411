"""An audit in words: the answer, then the fix, then the evidence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import isfinite
from typing import TYPE_CHECKING

from tensorglass.scene.labels import label
from toolkit.errors import brief, counted
from toolkit.tables import Document, Row, Table

if TYPE_CHECKING:
    from tensorglass.models.auditing.audit_report import Audit, Kept, Tradeoff

MOST_KEPT, MOST_ROWS = 12, 8  # rows in a table, so that a report fits one screen
FEW_LAYERS, FEW_SHARE = 2, 0.1  # a few is up to this many, or up to this share of them


def percent(error: float | None) -> str:
    """
    >>> [percent(error) for error in (0, 0.00031, 0.0504, 0.812, 25, float("inf"))]
    ['0%', '0.031%', '5.04%', '81%', '2,500%', 'broken']
    """
    if error is None:
        return "not run"
    if not isfinite(error):
        return "broken"
    if error >= 0.1:
        return f"{error:,.0%}"
    return f"{100 * error:.{3 if error >= 0.01 else 2}g}%"


def target_name(audit: Audit) -> str:
    return audit.scheme or audit.target.name


def headline(audit: Audit) -> str:
    """Whether it survives, and the figures that say so."""
    outcome, to = audit.outcome, target_name(audit)
    if outcome is None:
        return f"It could not be run in {to}. {audit.doubt}"
    opening = {
        True: f"It survives {to}.",
        False: f"It does not survive {to}.",
        None: f"The run cannot tell whether it survives {to}. {audit.doubt}",
    }[audit.survives]
    if not outcome.errors:
        return opening
    worst = max(outcome.errors, key=outcome.errors.__getitem__)
    which = "The output" if len(outcome.errors) == 1 else f"The worst output, {brief(worst)},"
    if outcome.broken:
        return f"{opening} The outputs gain {counted(outcome.broken, 'inf or NaN value')}."
    if not isfinite(outcome.error):
        return f"{opening} {which} changes its shape, or is not zero or infinite where it was."
    tolerance = percent(audit.tolerance)
    size = f"is {percent(outcome.error)} off"
    if worst in outcome.counted:
        size = f"holds integers, of which {percent(outcome.error)} differ"
    text = f"{opening} {which} {size}, and the tolerance is {tolerance}."
    if top := outcome.top:
        noun = "class or token" if "logit" in top.output.lower() else "index"
        of = "" if len(outcome.errors) == 1 else f" of {brief(top.output)}"
        if top.output != worst:
            text += f" {brief(top.output)} is {percent(outcome.errors[top.output])} off."
        text += f" The top {noun}{of} is the same in {top.same:,} of {counted(top.rows, 'row')}."
    return text


def advice(audit: Audit) -> str:
    """What to do, if it does not survive."""
    if audit.survives is not False:
        return ""
    cures = [cure for cure in audit.fix.cures if cure.error <= audit.tolerance]
    sentences = [
        f"With {name} it survives: {percent(error)} off, at {bits:.3g} bits a weight."
        for name, bits, error in cures[:1]
    ]
    return " ".join([*sentences, *_about_keeping(audit)])


def _about_keeping(audit: Audit) -> Iterator[str]:
    """What the search for a fix came to."""
    fix, count = audit.fix, len(audit.keep_wide)
    if fix.obstacle:
        yield f"No fix was found. {fix.obstacle}"
    elif not audit.budget:
        yield "With a budget of 0 runs, no fix was looked for."
    elif not count:
        yield f"The search stopped short: a budget of {audit.budget:,} is too few runs."
    elif not audit.scheme:
        kinds = {kept.place.kind for kept in audit.keep_wide}
        what = counted(count, kinds.pop() if len(kinds) == 1 else "place")
        yield f"With {what} kept wide, it is {percent(fix.error)} off."
        if fix.wide_weights:
            yield f"That run also kept what is read there wide: {brief(list(fix.wide_weights))}."
        if fix.needs_wide_outputs:
            yield "The outputs must stay wide too: cast back, they fail again."
    elif count == audit.layer_count:
        yield "No layer can be quantised within the tolerance."
    else:
        if count > max(FEW_LAYERS, FEW_SHARE * audit.layer_count):
            yield "No few layers suffice."
        yield (
            f"With {count:,} of the {audit.layer_count:,} layers kept wide, it is "
            f"{percent(fix.error)} off, at {fix.bits:.3g} bits a weight."
        )
    if count and fix.stopped_short:
        yield f"Fewer may do: the search stopped short, as its budget is {audit.budget:,} runs."


def why(kept: Kept) -> str:
    """The reason, with a value that shows it."""
    if kept.values is None:
        return (
            "its weight is too coarse" if kept.place.kind == "layer" else "it passes wide values on"
        )
    values = kept.values
    digits = 5 if kept.reason == "rounding" else 3
    change = f"{label(values.example, digits)}, which becomes {label(values.becomes, digits)}"
    reason = {"integers": "integers that the type cannot hold"}.get(kept.reason, kept.reason)
    if kept.reason == "underflow" and not values.becomes:
        reason = "underflow, flushed to zero"
    return f"{'' if kept.is_proved else 'perhaps '}{reason}: it {values.role} {change}"


def document(audit: Audit) -> Document:
    opening = f"Audit of {audit.model}. {audit.verdict}"
    notes = filter(None, [audit.method, *audit.notes])
    return [opening, *fix_tables(audit), *notes, *findings_table(audit)]


def fix_tables(audit: Audit) -> Document:
    return _scheme_tables(audit) if audit.scheme else _kept_table(audit)


def findings_table(audit: Audit) -> Document:
    if not audit.findings:
        return []
    rows = [
        (f.where or f.tensor, f.kind, f"{f.largest:.3g}", f"{f.out_of_range:,}",
         f"{f.report.flushed:,}", f"{f.report.size:,}", f"{f.loss:.2%}")
        for f in audit.findings
    ]  # fmt: skip
    headings = "worst first", "kind", "extreme", "out of range", "flushed", "of", "loss"
    return [single_tensors(audit), *audit.remarks, *_table(headings, rows, MOST_ROWS, ".findings")]


def _table(headings: Row, rows: Sequence[Row], most: int, field: str) -> Document:
    parts: Document = [Table(headings, rows[:most])] if rows else []
    if len(rows) > most:
        parts.append(f"{len(rows) - most:,} more are in {field}, and in the JSON.")
    return parts


def by_family(kept: Sequence[Kept]) -> list[tuple[Kept, int]]:
    """The most telling place of each family, with the number of its twins in other layers."""

    def is_telling(one: Kept) -> tuple[bool, bool]:
        return one.is_proved and one.reason != "rounding", one.reason == "overflow"

    families: dict[str, list[Kept]] = {}
    for one in kept:
        families.setdefault(one.place.family, []).append(one)
    return [(max(twins, key=is_telling), len(twins) - 1) for twins in families.values()]


def _kept_table(audit: Audit) -> Document:
    groups = [(kept, 0) for kept in audit.keep_wide]
    if len(groups) > MOST_KEPT:
        groups = by_family(audit.keep_wide)
    rows = [
        (f"{kept}, and {twins} like it" if twins else kept, kept.why, percent(kept.error_without))
        for kept, twins in groups
    ]
    return _table(("keep wide", "why", "error if narrow"), rows, MOST_KEPT, ".keep_wide")


def _scheme_tables(audit: Audit) -> Document:
    fix, wide = audit.fix, {kept.place for kept in audit.keep_wide}
    costs = [
        (
            str(cost.place),
            percent(cost.error) + (f" (a group of {cost.together})" if cost.together > 1 else ""),
            "yes" if cost.place in wide else "",
        )
        for cost in fix.costs
    ]
    choices = [
        (f"the worst {k.wide:,} wide" if k.wide else "none wide", k.bits, k.error)
        for k in _telling(audit)
    ]
    rows = [(name, f"{bits:.2f}", percent(error)) for name, bits, error in [*choices, *fix.cures]]
    headings = "worst layers", "error with only this quantised", "keep wide"
    parts = _table(headings, costs, MOST_ROWS, ".fix.costs")
    return parts + _table(("choice", "bits a weight", "error"), rows, len(rows), "")


def _telling(audit: Audit) -> list[Tradeoff]:
    """Of the counts of wide layers that were run, the powers of two and the first to survive."""
    tried = audit.fix.tradeoffs
    enough = next((k for k in tried if k.error <= audit.tolerance), None)
    doubling = [k for k in tried if k.wide.bit_count() <= 1 and k.error > audit.tolerance]
    return doubling + ([enough] if enough else [])


def single_tensors(audit: Audit) -> str:
    """How many tensors suffer in each way when each is narrowed by itself."""
    beyond = [finding for finding in audit.findings if finding.out_of_range]
    lossy = len([f for f in audit.findings if f.loss > audit.notable and not f.out_of_range])
    text = f"Of {counted(len(audit.tensors), 'tensor')}, each narrowed by itself, "
    if audit.scheme:
        text += f"{lossy:,} would lose over {audit.notable:.0%}, which is a lot for this scheme."
        if any(finding.kind == "activation" for finding in audit.findings):
            text += " This counts activations, which the run did not quantise."
    else:
        text += (
            f"{len(beyond):,} would leave the range of {audit.target.name}, and {lossy:,} more "
            f"would lose over {audit.notable:.0%}."
        )
    if flushing := len([finding for finding in audit.findings if not finding.is_serious]):
        text += f" Another {flushing:,} would flush some values to zero."
    if audit.survives and audit.target.is_float and not audit.scheme:  # so all were narrowed
        text += " The run shows that the outputs can bear it."
    return text
