"""A picture as HTML, SVG and PNG: what each says when pointed at, and what it may hold."""

import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import toolkit as tk
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key
from tensorglass.scene.live import without_stills
from tensorglass.scene.picture import Picture

show = tk.show
NOISE = np.random.default_rng(0).integers(0, 256, (6, 700, 700, 3), np.uint8)
HEAVIEST = {
    "noise": lambda: show.split(NOISE[0], 3, axis=2),
    "a batch of noise": lambda: show.split(NOISE, 6),
    "cells": lambda: show.split(NOISE[0, :4, :20, :5, None].repeat(2, 3).astype(int), 12, axis=1, rule="balanced", names=["漢" * 99] * 12),
}  # fmt: skip


@pytest.mark.parametrize("name", HEAVIEST)
def test_each_form_is_under_400_kb(name, tmp_path):
    picture = HEAVIEST[name]()
    html = picture._repr_html_()
    assert "<svg" in html and '<img src="data:image/png' in html
    files = [picture.save(tmp_path / f"p.{kind}").read_bytes() for kind in ("html", "svg", "pdf")]
    assert max(map(len, [html.encode(), base64.b64encode(picture.png), *files])) < 400_000


def test_a_scene_beyond_the_budget_is_shown_as_its_png():
    drawing = Canvas()
    drawing.cell(0, 0, 30, "1", theme.PLAIN, key=0)
    drawing.notes[0] = "long" * 100_000
    picture = Picture("Title", drawing, "Caption")
    assert picture.html() == picture._repr_html_() and picture.html().startswith("<img")


def test_the_users_text_stays_text_and_is_as_written(tmp_path):
    names = ["p<0.5 & '\"", "日本", "</script><b>"]
    picture = show.split(["]]>", "<i>\x00", "$a$"], 3, names=names)
    assert not re.search("<[ib]>|\x00", picture._repr_html_())
    assert picture.html().count("</script>") == 1
    written = set(ElementTree.parse(picture.save(tmp_path / "p.svg")).getroot().itertext())
    assert {*names, "'$a$'"} <= written


def test_a_figure_that_was_drawn_on_is_what_is_saved(tmp_path):
    picture = show.tensor([1])
    picture.figure.text(0, 0, "mine", gid="mine")
    assert 'id="mine"' in picture.save(tmp_path / "p.svg").read_text()


def test_a_bar_says_what_it_counts():
    x = np.repeat([0.3, 3.0, 1e5], [100, 20, 3])
    assert {"100 elements of size 0.25 to 0.5: 100 rounded", "3 elements of size 65536 to 131072: 3 overflowed"} <= set(show.cast(x, "float16").drawing.notes.values())  # fmt: skip
    assert {"100 elements from -1 to 1: 100 rounded", "20 elements from -4 to -2: 20 exact"} <= set(show.cast(-x, "int8").drawing.notes.values())  # fmt: skip


def test_a_bit_says_what_flipping_it_gives():
    notes = show.bits(448, "e4m3").drawing.notes
    assert notes[Key("bit", 0)] == "Bit 0, of the mantissa, is 0. Flipped: NaN"
    assert notes[Key("bit", 7)].endswith("-448")


def test_a_cast_value_lies_between_its_neighbours_and_slides_to_the_chosen_one():
    drawing = show.cast([1.0, 17.5], "e4m3").drawing
    ((source, target),) = drawing.steps[1].moves
    *_, start = (mark for mark in drawing.marks if mark.key == source)
    *_, end = (mark for mark in drawing.marks if mark.key == target)
    at = {m.text: m.x for m in drawing.marks if getattr(m, "text", "") in ("16", "18")}
    assert (start.x - at["16"]) / (at["18"] - at["16"]) == pytest.approx(0.75, abs=0.04)
    assert end.x == pytest.approx(at["18"], abs=5)


def test_every_colour_has_a_dark_one_that_keeps_text_legible():
    def luminance(colour):
        shares = np.frombuffer(bytes.fromhex(colour[1:]), np.uint8) / 255
        return ((shares + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05

    fills = [
        *theme.PIECES,
        *theme.CHANNELS,
        theme.ALARM_FILL,
        *(c for _, c in theme.FATES.values()),
    ]
    for fill in fills:
        assert luminance(fill) / luminance(theme.INK) > 4.5
        assert luminance(theme.DARK[theme.INK]) / luminance(theme.DARK[fill]) > 4.5


def test_a_page_drops_the_png_whether_the_caption_or_the_drawing_comes_first():
    for picture in (show.split([1, 2], 2), show.split([1, 2], 3, rule="equal")):
        assert without_stills(picture._repr_html_()) == picture.html().replace(
            'class="tg-live"', 'class="tg-live" hidden style="display:none"'
        )
