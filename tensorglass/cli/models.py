"""`tensorglass inspect` and `diff`, and what `audit` shares with them."""

import json
import math
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tensorglass import show
from tensorglass.checkpoints.loading import RAW, TABLES, load
from tensorglass.files import write_whole
from tensorglass.models.diffing.diff import diff as run_diff
from tensorglass.models.inspecting import inspection
from tensorglass.models.inspecting.nodes import by_interest
from tensorglass.scene.page import html_page
from toolkit.errors import refusal
from toolkit.inference.onnx_files import OnnxFile, open_model
from toolkit.inference.ports import Port, input_ports, unless_lossy
from toolkit.tables import Report, printable

MOST_PICTURES = 12  # of nodes, in a saved page: each takes time to draw


def inspect(options: Namespace) -> int:
    file = open_model("inspect", options.model)
    report = inspection.inspect(file, read_feeds(options.feeds, file), limit=options.limit_mb << 20)
    drawable = [node for node in report.nodes if report.was_run and not node.not_captured]
    drawn = sorted(drawable, key=by_interest)[:MOST_PICTURES]
    return deliver(options, report, lambda: [show.node(report, node) for node in drawn])


def diff(options: Namespace) -> int:
    file = open_model("diff", options.model)
    candidate = open_model("diff", options.candidate)
    if options.mend and options.mend.exists():
        raise refusal("diff", f"that would overwrite {options.mend}.", "Choose another name.")
    report = run_diff(
        file,
        candidate,
        read_feeds(options.feeds, file),
        tolerance=options.tolerance,
        limit=options.limit_mb << 20,
        always_search=options.always_search,
    )
    title = f"diff {options.model.name} {options.candidate.name}"
    status = deliver(options, report, lambda: [show.diff(report)], True, title, report.details)
    if options.mend:
        checked = report.mend(options.mend)
        stream = sys.stderr if options.json == "-" else sys.stdout
        print(printable(f"Wrote {options.mend}, and checked it. {checked.verdict}"), file=stream)
    return status


def read_feeds(specs: list[str] | None, file: OnnxFile) -> dict[str, Any] | None:
    """What all of the --feeds options give, or None if there were none."""
    if specs is None:
        return None
    ports = {port.name: port for port in input_ports(file.proto.graph)}
    feeds: dict[str, Any] = {}
    for spec in specs:
        if Path(spec).exists():  # a file's own name may have an "=" in it
            name, path = "", spec
        else:
            name, _, path = spec.rpartition("=")
        feeds |= _feeds_in_file(path, name, ports)
    return feeds


def _feeds_in_file(path: str, name: str, ports: Mapping[str, Port]) -> dict[str, Any]:
    """One file's arrays, by input. `name` is the input that the user gave it to, if any."""
    suffix = Path(path).suffix.lower()
    only_input = next(iter(ports)) if len(ports) == 1 else ""
    if suffix in RAW:
        return _raw(path, ports.get(name or only_input))
    loaded: Any = load(path)
    is_table = suffix in TABLES
    if not name and suffix == ".pb" and isinstance(loaded, np.ndarray):
        stored_name = onnx.load_tensor(path).name
        name = stored_name if stored_name in ports else ""
    # Named arrays are one feed if the user says so, or if none has the name of an input.
    if isinstance(loaded, dict) and (name or loaded.keys().isdisjoint(ports)):
        if is_table:
            loaded = np.stack(list(loaded.values()), axis=1)
        elif len(loaded) == 1:
            (loaded,) = loaded.values()
    if not isinstance(loaded, dict):
        if not (name or only_input):
            cause = f"the inputs are {', '.join(ports)}."
            raise refusal("--feeds", cause, f"Say which this is: NAME={path}")
        loaded = {name or only_input: loaded}
    if is_table:
        return {key: _fitted(table, ports.get(key)) for key, table in loaded.items()}
    return loaded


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


def _fitted(table: np.ndarray, port: Port | None) -> np.ndarray:
    """A table has no type and only two axes. It takes the input's, where that loses nothing."""
    if port is None or port.format is None:
        return table
    if (converted := unless_lossy(table, port.format)) is not None:
        table = converted
    if not port.shape:
        return table
    sample_shape = [n for n in port.shape[1:] if isinstance(n, int)]
    is_fixed = len(sample_shape) == len(port.shape) - 1
    if is_fixed and table[0].size == math.prod(sample_shape):
        return table.reshape(len(table), *sample_shape)
    return table


def deliver(
    options: Namespace,
    report: Any,
    pictures: Callable[[], Iterable[Any]],
    is_leading: bool = False,
    title: str = "",
    on_page: Report | None = None,
) -> int:
    """Print the report, write the files that were asked for, and return the exit status.

    A leading picture has the verdict as its caption, and goes above the tables. `on_page` is what
    the page shows with the pictures, if that is not the whole report.
    """
    for target in [Path(name) for name in (options.json, options.html) if name]:
        if target.is_file() and target.suffix.lower() not in (".json", ".html"):
            cause = f"that would overwrite {target}."
            raise refusal(options.command, cause, "Choose another name.")
    text = json.dumps(_finite(report.as_dict()), indent=2, default=str)
    print(text if options.json == "-" else report)
    if options.json not in (None, "-"):
        write_whole(Path(options.json), f"{text}\n".encode())
    if options.html:
        tables = (on_page or report)._repr_html_()
        drawn = "".join(picture.html() for picture in pictures())
        body = drawn + tables if is_leading else tables + drawn
        page = html_page(title or f"{options.command} {options.model.name}", body)
        write_whole(options.html, page.encode())
    return 1 if options.strict and report.findings else 0


def _finite(value: Any) -> Any:
    """JSON has no infinity and no NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
