"""Groups the recipes that are the same in every layer, and finds those that break the pattern.

Names play no part in finding recipes. Here they say which tensors ought to have been treated alike:
those whose names differ only in a layer's number.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from tensorglass.checkpoints.mapping.recipe import MOST_LISTED, Recipe, listed
from tensorglass.checkpoints.mapping.steps import Spelling
from toolkit.ops.arrays import Shape

MOST_SPANS = 4  # of numbers between the braces


class Template(NamedTuple):
    """A name with a hole for the layer's number plus `shift`. With no `after`, a fixed name."""

    before: str
    after: str | None = None
    shift: int = 0


class Group(NamedTuple):
    """Tensors with one recipe. If `layers` is empty, their names follow no common number."""

    names: list[str]
    layers: list[int]
    target: Template
    sources: list[Template]
    fellows: "Group | None" = None  # if it is odd: the group that it ought to be in

    @property
    def title(self) -> str:
        return ", ".join(folded(self.names))

    def origin(self, recipes: Mapping[str, Recipe]) -> str:
        """The names of all the group's sources, in short."""
        slots = zip(*(recipes[name].sources for name in self.names), strict=True)
        return braced([name for slot in slots for name in folded(slot)])


def _split(name: str) -> list[str]:
    """Text and numbers in turn. A number with a leading zero stays text."""
    return re.split(r"(?<![0-9])(0|[1-9][0-9]{0,8})(?![0-9])", name)


def skeleton_of(name: str) -> tuple[str, ...]:
    return tuple(_split(name)[::2])


def _numbers(name: str) -> list[int]:
    return [int(word) for word in _split(name)[1::2]]


def _template(name: str, field: int | None, layer: int) -> Template:
    words = _split(name)
    if field is None or 2 * field + 1 >= len(words):
        return Template(name)
    at = 2 * field + 1
    return Template("".join(words[:at]), "".join(words[at + 1 :]), int(words[at]) - layer)


def _layer_fields(names: list[str], recipes: Mapping[str, Recipe]) -> tuple[int, int] | None:
    """Which number in these names counts the layers, and which in their sources' does so too."""
    pairs = [(_numbers(name), _numbers(recipes[name].sources[0])) for name in names]
    best = None
    for field in range(len(pairs[0][0])):
        for theirs in range(max(len(source) for _, source in pairs)):
            both = [(own[field], source[theirs]) for own, source in pairs if theirs < len(source)]
            shift, count = Counter(b - a for a, b in both).most_common(1)[0]
            layers = {a for a, b in both if b - a == shift}
            if 2 * count >= len(pairs) and len(layers) > 1 and (not best or len(layers) > best[0]):
                best = (len(layers), field, theirs)
    return best and best[1:]


def _steps_key(recipe: Recipe) -> Hashable:
    """The recipe less its names and its long lists, which differ from layer to layer."""
    spelling = Spelling(lambda name: str(recipe.sources.index(name)), lambda table: "table")
    parts = tuple(
        (part.source and spelling.tensor(part.source), *(s.code("x", spelling) for s in part.steps))
        for part in recipe.parts
    )
    axis = recipe.axis if len(parts) > 1 else None
    return parts, axis, tuple(step.code("x", spelling) for step in recipe.finish)


def group_layers(recipes: Mapping[str, Recipe], shapes: Mapping[str, Shape]) -> list[Group]:
    """Odd groups first, and the rest in the order of their names. `shapes` are the sources'."""
    by_skeleton = defaultdict(list)
    for name in recipes:
        by_skeleton[skeleton_of(name)].append(name)
    families: dict[Hashable, dict[Hashable, Group]] = defaultdict(dict)
    for skeleton, names in by_skeleton.items():
        fields = _layer_fields(names, recipes)
        for name in sorted(names, key=_numbers):
            recipe = recipes[name]
            family: Hashable
            if fields:
                layer = _numbers(name)[fields[0]]
                target = _template(name, fields[0], layer)
                sources = [_template(source, fields[1], layer) for source in recipe.sources]
                family, layers = target, [layer]
            else:  # such as an exporter's MatMul_1234: the sources' names must say what it is
                target, sources, layers = Template(name), [], []
                family = (skeleton, *map(skeleton_of, recipe.sources))
            key = (*sources, _steps_key(recipe))
            group = families[family].setdefault(key, Group([], [], target, sources))
            group.names.append(name)
            group.layers.extend(layers)
    groups = [group for family in families.values() for group in _marked(family, recipes, shapes)]
    return sorted(groups, key=lambda group: (not group.fellows, _natural(group.names[0])))


def _marked(
    family: Mapping[Hashable, Group], recipes: Mapping[str, Recipe], shapes: Mapping[str, Shape]
) -> list[Group]:
    """A group is odd if another has more than half of the family."""
    groups = list(family.values())
    usual = max(groups, key=lambda group: len(group.names))
    if 2 * len(usual.names) <= sum(len(group.names) for group in groups):
        return groups
    if not usual.layers and len({recipes[name].sources for name in usual.names}) == 1:
        return groups  # pieces of one tensor, not layers

    def source_shapes(group: Group) -> set[tuple[Shape, ...]]:
        return {tuple(shapes[each] for each in recipes[name].sources) for name in group.names}

    def is_odd(group: Group) -> bool:
        """A layer that was wider to begin with needs other numbers, and that is no mistake."""
        is_wider = group.sources == usual.sources and not source_shapes(group) & source_shapes(
            usual
        )
        return group is not usual and not is_wider

    return [group._replace(fellows=usual) if is_odd(group) else group for group in groups]


def _natural(name: str) -> list[str]:
    return [word.zfill(9) if k % 2 else word for k, word in enumerate(_split(name))]


def folded(names: Sequence[str]) -> list[str]:
    """Names that differ only in their numbers, written once.

    >>> folded([f"layers.{k}.fc1" for k in (0, 1, 2, 3, 7)] + ["norm"])
    ['layers.{0..3,7}.fc1', 'norm']
    """
    by_skeleton = defaultdict(list)
    for name in dict.fromkeys(names):
        by_skeleton[skeleton_of(name)].append(name)
    written = []
    for alike in by_skeleton.values():
        columns = zip(*map(_numbers, alike), strict=True)
        counts = [len(set(column)) for column in columns]
        if len(alike) == 1:
            written += alike
            continue
        field = counts.index(max(counts))
        numbers = defaultdict(list)
        for name in alike:
            before, after, number = _template(name, field, 0)
            numbers[before, after].append(number)
        written += [f"{a}{_spans(sorted(each))}{b}" for (a, b), each in numbers.items()]
    return written


def braced(names: Sequence[str]) -> str:
    """Several names in their order, with the words that all begin and end with written once.

    >>> braced(["h.{0..3}.q_proj.weight", "h.{0..3}.k_proj.weight"])
    'h.{0..3}.{q_proj, k_proj}.weight'
    """
    split = [re.findall(r"\{[^{}]*\}|[^./{]+|.", name, re.DOTALL) for name in names]
    shortest = min(map(len, split))
    start = end = 0
    while start < shortest - 1 and len({words[start] for words in split}) == 1:
        start += 1
    while start + end < shortest - 1 and len({words[-1 - end] for words in split}) == 1:
        end += 1
    if len(names) == 1 or start + end < 2:
        return listed(names)
    middles = ["".join(words[start : len(words) - end]) for words in split]
    if len(middles) > MOST_LISTED:
        middles[3:-1] = ["..."]
    before, after = "".join(split[0][:start]), "".join(split[0][len(split[0]) - end :])
    return f"{before}{{{', '.join(middles)}}}{after}"


def _spans(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return str(numbers[0])
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    spans = [f"{run[0]}..{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs]
    if len(spans) > MOST_SPANS:
        spans[2:-1] = ["..."]
    return f"{{{','.join(spans)}}}"
