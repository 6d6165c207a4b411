"""`tensorglass inspect`, `audit` and `diff`."""

import json
import math
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tensorglass import show
from tensorglass.checkpoints.loading import RAW, TABLES, load
from tensorglass.files import write_whole
from tensorglass.models.auditing.audit import audit as run_audit
from tensorglass.models.diffing.diff import diff as run_diff
from tensorglass.models.inspecting import inspection
from tensorglass.scene.page import html_page
from toolkit.errors import refusal
from toolkit.inference.onnx_files import OnnxFile, open_model
from toolkit.inference.ports import Port, input_ports, unless_lossy
from toolkit.tables import printable

MOST_PICTURES = 12


def inspect(options: Namespace) -> int:
    file = open_model("inspect", options.model)
    report = inspection.inspect(file, _feeds(options.feeds, file), limit=options.limit_mb << 20)
    drawable = [n for n in report.nodes if report.was_run and not n.not_captured]
    drawable.sort(key=lambda node: (not node.flags, node.is_shape_arithmetic))
    return _deliver(
        options, report, lambda: (show.node(report, n) for n in drawable[:MOST_PICTURES])
    )


def audit(options: Namespace) -> int:
    file = open_model("audit", options.model)
    how = {key: value for key in ("axis", "block") if (value := getattr(options, key)) is not None}
    feeds, limit = _feeds(options.feeds, file), options.limit_mb << 20
    report = run_audit(file, feeds, options.to, scaled=options.scaled, limit=limit, **how)
    if options.serious_only:
        report = replace(report, findings=tuple(f for f in report.findings if f.is_serious))
    return _deliver(options, report, lambda: [show.audit(report)], is_leading=True)


def diff(options: Namespace) -> int:
    file = open_model("diff", options.model)
    candidate = open_model("diff", options.candidate)
    if options.mend and options.mend.exists():
        raise refusal("diff", f"that would overwrite {options.mend}.", "Choose another name.")
    report = run_diff(
        file,
        candidate,
        _feeds(options.feeds, file),
        tolerance=options.tolerance,
        limit=options.limit_mb << 20,
        always_search=options.always_search,
    )
    status = _deliver(options, report, lambda: [show.diff(report)], is_leading=True)
    if options.mend:
        checked = report.mend(options.mend)
        stream = sys.stderr if options.json == "-" else sys.stdout
        print(printable(f"Wrote {options.mend}, and checked it. {checked.verdict}"), file=stream)
    return status


def _feeds(specs: list[str] | None, file: OnnxFile) -> dict[str, Any] | None:
    if specs is None:
        return None
    ports = {port.name: port for port in input_ports(file.proto.graph)}
    feeds: dict[str, Any] = {}
    for spec in specs:
        name, _, path = ("", "", spec) if Path(spec).exists() else spec.rpartition("=")
        suffix = Path(path).suffix.lower()
        port = ports.get(name) if name or len(ports) != 1 else next(iter(ports.values()))
        if suffix in RAW:
            feeds |= _raw(path, port)
            continue
        loaded: Any = load(path)
        is_table = suffix in TABLES
        if not name and suffix == ".pb" and isinstance(loaded, np.ndarray):
            stored = onnx.load_tensor(path).name
            name = stored if stored in ports else ""
        if isinstance(loaded, dict) and (name or not loaded.keys() & ports.keys()):
            if is_table:
                loaded = np.stack(list(loaded.values()), 1)
            elif len(loaded) == 1:
                (loaded,) = loaded.values()
        if not isinstance(loaded, dict):
            if not name and len(ports) != 1:
                raise refusal(
                    "--feeds",
                    f"the inputs are {', '.join(ports)}.",
                    f"Say which this is: NAME={path}",
                )
            loaded = {name or next(iter(ports)): loaded}
        feeds |= {k: _typed(x, ports.get(k)) if is_table else x for k, x in loaded.items()}
    return feeds


def _raw(path: str, port: Port | None) -> dict[str, Any]:
    """Bare bytes take the input's type and shape."""
    if port is None or port.format is None or port.shape is None:
        cause = f"{path} is raw bytes, and needs an input with a type and a shape."
        raise refusal("--feeds", cause, f"Say which it is: NAME={path}")
    values = np.asarray(load(path, dtype=port.format))
    try:
        return {port.name: values.reshape([n if isinstance(n, int) else -1 for n in port.shape])}
    except ValueError:
        cause = f"the {values.size:,} values in {path} do not settle the shape {port.shape_text}."
        raise refusal(
            "--feeds", cause, "Save them as a .npy file, which keeps the shape."
        ) from None


def _typed(table: np.ndarray, port: Port | None) -> np.ndarray:
    """A table has no type and only two axes. It takes the input's, where that loses nothing."""
    if port is None or port.format is None:
        return table
    if (converted := unless_lossy(table, port.format)) is not None:
        table = converted
    sample = [n for n in (port.shape or ())[1:] if isinstance(n, int)]
    if port.shape and len(sample) == len(port.shape) - 1 and table[0].size == math.prod(sample):
        return table.reshape(len(table), *sample)
    return table


def _deliver(
    options: Namespace, report: Any, pictures: Callable[[], Iterable[Any]], is_leading: bool = False
) -> int:
    """A leading picture has the verdict as its caption, and goes above the tables."""
    for target in map(Path, filter(None, (options.json, options.html))):
        if target.is_file() and target.suffix.lower() not in (".json", ".html"):
            raise refusal(
                options.command, f"that would overwrite {target}.", "Choose another name."
            )
    text = json.dumps(_finite(report.as_dict()), indent=2, default=str)
    print(text if options.json == "-" else report)
    if options.json not in (None, "-"):
        write_whole(Path(options.json), f"{text}\n".encode())
    if options.html:
        parts = [report._repr_html_(), "".join(picture.html() for picture in pictures())]
        body = "".join(reversed(parts) if is_leading else parts)
        write_whole(
            options.html, html_page(f"{options.command} {options.model.name}", body).encode()
        )
    return int(options.strict and bool(report.findings))


def _finite(value: Any) -> Any:
    """JSON has no infinity and no NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
