"""Finds which output is which from shapes and values, whatever the names say."""

from collections import Counter
from collections.abc import Mapping

from tensorglass.explaining import explanation as explaining
from tensorglass.explaining.closeness import check_tolerance, overflowing
from tensorglass.explaining.match_report import Match, Suspect
from tensorglass.explaining.pairing import Pairing, Values
from tensorglass.explaining.thumbnails import thumbnail_of
from tensorglass.nesting import Leaf, flattened, names_of, parts, top_level
from toolkit.errors import flag
from toolkit.formats import Format
from toolkit.inference.outputs import describe

# Explaining is slow beside matching, and a reader acts on the first few accounts only.
MOST_EXPLAINED = 8  # unmatched outputs
MOST_SUSPECTS = 3  # for each of them


def match_outputs(
    reference: object,
    candidate: object,
    *,
    tolerance: float | None = None,
    trust_names: bool = False,
) -> Match:
    """Find each of `reference`'s outputs in `candidate`: the same inference from two sources.

    Each is an Outputs, a dict, a tuple or a list, nested or not. `tolerance` bounds |a - b| / (|a|
    + a's typical size); by default it suits the coarser type of each pair. Integers must be equal.
    With `trust_names`, a name may choose between outputs that hold the same values.

    >>> match = match_outputs({"x": [1.0], "y": [2.0]}, {"x": [2.0], "y": [1.0]})
    >>> match.order, match.mislabelled
    ((1, 0), ('y', 'x'))
    >>> print(match.code)
    fixed = {'x': candidate['y'], 'y': candidate['x']}
    """
    check_tolerance("match_outputs", tolerance)
    trust_names = flag("match_outputs", "trust_names", trust_names)
    return match_within(reference, candidate, tolerance, None, trust_names)


def match_within(
    reference: object,
    candidate: object,
    tolerance: float | None,
    precision: Format | None,
    trust_names: bool,
    most_explained: int = MOST_EXPLAINED,
) -> Match:
    """Pair the outputs by value, and report.

    `precision` is a narrow type that the values are known to have gone through.
    """
    ours = flattened(top_level(reference, "reference"), tuple)
    theirs = top_level(candidate, "candidate")
    # A sequence or a map stays one output only where the other side has its like.
    is_flattened = _nestings(ours) != _nestings(theirs)
    (ours, our_names), (theirs, their_names) = (_named(x, is_flattened) for x in (ours, theirs))
    pairing = Pairing(
        [Values.of(leaf.value, f"reference {k}") for k, leaf in enumerate(ours)],
        [Values.of(leaf.value, f"candidate {k}") for k, leaf in enumerate(theirs)],
        tolerance,
        precision,
    )
    places = {name: j for j, name in enumerate(their_names or ())}
    namesakes = {i: places[name] for i, name in enumerate(our_names or ()) if name in places}
    for i, j in namesakes.items():
        if trust_names and pairing.distance(i, j) < float("inf"):
            pairing.take(i, j)

    found = [(i, j) for i, j in enumerate(pairing.order) if j is not None]
    pairs = [(i, pairing.ours[i], pairing.theirs[j]) for i, j in found]
    lost = [i for i, j in enumerate(pairing.order) if j is None]
    ambiguous = tuple(filter(pairing.has_options, lost))
    unmatched = [i for i in lost if i not in ambiguous][:most_explained]
    nearest = map(pairing.nearest, range(len(ours)))
    closeness = tuple(None if j is None else pairing.measure(i, j) for i, j in enumerate(nearest))
    has_keys = isinstance(candidate, Mapping) and not is_flattened
    return Match(
        order=tuple(pairing.order),
        ambiguous=ambiguous,
        overflowed=tuple(
            i
            for i, a, b in pairs
            if overflowing(a.array, b.format) or overflowing(b.array, a.format)
        ),
        errors=tuple(near.error if near else None for near in closeness),
        shapes=(
            tuple(describe(x.value)[0] for x in ours),
            tuple(describe(x.value)[0] for x in theirs),
        ),
        reference_names=our_names,
        candidate_names=their_names,
        candidate_keys=tuple(candidate if has_keys else range(len(theirs))),  # type: ignore[arg-type]
        closeness=closeness,
        reshaped={i: a.array.shape for i, a, b in pairs if a.array.shape != b.array.shape},
        through={i: row for i, j in found if (row := pairing.through(i, j))},
        suspects={i: s for i in unmatched if (s := _suspect(pairing, i, namesakes.get(i, i)))},
        picks=tuple(leaf.code for leaf in theirs),
        own_names=_own_names(ours) | _own_names(theirs),
        is_flattened=is_flattened,
        thumbnails=tuple(tuple(thumbnail_of(x.value) for x in side) for side in (ours, theirs)),
    )


def _nestings(leaves: list[Leaf]) -> Counter[object]:
    def form(value: object) -> object:
        within = parts(value)
        return None if within is None else frozenset((key, form(x)) for key, _, x in within)

    return Counter(form(leaf.value) for leaf in leaves if parts(leaf.value) is not None)


def _named(leaves: list[Leaf], opens: bool) -> tuple[list[Leaf], tuple[str, ...] | None]:
    """Paths are names if they have a word in them, or lead into a container that was opened."""
    found = flattened(leaves) if opens else leaves
    has_words = any(isinstance(key, str) for leaf in found for key in leaf.path)
    is_deeper = not {leaf.path for leaf in found} <= {leaf.path for leaf in leaves}
    return found, names_of(found) if has_words or is_deeper else None


def _own_names(leaves: list[Leaf]) -> dict[str, str]:
    """An export would call the output at "0.boxes" just "boxes"."""
    counts = Counter(leaf.path[-1] for leaf in leaves)
    lasts = zip(names_of(leaves), (leaf.path[-1] for leaf in leaves), strict=True)
    return {path: last for path, last in lasts if isinstance(last, str) and counts[last] == 1}


def _suspect(pairing: Pairing, i: int, likeliest: int) -> Suspect | None:
    """A free output that `explain` can account for, or else its account of the likeliest."""
    ours, nearest = pairing.ours[i], pairing.nearest(i)
    free = [
        j
        for j in pairing.free()
        if not (ours.nesting or pairing.theirs[j].nesting)
        and max(ours.array.size, pairing.theirs[j].array.size) <= explaining.LIMIT
        and (j == likeliest or ours.array.size == pairing.theirs[j].array.size)
    ]
    tried = []
    for j in sorted(free, key=lambda j: (j != likeliest, j != nearest))[:MOST_SUSPECTS]:
        tried.append(Suspect(j, explaining.explain(ours.array, pairing.theirs[j].array)))
        if tried[-1].explanation.kind not in (None, "same"):
            return tried[-1]
    return next((found for found in tried if not found.explanation.kind), None)
