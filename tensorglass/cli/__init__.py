"""The `tensorglass` command. It exits with 0, with 1 for findings or faults, or 2 for an error.

This file has every option, so read it first. Each command is the function of its name, in the
module that is named beside it, and only that module is imported. Only `main` is public.
"""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

from toolkit.errors import ToolkitError
from toolkit.tables import printable


def _parser() -> argparse.ArgumentParser:
    """Every command and option."""
    parser = argparse.ArgumentParser(
        "tensorglass", description="See what split, concatenate and cast do."
    )
    parser.add_argument("--version", action="version", version=version("tensorglass"))
    commands = parser.add_subparsers(dest="command", required=True)

    def command(module: str, name: str, summary: str) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        made.set_defaults(module=module)
        return made

    lab = command("classroom", "lab", "Open the course in JupyterLab. Other options go to Jupyter.")
    lab.add_argument("--dir", type=Path, help="the folder for your copy of the lessons")
    lessons = command(
        "classroom", "lessons", "Copy the lessons out, keeping any that were changed."
    )
    lessons.add_argument("--solutions", action="store_true", help="add DIR/solutions")
    lessons.add_argument("--nbgrader", action="store_true", help="write DIR/source for nbgrader")
    ticked = command("classroom", "progress", "Show which exercises you have had ticked.")
    ticked.add_argument("dir", type=Path, nargs="?", metavar="DIR", help="your copy of the lessons")
    grade = command("marks", "grade", "Mark handed-in notebooks. This runs the students' code.")
    grade.add_argument(
        "handed_in", type=Path, metavar="HANDED_IN", help="a folder, zip or notebook"
    )
    grade.add_argument("--csv", type=Path, metavar="FILE", help="write a row for each file")
    grade.add_argument("--timeout", type=float, default=30, help="seconds for each statement (30)")
    for each in (lessons, grade):
        each.add_argument("--from", dest="own", type=Path, metavar="FILE", help="your own lesson")
    export = command(
        "classroom", "export", "Write the solved course as HTML that needs no network."
    )
    for each in (lessons, export):
        each.add_argument("dir", type=Path, metavar="DIR")
    doctor = command("doctor", "doctor", "Say what works here, and how to fix what does not.")
    doctor.add_argument("--gpu", action="store_true", help="check and time the CUDA kernels")
    doctor.add_argument("--warm", action="store_true", help="compile the kernels now, before class")

    bench = command("benchmark", "bench", "Time the kernels beside the installed peers.")
    bench.add_argument("cases", nargs="*", help="words from the cases' names, such as float16")
    bench.add_argument("--size", type=int, help="elements in each case")
    bench.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    bench.add_argument("--plot", type=Path, help="write a .png, .svg or .pdf")
    bench.add_argument(
        "--latency", action="store_true", help="time start-up, small calls and repaints"
    )

    inspect = command("models", "inspect", "List a model's splits, concatenations and casts.")
    audit = command("audit", "audit", "Run a model in a narrower type, and see if it survives.")
    diff = command("models", "diff", "Compare two models, and find the first wrong tensor.")
    for each in (inspect, audit, diff):
        each.add_argument("model", type=Path)
        each.add_argument(
            "--feeds", action="append", metavar="[NAME=]FILE",
            help="a tensor file; give one for each input, or one file of named arrays",
        )  # fmt: skip
        each.add_argument(
            "--json", nargs="?", const="-", metavar="FILE", help="write JSON; or, alone, print it"
        )
        each.add_argument("--html", type=Path, metavar="FILE", help="write one self-contained page")
        each.add_argument("--strict", action="store_true", help="exit with 1 if there are findings")
        each.add_argument("--limit-mb", type=int, default=512, help="of tensors captured at once")
    audit.add_argument("--to", default="float16", help="a type, or a scheme such as mxfp4")
    audit.add_argument(
        "--scaled", action="store_true", help="quantise, with a scale for each tensor"
    )
    audit.add_argument(
        "--axis", type=int, help="quantise, with a scale for each index of this axis"
    )
    audit.add_argument("--block", type=int, help="quantise, with a scale for each run of this many")
    audit.add_argument("--serious-only", action="store_true", help="leave out harmless flushes")
    audit.add_argument(
        "--no-findings", action="store_true", help="leave out single tensors: only the run counts"
    )
    audit.add_argument("--tolerance", type=float, help="of the outputs' relative error (0.05)")
    audit.add_argument("--budget", type=int, help="the most runs in the search for a fix (300)")
    diff.add_argument("candidate", type=Path)
    diff.add_argument("--tolerance", type=float)
    diff.add_argument(
        "--mend", type=Path, metavar="FILE", help="write a copy with the outputs put right"
    )
    diff.add_argument("--always-search", action="store_true", help="even if the outputs agree")

    mapping = command("mapping", "map", "Work out how one checkpoint was made from another.")
    for side in ("reference", "candidate"):
        mapping.add_argument(side, type=Path, help="a file of weights, or a model's folder")
    mapping.add_argument(
        "--script", type=Path, metavar="FILE", help="write the conversion as NumPy"
    )
    mapping.add_argument("--html", type=Path, metavar="FILE", help="write one self-contained page")
    mapping.add_argument(
        "--json", nargs="?", const="-", metavar="FILE", help="write JSON; or, alone, print it"
    )
    mapping.add_argument(
        "--strict", action="store_true", help="exit with 1 if a tensor is odd, unexplained or lost"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. An error is printed in one line, with no traceback."""
    parser = _parser()
    words = list(sys.argv[1:] if argv is None else argv)
    for k, (word, following) in enumerate(pairwise(words)):
        if word == "--json" and following.lower().endswith(".onnx"):  # a model, not where to write
            words[k] = "--json=-"
    options, rest = parser.parse_known_args(words)
    if rest and options.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    options.rest = rest
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a name's letters
    try:
        module = import_module(f"tensorglass.cli.{options.module}")
        return getattr(module, options.command)(options) or 0
    except ToolkitError as error:
        print(printable(error), file=sys.stderr)
    except OSError as error:
        print(
            f"tensorglass: {printable(error)}. Choose a place that you can write to.",
            file=sys.stderr,
        )
    except KeyboardInterrupt:
        return 130
    return 2
