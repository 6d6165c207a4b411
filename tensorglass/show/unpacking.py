"""What `a, b, c = result` puts in each variable, and what reading by name would have."""

from collections.abc import Mapping, Sequence

from tensorglass.explaining.output_cards import Card, Column, Route, rows_to_draw
from tensorglass.explaining.thumbnails import Thumbnail
from tensorglass.scene.canvas import Key
from toolkit.errors import brief, counted, refusal
from toolkit.inference.outputs import Outputs

MOST_NAMED = 3  # wrong variables in a caption


def result_card(k: int, names: Sequence[str] | None, thumbnail: Thumbnail, fill: str) -> Card:
    name = names[k][:200] if names else ""
    words = f"result[{k}] is {f'{name!r}, ' if names else ''}{thumbnail.shape} {thumbnail.dtype}"
    return Card(Key("result", k), f"[{k}] {name}", thumbnail, fill, words)


class Unpacking:
    """A variable is wrong if it has the name of one output, and gets another."""

    def __init__(
        self, into: object, result: Outputs, names: Sequence[str] | None, *, is_dict: bool = False
    ) -> None:
        self.variables, self._names = _variables(into, len(result)), names
        self._source = "result.values()" if is_dict else "result"
        # A variable cannot have a dot, so `odd_id` is taken to mean "odd.id".
        places = {name.replace(".", "_"): k for k, name in enumerate(names or ())}
        places |= {name: k for k, name in enumerate(names or ())}
        self._meant = {k: places[name] for k, name in enumerate(self.variables) if name in places}
        self._wrong = [k for k, meant in self._meant.items() if meant != k]
        self.rows = rows_to_draw(len(result), self._wrong)

    def by_position(self, cards: Mapping[int, Card]) -> tuple[Column, list[Route]]:
        code = f"{', '.join(self.variables)} = {self._source}"
        return self._column("by position", code, cards, {k: k for k in cards})

    def by_name(self, cards: Mapping[int, Card]) -> tuple[Column, list[Route]]:
        """Only the variables that have an output's name."""
        sources = {k: meant for k, meant in self._meant.items() if k in cards and meant in cards}
        return self._column("by name", "x = result['x']", cards, sources)

    def _column(
        self, way: str, code: str, cards: Mapping[int, Card], sources: Mapping[int, int]
    ) -> tuple[Column, list[Route]]:
        """Variable k gets a copy of the card at `sources[k]`."""
        made, routes = [], []
        for k, source in sources.items():
            name, is_wrong = self.variables[k], self._meant.get(k, source) != source
            held = self._names[source][:200] if self._names else f"[{source}]"
            words = f"Read {way}, the variable {name} holds {held}"
            title = f"✗ {name}" if is_wrong else name
            card = cards[source]._replace(key=Key(way, k), title=title, words=words)
            made.append(card._replace(detail=f"holds {held}", is_wrong=is_wrong))
            routes.append(Route(cards[source].key, card.key, words))
        return Column(way, code, made), routes

    @property
    def caption(self) -> str:
        if self._wrong and self._names:
            names = self._names
            told = [f"{self.variables[k]} gets {brief(names[k])}" for k in self._wrong[:MOST_NAMED]]
            rest = len(self._wrong) - len(told)
            told += [f"{rest:,} more are wrong"] if rest else []
            return f"Unpacking goes by position, so {' and '.join(told)}. Read them by name."
        if len(self._meant) == len(self.variables):
            return "Unpacking goes by position, and each variable gets the output of its name."
        unknown = [name for k, name in enumerate(self.variables) if k not in self._meant]
        return f"Unpacking goes by position. No output is named {brief(unknown)}, so check by eye."


def _variables(into: object, count: int) -> list[str]:
    names = into.replace(",", " ").split() if isinstance(into, str) else into
    if not isinstance(names, list | tuple) or not all(
        isinstance(name, str) and name.isidentifier() for name in names
    ):
        raise refusal("show.outputs", f"into is {brief(into)}.", "Give names, as in 'a, b, c'.")
    if len(names) != count:
        raise refusal(
            "show.outputs",
            f"{counted(count, 'output')} do not unpack into {counted(len(names), 'variable')}.",
            "Give one name for each.",
        )
    return list(names)
