import numpy as np
import pytest

import toolkit as tk
from tensorglass.scene.canvas import Bitmap, Box, Key
from tests.show.readable import assert_readable, texts

show = tk.show
MODEL, IMAGES = tk.samples.model(), tk.samples.digits().images[12:16]
RESULT = MODEL.run(IMAGES)
RANDOM = np.random.default_rng(0)
CACHE = {f"present.{k}.{x}": RANDOM.normal(size=(1, 3, 9, 64)) for k in range(30) for x in "kv"}


def card(picture, key):
    return next(m for m in picture.drawing.marks if isinstance(m, Box) and m.key == key)


def pixels(picture, key):
    (mark,) = [m for m in picture.drawing.marks if isinstance(m, Bitmap) and m.key == key]
    return mark.pixels.tobytes()


def moves(picture):
    return [move for step in picture.drawing.steps for move in step.moves]


def assert_on_one_screen(picture):
    assert_readable(picture)
    assert picture.canvas.height < 700


def test_unpacking_shows_each_variable_with_the_values_that_it_gets():
    picture = show.outputs(RESULT, into="digit, high, odd")
    assert "high gets 'odd' and odd gets 'high'" in picture.caption
    assert {"✗ high", "✗ odd"} <= set(texts(picture)) and "✗ digit" not in texts(picture)
    for variable, by_name in enumerate([0, 2, 1]):
        for way, source in (("by position", variable), ("by name", by_name)):
            here, there = Key("result", source), Key(way, variable)
            assert (here, there) in moves(picture)
            assert pixels(picture, here) == pixels(picture, there)
            assert card(picture, here).fill == card(picture, there).fill
    assert pixels(picture, Key("result", 1)) != pixels(picture, Key("result", 2))


@pytest.mark.parametrize(
    ("result", "into", "words"),
    [
        (RESULT, ["digit", "odd", "high"], "each variable gets the output of its name"),
        (RESULT, "digit, a, b", "No output is named ['a', 'b']"), (tuple(RESULT), "digit, high, odd", "check by eye"),
        (tk.infer(MODEL, IMAGES, ["odd", "high"], "id"), "high_id, odd_id", "high_id gets 'odd.id'"),
    ],
)  # fmt: skip
def test_variables_are_judged_only_by_names_that_the_outputs_have(result, into, words):
    picture = show.outputs(result, into=into)
    assert words in picture.caption
    assert_on_one_screen(picture)


@pytest.mark.parametrize("into", ["a, b", "a, b, 3", 3, [1, 2, 3]])
def test_variables_that_cannot_be_unpacked_into(into):
    with pytest.raises(tk.ToolkitError, match="Give"):
        show.outputs(RESULT, into=into)


@pytest.mark.parametrize("order", ["field", "output"])
def test_each_field_travels_from_its_own_output(order):
    picture = show.outputs(MODEL, IMAGES, ["high", "odd"], ["id", "value"], order=order)
    assert len(moves(picture)) == 4 and "not asked for" in texts(picture)
    for source, target in moves(picture):
        assert picture.result.names[target.at].startswith(MODEL.output_names[source.at])
    assert " ".join(map(str, picture.result["high.id"])) in texts(picture)


def test_a_swap_of_names_and_a_swap_of_places_both_cross():
    renamed = tk.Outputs(RESULT, ["digit", "high", "odd"])
    reordered = {name: RESULT[name] for name in ("digit", "high", "odd")}
    for candidate, way in ((renamed, "name"), (reordered, "position")):
        picture = show.outputs(RESULT, candidate)
        rises = [np.sign(card(picture, b).y - card(picture, a).y) for a, b in moves(picture)]
        assert rises == [0, 1, -1] and f"lined up by {way}" in texts(picture)
        assert all(pixels(picture, a) == pixels(picture, b) for a, b in moves(picture))
        assert texts(picture).count("✗ mislabelled") == (2 if way == "name" else 0)


def test_a_swap_deep_in_a_long_list_is_among_the_rows_drawn():
    swapped = CACHE | {"present.20.k": CACHE["present.20.v"], "present.20.v": CACHE["present.20.k"]}
    picture = show.outputs(CACHE, swapped)
    assert {"holds present.20.k", "holds present.20.v"} <= set(texts(picture))
    assert any("5 of 60 are drawn" in text for text in texts(picture))


def test_any_outputs_fit_one_screen():
    odd = [np.float32(3), np.zeros((0, 2)), np.array(["$a$"]), [{"a": 1}], np.float32([np.nan, -np.inf, 1]),
           tk.cast([[1, 2], [3, 4]], "int4"), np.ones((2, 2), bool), np.ones(3, complex), None, [[1], [2, 3]]]  # fmt: skip
    bound = show.outputs(MODEL, IMAGES, out={"odd": np.empty((4, 2), np.float32)})
    assert texts(bound).count("a new array") == 2 and "your array" in texts(bound)
    values = list(CACHE.values())
    for picture in (
        bound, show.outputs(odd), show.outputs([]), show.outputs(CACHE), show.outputs(values, values[::-1]),
        show.outputs(values[:2], values), show.outputs(values, values[:2]), show.outputs(MODEL, IMAGES, "nope"),
        show.outputs(MODEL, IMAGES, None, ["id", "prob", "value"]), show.outputs(MODEL, IMAGES, ["odd", "high"], flatten=True),
        show.outputs(MODEL, IMAGES, into="a, high, odd"), show.outputs(CACHE, into=[f"v{k}" for k in range(60)]),
    ):  # fmt: skip
        assert_on_one_screen(picture)


@pytest.mark.parametrize(("prefetch", "runs"), [(1, 3), (2, 5), (3, 4), (3, 200), (8, 30)])
def test_each_kept_view_is_drawn_as_the_batch_that_it_really_shows(prefetch, runs):
    picture = show.pipeline([np.full((1, 2), k) for k in range(300)], prefetch=prefetch, runs=runs)
    said = {key.at: note for key, note in picture.drawing.notes.items() if key.tensor == "overwritten"}  # fmt: skip
    for batch, (view,) in enumerate(picture.result):
        if Key("handed", batch) in picture.drawing.notes:
            assert said.get(batch, f" {batch}").endswith(f" {view[0]}")
    assert said
    assert_on_one_screen(picture)


def test_play_takes_a_batch_from_the_source_through_its_slot_to_you():
    picture = show.pipeline([np.full((1, 2), k) for k in range(9)], runs=2)
    journey = [(a.tensor, b.tensor) for a, b in moves(picture) if 1 in (a.tensor, b.tensor)]
    assert [move for move in journey if move != (1, 1)] == [("source", 1), (1, "handed")]
    assert_on_one_screen(show.pipeline([np.ones((1, 1))] * 40, prefetch=12, runs=30))
