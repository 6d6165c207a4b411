"""Reports as aligned text or as HTML. Whatever a name or a cell holds stays text."""

from collections.abc import Iterable, Sequence
from html import escape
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


class Excerpt(Report):
    """Some of a report's paragraphs and tables."""

    def __init__(self, parts: Document) -> None:
        self.parts = parts

    def document(self) -> Document:
        return self.parts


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
