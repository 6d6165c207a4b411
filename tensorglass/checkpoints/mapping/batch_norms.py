"""Recognises a batch norm that was folded into the layer before it, as exporters do.

The weight is multiplied by `gamma / sqrt(variance + epsilon)`. The bias becomes
`(bias - mean) * that + beta`. Every choice of vectors is tried on a few elements at once.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from tensorglass.checkpoints.mapping.lines import Array, finite, spread_over
from tensorglass.checkpoints.mapping.recipe import Part, Recipe
from tensorglass.checkpoints.mapping.steps import Arithmetic, Cast, NamedVector, Step

EPSILONS = (1e-5, 1e-3, 1e-4, 2e-5, 1e-6)  # the frameworks' defaults
SAMPLED = 16  # elements
MOST_TRIPLES = 1 << 18  # of bias, mean and beta


def _samples(vectors: Mapping[str, Array], wanted: Array) -> tuple[list[str], Array, Array]:
    """The names of the vectors of that length, the places to compare, and their values there."""
    names = [name for name, vector in vectors.items() if len(vector) == len(wanted)]
    places = spread_over(np.arange(len(wanted)), SAMPLED)
    rows = [finite(vectors[name][places]) for name in names]
    return names, places, np.reshape(rows, (len(names), len(places)))


def _nearest(tried: Array, wanted: Array) -> tuple[float, tuple[int, ...]]:
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(((tried - wanted) ** 2).sum(-1), nan=np.inf)
    return errors.min(), tuple(map(int, np.unravel_index(errors.argmin(), errors.shape)))


def likeliest_scale(vectors: Mapping[str, Array], factors: Array) -> NamedVector | None:
    """The gamma, variance and epsilon that come nearest to these fitted factors."""
    names, places, rows = _samples(vectors, factors)
    if len(names) < 2:
        return None
    found = []
    for epsilon in EPSILONS:
        with np.errstate(all="ignore"):
            scales = rows[:, None] / np.sqrt(rows + epsilon)
        error, (gamma, variance) = _nearest(scales, factors[places])
        found.append((error, NamedVector(names[gamma], names[variance], epsilon)))
    return min(found, key=lambda each: each[0])[1]


def folded_biases(
    vectors: Mapping[str, Array], scales: Iterable[NamedVector], got: Array
) -> Iterator[Recipe]:
    """Unchecked recipes for `got`, the likeliest without a bias of its own and then with one."""
    names, places, rows = _samples(vectors, got)
    scales = [scale for scale in scales if scale.name in names]
    if not scales:
        return
    factors = np.stack([scale.values(vectors)[places] for scale in scales])[:, None, None]
    widen = Cast(np.dtype(np.float32), is_for_arithmetic=True)
    wanted = finite(got)[places]

    def recipe(source: int, first: Step, scale: int, beta: int) -> Recipe:
        rest = (Arithmetic("*", scales[scale]), Arithmetic("+", NamedVector(names[beta])))
        return Recipe(got.shape, (Part(names[source], (widen, first, *rest), len(got)),), 0, ())

    _, (scale, mean, beta) = _nearest(rows - rows[:, None] * factors, wanted)
    yield recipe(mean, Arithmetic("*", -1.0), scale, beta)
    if len(names) ** 3 <= MOST_TRIPLES:
        centred = (rows[:, None] - rows)[:, :, None]
        found = [_nearest(centred * factor + rows, wanted) for factor in factors]
        scale = min(range(len(found)), key=found.__getitem__)
        bias, mean, beta = found[scale][1]
        yield recipe(bias, Arithmetic("-", NamedVector(names[mean])), scale, beta)
