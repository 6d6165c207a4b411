"""`map_weights`, and the `WeightMap` that it returns."""

import re
import textwrap
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorglass.checkpoints.mapping.checkpoint import Checkpoint, Held
from tensorglass.checkpoints.mapping.layers import Group, folded, group_layers, skeleton_of
from tensorglass.checkpoints.mapping.lines import Array
from tensorglass.checkpoints.mapping.recipe import listed
from tensorglass.checkpoints.mapping.script import write_script
from tensorglass.checkpoints.mapping.search import RecipeSearch, percent
from toolkit.errors import brief, counted, refusal
from toolkit.progress import progress
from toolkit.tables import html_table, html_text, printable

if TYPE_CHECKING:
    from tensorglass.scene.picture import Picture

MOST_ENTRIES = 60  # in each section of the printed report
_WRAPPER = textwrap.TextWrapper(100, " " * 6, " " * 6, break_on_hyphens=False)


class Entry(NamedTuple):
    """What the report says about one tensor, or about the same tensor in many layers."""

    candidate: str
    sources: str
    words: str


class WeightMap:
    """How each of the candidate's tensors was made from the reference's.

    `recipes` has a recipe for each candidate's name that has one. `unexplained` lists the other
    names, and `notes` says what was seen for some of them. `unused` lists the reference's names
    that no recipe reads, and `odd` those whose recipe differs from their fellows' in other layers.
    """

    def __init__(self, search: RecipeSearch) -> None:
        self.recipes = search.recipes
        self.unexplained = [name for name in search.shapes if name not in self.recipes]
        self.notes = {name: search.notes[name] for name in self.unexplained if name in search.notes}
        used = {source for recipe in self.recipes.values() for source in recipe.sources}
        self.unused = [name for name in search.catalog.shapes if name not in used]
        self._groups = group_layers(self.recipes, search.catalog.shapes)
        self.odd = [name for group in self._groups if group.fellows for name in group.names]
        self._shapes = search.catalog.shapes
        self._copies = {
            twin: next(name for name in twins if name in used)
            for twins in search.catalog.twins.values()
            if used.intersection(twins) and twins[0] not in search.catalog.vectors
            for twin in twins
        }

    @property
    def findings(self) -> list[str]:
        """The names to look at: odd, unexplained, or unused and not equal to one that is used."""
        dropped = [name for name in self.unused if name not in self._copies]
        return [*self.odd, *self.unexplained, *dropped]

    @property
    def verdict(self) -> str:
        found, total = len(self.recipes), len(self.recipes) + len(self.unexplained)
        if not found:
            near = " The notes say what was seen." if self.notes else ""
            return f"No recipe gives any of the candidate's {counted(total, 'tensor')}.{near}"
        sentences = [f"Recipes give {found:,} of the candidate's {counted(total, 'tensor')}."]
        if self.odd:
            verb = "breaks" if len(self.odd) == 1 else "break"
            sentences.insert(
                0, f"{listed(folded(self.odd))} {verb} the pattern of the other layers."
            )
        if guesses := sum(recipe.is_guess for recipe in self.recipes.values()):
            sentences.append(f"{guesses:,} {'is a guess' if guesses == 1 else 'are guesses'}.")
        if self.unused:
            verb = "is" if len(self.unused) == 1 else "are"
            sentences.append(f"{len(self.unused):,} of the reference's {verb} not used.")
        return " ".join(sentences)

    @property
    def _caveats(self) -> list[str]:
        """What `apply` and `script` do not repeat."""
        caveats = []
        if any(recipe.rounding for recipe in self.recipes.values()):
            caveats.append("The candidate's values were rounded too. This does not quantise.")
        if any(recipe.has_fitted_numbers for recipe in self.recipes.values()):
            caveats.append(
                "Some factors or offsets were fitted to these two checkpoints. "
                "Other weights may need other numbers."
            )
        return caveats

    def apply(self, weights: Any) -> dict[str, Array]:
        """Convert other weights, in the reference's layout, to the candidate's.

        It repeats the moves, the factors and the casts between floats. It does not quantise.
        Tensors with no recipe are left out, with a warning.
        """
        given = Checkpoint(weights, "the checkpoint", "apply")
        sources = dict.fromkeys(name for each in self.recipes.values() for name in each.sources)
        if missing := [name for name in sources if name not in given]:
            cause = f"the checkpoint lacks {listed(folded(missing))}."
            raise refusal("apply", cause, "Pass weights with the reference's names.")
        converted = {}
        for name, recipe in progress(self.recipes.items(), "Converting", "tensors"):
            held = Held(given)
            for source in recipe.sources:
                if held[source].shape != self._shapes[source]:
                    shapes = f"{held[source].shape}, but the reference's has {self._shapes[source]}"
                    cause = f"{brief(source)} has the shape {shapes}."
                    raise refusal("apply", cause, "Map a pair of this size, and apply that.")
            converted[name] = np.array(recipe.apply(held), order="C")
        if self.unexplained:
            left_out = printable(listed(folded(self.unexplained)))
            warnings.warn(f"apply: left out, with no recipe: {left_out}.", stacklevel=2)
        return converted

    @cached_property
    def script(self) -> str:
        """Python that defines `convert(weights)`, which does as `apply` does with NumPy alone."""
        return write_script(self.recipes, self._groups, self._caveats, self.unexplained)

    @cached_property
    def picture(self) -> "Picture":
        """Each recipe as coloured pieces that move from the sources into the result."""
        from tensorglass.checkpoints.mapping.picture import picture_of_map  # needs matplotlib

        return picture_of_map(self.recipes, self._groups, self.verdict, self)

    def _entry(self, group: Group) -> Entry:
        recipes = [self.recipes[name] for name in group.names]
        roundings = Counter(recipe.rounding for recipe in recipes if recipe.rounding)
        clauses = [recipes[0].moves, " or ".join(words for words, _ in roundings.most_common(2))]
        if roundings:
            least, most = (percent(pick(recipe.noise for recipe in recipes)) for pick in (min, max))
            clauses.append(f"noise {most}" if least == most else f"noise {least} to {most}")
        words = "; ".join(filter(None, clauses)) or "unchanged"
        if doubts := [recipe.doubt for recipe in recipes if recipe.is_guess]:
            some = "" if len(doubts) == len(recipes) else f" in {len(doubts)} of them"
            words += f". A guess{some}: {doubts[0]}"
        if group.fellows:
            words += f". {self._contrast(group, group.fellows)}"
        return Entry(group.title, group.origin(self.recipes), words)

    def _contrast(self, odd: Group, usual: Group) -> str:
        """What the other layers have that the odd one has not."""
        own, theirs = (self.recipes[group.names[0]].moves.split("; ") for group in (odd, usual))
        lacking = [clause for clause in theirs if clause and clause not in own]
        extra = [clause for clause in own if clause and clause not in theirs]
        if lacking:
            return f"But in {usual.title}: {'; '.join(lacking)}"
        if extra:
            return f"But not in {usual.title}: {'; '.join(extra)}"
        return f"But {usual.title} are from {usual.origin(self.recipes)}"

    def _noted(self) -> list[Entry]:
        """Notes that differ only in their numbers are given once, by an example."""
        alike = defaultdict(list)
        for name, note in self.notes.items():
            alike[skeleton_of(name), re.sub(r"[\d.,]+", "", note)].append(name)
        entries = []
        for names in alike.values():
            example = f"for example, {names[0]}: " if len(names) > 1 else ""
            entries.append(Entry(", ".join(folded(names)), "", example + self.notes[names[0]]))
        return entries

    def _sections(self) -> Iterator[tuple[str, list[Entry]]]:
        """Headings and their entries. What may be a mistake comes first."""
        unknown = folded([name for name in self.unexplained if name not in self.notes])
        lost = [Entry(name, "", "nothing like it was found") for name in unknown]
        dropped = folded([name for name in self.unused if name not in self._copies])
        unused = [Entry(name, "", "") for name in dropped]
        for name in self.unused:
            if name in self._copies:
                unused.append(Entry(name, "", f"it equals {self._copies[name]}, which is used"))
        sections = {
            "Unlike the other layers": [self._entry(g) for g in self._groups if g.fellows],
            "No recipe": self._noted() + lost,
            "Not used, in the reference": unused,
            "Recipes": [self._entry(group) for group in self._groups if not group.fellows],
        }
        for heading, entries in sections.items():
            if len(entries) > MOST_ENTRIES:
                entries[MOST_ENTRIES:] = [
                    Entry(f"and {len(entries) - MOST_ENTRIES:,} more", "", "")
                ]
            if entries:
                yield heading, entries

    def __repr__(self) -> str:
        lines = [printable(self.verdict)]
        for heading, entries in self._sections():
            lines += ["", f"{heading}:"]
            for name, sources, words in entries:
                lines.append(printable(f"  {name}  <-  {sources}" if sources else f"  {name}"))
                if words != "unchanged":
                    lines += _WRAPPER.wrap(printable(words))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        parts = [f"<p>{html_text(self.verdict)}</p>"]
        for heading, entries in self._sections():
            if any(entry.sources for entry in entries):
                table = html_table(("candidate", "from", "how"), entries)
            else:
                table = html_table(("tensor", "note"), [(e.candidate, e.words) for e in entries])
            parts += [f"<p><b>{heading}</b></p>", table]
        return "\n".join(parts)

    def as_dict(self) -> dict[str, Any]:
        """Everything, as plain data for JSON."""
        recipes = {
            name: {
                "sources": list(recipe.sources),
                "recipe": str(recipe),
                "noise": recipe.noise,
                "is_guess": recipe.is_guess,
            }
            for name, recipe in self.recipes.items()
        }
        lists = {"odd": self.odd, "unexplained": self.unexplained, "unused": self.unused}
        return {"verdict": self.verdict, **lists, "notes": self.notes, "recipes": recipes}


def map_weights(reference: Any, candidate: Any) -> WeightMap:
    """Work out, from values alone, how the candidate's tensors were made from the reference's.

    Each is a dict of tensors, a torch module, or a path that `load_weights` reads. A recipe is kept
    only if applying it gives the candidate's tensor, up to rounding.

    >>> q, k = np.random.default_rng(0).standard_normal((2, 8, 16))
    >>> mapping = map_weights({"q": q, "k": k}, {"qk": np.concatenate([q, k]).T})
    >>> print(mapping.recipes["qk"])
    q and k joined on axis 0; transposed
    """
    search = RecipeSearch(
        Checkpoint(reference, "the reference"), Checkpoint(candidate, "the candidate")
    )
    search.run()
    return WeightMap(search)
