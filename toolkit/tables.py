"""Reports as aligned text or as HTML. Whatever a name or a cell holds stays text."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from functools import cache
from html import escape
from pathlib import Path
from typing import NamedTuple

Row = Sequence[object]
NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"  # the classes that MathJax 2 and 3 pass over


class Table(NamedTuple):
    headings: Row
    rows: Sequence[Row]


Document = list[str | Table]


class Report:
    """Prints, and displays in a notebook, as the paragraphs and tables of its `document`."""

    def document(self) -> Document:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(
            text_table(*part) if isinstance(part, Table) else printable(part)
            for part in self.document()
        )

    def _repr_html_(self) -> str:
        return "\n".join(
            html_table(*part) if isinstance(part, Table) else f"<p>{html_text(part)}</p>"
            for part in self.document()
        )


def printable(text: object) -> str:
    r"""Control characters spelled out, so that a name cannot steer a terminal or break a line.

    >>> print(printable("a\nb"))
    a\nb
    """
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def text_table(headings: Row, rows: Iterable[Row]) -> str:
    lines = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def html_text(text: object) -> str:
    # Jupyter typesets whatever lies between two dollar signs, unless they are in separate tags.
    return escape(printable(text)).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def html_table(headings: Row, rows: Iterable[Row]) -> str:
    def style(cell: object) -> str:
        """A long name may break anywhere. A number must not."""
        breaks = "overflow-wrap:anywhere" if len(str(cell)) > 30 else "white-space:pre"
        return f"text-align:left;{breaks}"

    def line(row: Row, tag: str) -> str:
        cells = (f'<{tag} style="{style(cell)}">{html_text(cell)}</{tag}>' for cell in row)
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line(row, "td") for row in rows)
    return f"<table><thead>{line(headings, 'th')}</thead><tbody>{body}</tbody></table>"


@cache
def picture_script() -> str:
    """What brings pictures to life, less its comments and indents: each picture carries a copy."""
    lines = (Path(__file__).parent / "scene" / "live.js").read_text("utf-8").splitlines()
    return "\n".join(line for line in map(str.strip, lines) if line and not line.startswith("//"))


def html_page(title: str, body: str) -> str:
    """A whole page, which can load nothing, and run nothing but the pictures' script."""
    digest = base64.b64encode(hashlib.sha256(picture_script().encode()).digest()).decode()
    return f"""<!doctype html>
<html lang="en" class="tg-page">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline';
               script-src 'sha256-{digest}'">
<title>{escape(printable(title))}</title>
<style>
html {{ color-scheme: light dark; background: light-dark(#fff, #111) }}
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 900px; margin: 2em auto; padding: 0 1em }}
img {{ max-width: 100%; border: 1px solid #8885; border-radius: 6px }}
pre {{ padding: .6em 1em; white-space: pre-wrap; border-left: 3px solid #8885; font-size: 14px }}
pre.code {{ background: #8881; border-color: #3b82d6 }}
table {{ border-collapse: collapse; margin: 1em 0; font-size: 14px }}
td, th {{ padding: .2em .7em; border-bottom: 1px solid #8885 }}
</style>
{body}
</html>
"""
