"""`tensorglass audit`."""

from argparse import Namespace
from dataclasses import replace

from tensorglass import show
from tensorglass.cli.models import deliver, read_feeds
from tensorglass.models.auditing.audit import audit as run_audit
from toolkit.inference.onnx_files import open_model


def audit(options: Namespace) -> int:
    file = open_model("audit", options.model)
    names = "axis", "block", "tolerance", "budget"
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    feeds, limit = read_feeds(options.feeds, file), options.limit_mb << 20
    report = run_audit(file, feeds, options.to, scaled=options.scaled, limit=limit, **given)
    if options.serious_only:
        report = replace(report, findings=tuple(f for f in report.findings if f.is_serious))
    if options.no_findings:
        report = replace(report, findings=())
    status = deliver(
        options, report, lambda: [show.audit(report)], is_leading=True, on_page=report.details
    )
    return 1 if options.strict and not report.survives else status
