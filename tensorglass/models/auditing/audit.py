"""`tk.audit`: run a model in a narrower type, and if it fails, find what to keep wide."""

from dataclasses import replace
from typing import Any

import numpy as np

from tensorglass.explaining.closeness import check_tolerance, numbers
from tensorglass.models.auditing.audit_report import TOLERANCE, Audit, Growth
from tensorglass.models.auditing.casts import fix_cast
from tensorglass.models.auditing.narrowing import Narrowing, Scaling, narrowing_to
from tensorglass.models.auditing.onnx_subject import OnnxSubject
from tensorglass.models.auditing.outcome import Trace, comparable, compare, is_float
from tensorglass.models.auditing.schemes import QuantisedWeights, fix_scheme
from tensorglass.models.auditing.subject import Array, Arrays, Subject
from tensorglass.models.auditing.survey import Survey, survey_notes, worst_first
from tensorglass.models.capture import (
    LIMIT,
    SEEDED,
    WIDENED,
    Stepper,
    is_torch_model,
    narrowest_half,
)
from toolkit.errors import ToolkitError, brief, counted, flag, whole_number
from toolkit.inference.onnx_files import open_model

BUDGET = 300  # runs: enough to rank the 210 layers of a small language model one by one
UNGUARDED = (
    "torch code often casts to float32 on purpose, as in a norm. In a float32 export those casts "
    "protect nothing, so the torch module may survive where this fails. Audit it too."
)
UNSCALED = (
    "This is a plain cast to {0}, with no scale, so fractions are lost. For a quantised model's "
    "losses, audit with scaled=True (--scaled), or name a scheme such as 'mxfp4'."
)


def audit(
    model: object,
    feeds: object = None,
    to: object = "float16",
    *,
    scaled: bool = False,
    tolerance: float = TOLERANCE,
    budget: int = BUDGET,
    limit: int = LIMIT,
    **options: Any,
) -> Audit:
    """Run `model`, ONNX or a torch module, in the type `to`, and compare it with the original.

    It survives if the outputs' relative RMS error is within `tolerance`. If it does not, up to
    `budget` more runs find what to keep wide. With `scaled`, a scheme such as "mxfp4" or
    `quantize`'s options, the weights of products and convolutions are quantised instead.
    Other options are `cast`'s. The table of single tensors skips any of over `limit` bytes.
    """
    check_tolerance("audit", tolerance)
    limit = whole_number("audit", "limit", limit, least=0)
    narrowing = narrowing_to(to, flag("audit", "scaled", scaled), options)
    blank = Audit(
        "", narrowing.target, (), (), (), narrowing.scheme, narrowing.notable,
        tolerance=TOLERANCE if tolerance is None else float(tolerance),
        budget=whole_number("audit", "budget", budget, least=0),
    )  # fmt: skip
    audit_of = _audit_torch if is_torch_model(model) else _audit_onnx
    return audit_of(model, feeds, Survey(narrowing, limit), blank)


def _audit_onnx(model: object, feeds: object, survey: Survey, blank: Audit) -> Audit:
    file, target = open_model("audit", model), survey.narrowing.target
    survey.measure_model(Stepper("audit", file, feeds))
    subject = OnnxSubject(file, feeds, survey.narrowing)
    if target.is_integer and target.bits <= 16 and not blank.scheme:
        subject.notes.append(UNSCALED.format(target.name))
    if feeds is None:
        subject.notes.append(SEEDED)
    if narrowest_half(survey.formats):
        subject.notes.append(WIDENED)
    found = _experiment(subject, survey.narrowing, blank)
    if target is narrowest_half(survey.formats) and found.output_error == 0:
        found = _in_doubt_if_clear(found, f"It is in {target.name} already: audit the wider model.")
    is_half = target.is_float and target.bits == 16
    if is_half and found.survives is False and file.proto.producer_name == "pytorch":
        subject.notes.append(UNGUARDED)
    return _with_table(found, subject, survey)


def _audit_torch(model: object, feeds: object, survey: Survey, blank: Audit) -> Audit:
    """The experiment, and then the table of single tensors from one more run."""
    from tensorglass.models.auditing.torch_subject import opened  # it imports torch

    narrowing = survey.narrowing
    with opened(model, feeds, narrowing) as subject:
        found = _experiment(subject, narrowing, blank)
        if isinstance(narrowing, Scaling):
            for position, layer in enumerate(subject.layers):
                weight = subject.weight(layer)
                laid_out = weight if narrowing.has_axis else layer.rows(weight)
                survey.add(layer.place.name, "weight", position, laid_out)
            return _with_table(found, subject, survey)

        # What the model keeps wide on purpose is not in the table.
        positions = {growth.where: position for position, growth in enumerate(found.growth)}

        def see(name: str, x: Array) -> None:
            if name in positions or not positions:
                survey.add(name, "activation", positions.get(name, 0), x)

        for name, kind, x in subject.given():
            survey.add(name, kind, -1, x)
        subject.run({}, see)
    if not subject.places and found.output_error == 0:
        found = _in_doubt_if_clear(found, "No step was seen to compute in that type.")
    return _with_table(found, subject, survey)


def _in_doubt_if_clear(found: Audit, doubt: str) -> Audit:
    """What was not narrowed may hide a failure, but does not undo one."""
    return replace(found, doubt=doubt) if found.survives and doubt else found


def _experiment(subject: Subject, narrowing: Narrowing, found: Audit) -> Audit:
    """Run the model as it is and narrowed, and search for a fix if it fails."""
    original, narrow, kept = Trace(), Trace(), Trace()
    expected = subject.run(see=original.see)
    if doubt := _nothing_to_compare(expected):
        return replace(found, doubt=doubt)
    if others := [name for name, x in expected.items() if not isinstance(x, np.ndarray)]:
        subject.notes.append(f"Outputs that are not tensors were not compared: {brief(others)}.")
    try:
        if isinstance(narrowing, Scaling):
            if not subject.layers:
                doubt = "No matrix product or convolution was seen to read a float weight."
                return replace(found, doubt=doubt)
            weights = QuantisedWeights.of(subject, narrowing)
            found = _about_scheme(found, weights, narrowing)
            outputs = subject.run(weights.but(), narrow.see)
        else:
            outputs = subject.run_cast(narrow.see)
            found = replace(found, method=subject.cast_method)
    except ToolkitError as error:
        if error.__cause__:  # from the user's own code
            return replace(found, doubt=f"It raised {error.__cause__!r}.")
        return replace(found, doubt=f"The cause: {error.cause} {error.mend}".strip())
    found = _in_doubt_if_clear(replace(found, outcome=compare(outputs, expected)), subject.unseen)
    if found.scheme and sum(subject.passed_over.values()) > sum(k.size for k in subject.layers):
        found = _in_doubt_if_clear(found, "Most of its weights could not be quantised.")

    if found.survives is False and compare(subject.run({}), expected).error > found.tolerance:
        found = replace(found, doubt="Two runs of the original differ by more than the tolerance.")
    if found.survives is False and found.budget:
        limits = expected, found.tolerance, found.budget
        if isinstance(narrowing, Scaling):
            fix, kept = fix_scheme(weights, narrowing, *limits)
        else:
            fix, kept = fix_cast(subject, narrowing, *limits)
        found = replace(found, fix=fix)
    when_kept = kept.errors(original)
    growth = (
        Growth(subject.where(name), error, when_kept.get(name))
        for name, error in narrow.errors(original).items()
    )
    return replace(found, growth=tuple(growth))


def _nothing_to_compare(expected: Arrays) -> str:
    """Such outputs would equal any narrow run's, and so clear it falsely."""
    outputs = comparable(expected).values()
    if not outputs:
        return "It returns no tensor that holds anything."
    if all(is_float(x) and not np.isfinite(numbers(x)).any() for x in outputs):
        return "On these feeds, the original's outputs are all inf or NaN."
    return ""


def _about_scheme(found: Audit, weights: QuantisedWeights, scaling: Scaling) -> Audit:
    layers, bits = weights.subject.layers, weights.bits()
    method = (
        f"It was run with the weights of {counted(len(layers), 'layer')} quantised and read back: "
        f"{sum(layer.size for layer in layers):,} values, at {bits:.3g} bits each. Those are its "
        "matrix products and convolutions. Embeddings, a layer that shares their weight, biases "
        "and activations stayed as they are."
    )
    if others := weights.subject.passed_over:
        method += (
            f" So did {sum(others.values()):,} values that no plain product was seen to read, in "
            f"{brief(list(others))}."
        )
    if (scaling.blocks or scaling.options.get("block")) and not scaling.has_axis:
        method += " A block runs along the values that are summed into one output channel."
    return replace(found, method=method, layer_count=len(layers), bits=bits)


def _with_table(found: Audit, subject: Subject, survey: Survey) -> Audit:
    measured = sorted(survey.sums + survey.tensors, key=lambda finding: finding.position)
    tensors = [replace(finding, where=subject.where(finding.tensor)) for finding in measured]
    harmed = [finding for finding in tensors if finding.is_serious or finding.report.flushed]
    return replace(
        found,
        model=subject.label,
        tensors=tuple(tensors),
        findings=worst_first(harmed),
        notes=(*subject.notes, *survey_notes(survey)),
    )
