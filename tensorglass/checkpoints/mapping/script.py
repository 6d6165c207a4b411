"""Writes recipes as a Python file that defines `convert(weights)`, with one loop for each group.

A tensor's name reaches the code only as a string literal, or as a comment with no line break.
"""

import keyword
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tensorglass.checkpoints.mapping.layers import Group, Template, folded
from tensorglass.checkpoints.mapping.lines import Array
from tensorglass.checkpoints.mapping.recipe import Recipe
from tensorglass.checkpoints.mapping.steps import Spelling, Step
from toolkit.tables import printable

WIDTH = 100
LONGEST_EXPRESSION = 76  # which leaves room for an indent and a name
INDENT = "    "
TAKEN = {"np", "ml_dtypes", "weights", "out", "name", "sources", "i", "x", "bool", "float", "range"}


def _comment(text: str) -> list[str]:
    """In ASCII, so that the file can be saved in any encoding."""
    plain = printable(text).encode("ascii", "backslashreplace").decode()
    return textwrap.wrap(plain, WIDTH - 8, initial_indent="# ", subsequent_indent="# ")


def _quoted(text: str) -> str:
    literal = ascii(text)
    return literal if '"' in literal else f'"{literal[1:-1]}"'


def _literal(template: Template) -> str:
    if template.after is None:
        return _quoted(template.before)
    before, after = (
        re.sub("[{}]", r"\g<0>\g<0>", text) for text in (template.before, template.after)
    )
    layer = (
        f"i {'+' if template.shift > 0 else '-'} {abs(template.shift)}" if template.shift else "i"
    )
    return "f" + _quoted(f"{before}{{{layer}}}{after}")


def _variables(recipe: Recipe) -> list[str]:
    """A name for each part, made from its source's."""
    names: list[str] = []
    for part, label in zip(recipe.parts, recipe.labels, strict=True):
        words = re.findall("[A-Za-z0-9]+", label if part.source else "padding")
        name = "_".join(words[-4:]).lower().lstrip("0123456789_") or "part"
        while name in TAKEN or name in names or keyword.iskeyword(name):
            name += f"_{len(names)}"
        names.append(name)
    return names


def _statements(recipe: Recipe, spelling: Spelling, target: str) -> Iterator[str]:
    """The lines that make one tensor: a variable for each part, and then their join."""

    def assigned(variable: str, start: str, steps: Sequence[Step]) -> Iterator[str]:
        """One statement, or more where it would be too long."""
        code = start
        for step in steps:
            preview = step.code(code, spelling._replace(table=lambda table: ""))
            if len(preview) > LONGEST_EXPRESSION and code not in (variable, ""):
                yield f"{variable} = {code}"
                code = variable
            code = step.code(code, spelling)
        yield f"{variable} = {code}"

    starts = [
        spelling.tensor(part.source) if part.source is not None else "" for part in recipe.parts
    ]
    if len(starts) == 1:
        *lines, last = assigned("x", starts[0], [*recipe.parts[0].steps, *recipe.finish])
    else:
        variables = _variables(recipe)
        for variable, start, part in zip(variables, starts, recipe.parts, strict=True):
            yield from assigned(variable, start, part.steps)
        joined = f"np.concatenate([{', '.join(variables)}], axis={recipe.axis})"
        *lines, last = assigned("x", joined, recipe.finish)
    yield from lines
    yield f"out[{target}] = {last.removeprefix('x = ')}"


def _tables_of(recipe: Recipe) -> list[Array]:
    tables: list[Array] = []

    def collect(table: Array) -> str:
        tables.append(table)
        return ""

    for step in recipe.steps:
        step.code("x", Spelling(str, collect))
    return tables


def _array_code(table: Array) -> str:
    numbers = ", ".join(map(str, table))
    body = textwrap.fill(numbers, WIDTH, initial_indent=INDENT, subsequent_indent=INDENT)
    return f"np.{'float32' if table.dtype.kind == 'f' else 'array'}([\n{body}\n])"


class _Writer:
    def __init__(self, recipes: Mapping[str, Recipe]) -> None:
        self.recipes = recipes
        self.tables: list[str] = []  # definitions, for the end of the file

    def _table(self, each: Mapping[str, Array], target: str) -> str:
        """Define the numbers that a group's tensors need. Returns the code to read them."""
        first = next(iter(each.values()))
        constant = f"{'NUMBERS' if first.dtype.kind == 'f' else 'ORDER'}_{len(self.tables)}"
        if all(np.array_equal(first, table) for table in each.values()):
            self.tables.append(f"{constant} = {_array_code(first)}")
            return constant
        entries = (
            f"{constant}[{_quoted(name)}] = {_array_code(table)}" for name, table in each.items()
        )
        self.tables.append("\n".join([f"{constant} = {{}}", *entries]))
        return f"{constant}[{target}]"

    def group(self, group: Group) -> list[str]:
        """A loop over the group's tensors, or plain statements if there is only one."""
        recipe = self.recipes[group.names[0]]
        head: list[str] = []
        if len(group.names) == 1:
            target, sources = _quoted(group.names[0]), [_quoted(name) for name in recipe.sources]
        elif group.layers:
            target, sources = _literal(group.target), [_literal(each) for each in group.sources]
            start, stop = group.layers[0], group.layers[-1] + 1
            layers = f"range({start}, {stop})" if start else f"range({stop})"
            head = [
                f"for i in {layers if group.layers == [*range(start, stop)] else group.layers}:"
            ]
        else:
            target, sources = "name", [f"sources[{k}]" for k in range(len(recipe.sources))]
            pairs = [
                f"{INDENT}{(name, list(self.recipes[name].sources))!a}," for name in group.names
            ]
            head = ["for name, sources in [", *pairs, "]:"]
        tables = zip(*(_tables_of(self.recipes[name]) for name in group.names), strict=True)
        reads = iter(
            [self._table(dict(zip(group.names, each, strict=True)), target) for each in tables]
        )
        spelling = Spelling(
            lambda name: f"weights[{sources[recipe.sources.index(name)]}]", lambda _: next(reads)
        )
        indent = INDENT if head else ""
        body = [indent + line for line in _statements(recipe, spelling, target)]
        remarks = [recipe.moves]
        if group.fellows:
            remarks.append("ODD: the other layers are converted in another way.")
        if any(self.recipes[name].is_guess for name in group.names):
            remarks.append("A guess: the values alone did not settle this.")
        return [line for remark in remarks for line in _comment(remark)] + head + body


def write_script(
    recipes: Mapping[str, Recipe],
    groups: Sequence[Group],
    caveats: Sequence[str],
    left_out: Sequence[str],
) -> str:
    """The whole file. Long lists of numbers go after the function."""
    writer = _Writer(recipes)
    body = ['"""Takes a dict of NumPy arrays in the reference\'s layout."""', "out = {}"]
    copies: dict[str, list[str]] = {}  # those that need no comment, gathered under their loop
    for group in groups:
        *head, last = lines = writer.group(group)
        if len(head) > 1 or lines[0].startswith("#"):
            body += ["", *lines]
        else:
            copies.setdefault("".join(head), head).append(last)
    for lines in copies.values():
        body += ["", *lines]
    if left_out:
        body += [
            "",
            *_comment(f"Left out, since no recipe was found: {', '.join(folded(left_out))}"),
        ]
    body += ["", 'return {name: np.array(x, order="C") for name, x in out.items()}']
    function = "\n".join(
        ["def convert(weights):", *(INDENT + line if line else "" for line in body)]
    )
    about = "Converts weights from the reference's layout to the candidate's."
    paragraphs = "\n\n".join(textwrap.fill(text, WIDTH) for text in [about, *caveats])
    imports = "import numpy as np"
    if "ml_dtypes." in function:
        imports = f"import ml_dtypes\n{imports}"
    return "\n\n\n".join([f'"""{paragraphs}\n"""\n\n{imports}', function, *writer.tables]) + "\n"
