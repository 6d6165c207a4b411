"""`tensorglass map`."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from tensorglass.checkpoints.mapping.report import map_weights
from tensorglass.files import write_whole
from tensorglass.scene.page import html_page
from toolkit.errors import refusal
from toolkit.tables import printable


def map(options: Namespace) -> int:
    _refuse_to_overwrite(options)  # before the search, which may be long
    mapping = map_weights(options.reference, options.candidate)
    text = json.dumps(mapping.as_dict(), indent=2)
    print(text if options.json == "-" else mapping)
    if options.json not in (None, "-"):
        write_whole(Path(options.json), f"{text}\n".encode())
    if options.html:
        body = mapping.picture.html() + mapping._repr_html_()
        write_whole(options.html, html_page(f"map {options.candidate.name}", body).encode())
    if options.script:
        write_whole(options.script, mapping.script.encode())
        print(printable(f"Wrote {options.script}."), file=sys.stderr)
    return 1 if options.strict and mapping.findings else 0


def _refuse_to_overwrite(options: Namespace) -> None:
    """A report may replace an older one. A script may have been edited, so it is never replaced."""
    inputs = [options.reference.resolve(), options.candidate.resolve()]
    for given, suffix in ((options.json, ".json"), (options.html, ".html"), (options.script, None)):
        if given in (None, "-"):
            continue
        target = Path(given)
        is_input = target.resolve() in inputs or target.name.endswith(
            (".index.json", "config.json")
        )
        if target.is_file() and (target.suffix.lower() != suffix or is_input):
            raise refusal("map", f"that would overwrite {target}.", "Choose another name.")
        if not target.resolve().parent.is_dir():
            raise refusal("map", f"there is no folder {target.parent}.", "Make it first.")
