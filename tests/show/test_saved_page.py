"""A saved picture in Chromium and in Firefox, with no kernel and no network."""

import json
import time
from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest

import toolkit as tk
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, PlayStep
from tensorglass.scene.maps import fill_map
from tensorglass.scene.picture import Picture
from tests.browser import browser
from tests.show.test_gallery import gallery
from tests.show.test_one_screen import pictures
from tests.tabs import ChromiumTab, eventually, firefox_tab

pytestmark = pytest.mark.browser
X = np.arange(6).reshape(2, 3)
WIDTH, HEIGHT = 1024, 768


@pytest.fixture(scope="module", params=["Chromium", "Firefox"])
def opened(request, tmp_path_factory):
    tabs = []
    with ExitStack() as stack:
        launched = stack.enter_context(browser()) if request.param == "Chromium" else None

        @cache
        def tab_with(*wishes):
            if launched:
                tabs.append(ChromiumTab(launched, *wishes))
            else:
                profile = tmp_path_factory.mktemp("profile")
                tabs.append(stack.enter_context(firefox_tab(profile, *wishes)))
            return tabs[-1]

        def open_it(picture, is_dark=False, is_calm=False, width=WIDTH, height=HEIGHT):
            tab = tab_with(is_dark, is_calm)
            tab.move(0, 0)
            tab.open(picture.save(tmp_path_factory.mktemp("page") / "picture.html"), width, height)
            return tab

        yield open_it
        assert [stray for tab in tabs for stray in tab.strays] == []


def each(tab, selector, function):
    return tab.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map({function})")


def labels(tab, selector):
    return each(tab, selector, "element => element.textContent")


def styles(tab, selector, name):
    return each(tab, selector, f"element => getComputedStyle(element).{name}")


def point(tab, selector, text=None, which=0, click=False):
    """Move the real pointer to the middle of an element."""
    boxes = each(tab, selector, "e => [e.textContent, e.getBoundingClientRect().toJSON()]")
    box = [box for own, box in boxes if text in (None, own)][which]
    tab.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, click)


def press(tab, name):
    point(tab, "button", name, click=True)


def assert_shows(tab, selector, expected):
    eventually(lambda: labels(tab, selector), expected)


def test_the_pointer_and_the_keyboard_light_a_cell_in_both_grids_and_in_memory(opened):
    tab = opened(tk.show.split(X, sizes=[2, 1], axis=1))
    point(tab, "[data-key]", "5", which=-1)
    assert_shows(tab, "[role=status]", ["x[1, 2] is 5, at offset 5. It is piece #1 [1, 0], at offset 1"])  # fmt: skip
    assert labels(tab, ".tg-lit") == ["5"] * 4
    tab.move(0, 0)
    assert_shows(tab, ".tg-lit", [])
    each(tab, "[data-act=play]", "button => button.focus()")
    for key, lit in (("Shift+Tab", "0"), ("ArrowDown", "3"), ("ArrowRight", "4"), ("Escape", "")):
        tab.press(key)
        assert_shows(tab, ".tg-lit", [*lit] * 4)


def test_links_light_upstream_and_downstream_but_no_siblings(opened):
    drawing = Canvas()
    for place, key in enumerate("abcd"):
        drawing.cell(40 * place, 0, 40, key, theme.PLAIN, key=key)
    drawing.links = [("a", "undrawn"), ("undrawn", "b"), ("undrawn", "c"), ("c", "d")]
    drawing.steps.append(PlayStep("look", lit=["b", "d"]))
    tab = opened(Picture("Links", drawing, "A caption."))
    for key, lit in (("a", "abcd"), ("b", "ab"), ("c", "acd")):
        point(tab, "[data-key]", key)
        assert_shows(tab, ".tg-lit", [*lit])
    press(tab, "Step")
    assert_shows(tab, ".tg-lit", ["b", "d"])


def test_play_glides_pauses_steps_and_ends_at_rest(opened):
    tab = opened(tk.show.split(X, sizes=[2, 1], axis=1))
    (source, target), (start, middle, end) = tab.evaluate("""(() => {
        document.querySelector("[data-act=play]").click();
        const ghost = document.querySelector(".tg-ghost"), [motion] = ghost.getAnimations();
        const left = (mark) => mark.firstChild.getBoundingClientRect().x;
        const ends = [".tg-lit", ".tg-lit.tg-hollow"].map((s) => left(document.querySelector(s)));
        const at = (time) => ((motion.currentTime = time), left(ghost));
        const seen = [ends, [0, 400, 799].map(at)];
        document.querySelector("[data-act=play]").click();
        return seen;
    })()""")
    assert start < middle < end and (start, end) == pytest.approx((source, target), abs=1)
    time.sleep(1)  # paused, so the second run has not begun
    assert sorted({*labels(tab, ".tg-hollow")}) == ["2", "3", "4", "5"]
    press(tab, "Step")
    assert_shows(tab, ".tg-hollow", ["2", "5"] * 2)
    press(tab, "Back")
    assert_shows(tab, "[role=status]", ["1/4: a run of 2 elements, from x to piece #0"])
    tab.press("Shift+Tab")
    tab.press("Enter")
    assert_shows(tab, "[data-act=play]", ["Pause"])
    assert_shows(tab, "[data-act=play]", ["Play"])
    assert labels(tab, ".tg-hollow, .tg-ghost, .tg-lit") == []


def test_a_block_lights_with_its_cells_and_plays_to_its_place(opened):
    x = np.arange(2 * 8 * 1152).reshape(2, 8, 1152)
    tab = opened(tk.show.split(x, 3, axis=2, names=["Q", "K", "V"]))
    point(tab, "[data-key] > path:first-child", which=1)
    assert_shows(tab, "[role=status]", ["K, (2, 8, 384), is x[:, :, 384:768]"])
    lit = set(labels(tab, ".tg-lit"))
    assert {"K", "384"} <= lit and not {"Q", "383"} & lit
    tab.move(0, 0)
    target, end = tab.evaluate("""(() => {
        document.querySelector("[data-act=step]").click();
        const ghost = document.querySelector(".tg-ghost"), [motion] = ghost.getAnimations();
        motion.currentTime = 599;
        return [document.querySelector(".tg-lit.tg-hollow"), ghost].map((mark) => {
            const { x, y, width, height } = mark.firstChild.getBoundingClientRect();
            return [x, y, width, height];
        });
    })()""")
    assert end == pytest.approx(target, abs=1)
    assert_shows(tab, ".tg-hollow:has(path)", [""] * 2)


def test_nothing_glides_where_motion_is_unwanted(opened):
    tab = opened(tk.show.cast([0.3, 470], "e4m3"), is_calm=True)
    press(tab, "Step")
    assert labels(tab, ".tg-ghost") == [] and "▲ 448" in labels(tab, ".tg-hollow")


@pytest.mark.parametrize(("is_dark", "ink"), [(False, "rgb(27, 31, 39)"), (True, "rgb(242, 244, 247)")])  # fmt: skip
def test_it_follows_the_theme_and_is_legible_at_600_px(opened, is_dark, ink):
    picture = tk.show.cast(np.linspace(0, 900, 200), "e4m3")
    tab = opened(picture, is_dark, width=632, height=900)
    assert styles(tab, "[data-key] text", "fill")[0] == ink
    sizes = each(tab, "svg text", "t => parseFloat(getComputedStyle(t).fontSize) * t.getScreenCTM().a")  # fmt: skip
    assert min(sizes) >= 11 and tab.evaluate("document.body.scrollWidth") <= 632
    point(tab, "[data-key] > path")
    assert_shows(tab, "[role=status]", ["102 of the 200 elements: rounded"])


@pytest.mark.parametrize("is_dark", [False, True])
def test_a_map_shows_its_dark_pixels_only_on_a_dark_page(opened, is_dark):
    drawing = fill_map(np.array([[0, 1]]), theme.PIECES, 200, 40)
    tab = opened(Picture("Map", drawing, "A caption."), is_dark)
    assert styles(tab, "image", "opacity") == ["1", "1" if is_dark else "0"]


def test_the_tallest_splits_cats_and_casts_fit_the_window_with_buttons_and_caption(opened):
    drawn = [picture for seed in range(20) for picture in pictures(seed).values()]
    for picture in sorted(drawn, key=lambda picture: picture.canvas.height)[-12:]:
        (box,) = each(opened(picture), ".tg-picture", "e => e.getBoundingClientRect().toJSON()")
        assert box["bottom"] <= HEIGHT and box["right"] <= WIDTH, picture.title


def test_no_line_or_frame_keeps_the_pointer_from_a_mark(opened):
    is_hidden = """mark => {
        const { x, y, width, height } = mark.getBoundingClientRect();
        const top = document.elementFromPoint(x + width / 2, y + height / 2);
        return width >= 2 && height >= 2 && !top.closest("[data-key]");
    }"""
    hidden = {
        title: sum(each(opened(picture, width=900, height=3000), "[data-key] > rect", is_hidden))
        for title, picture in gallery.pictures().items()
    }
    assert {title: count for title, count in hidden.items() if count} == {}


def test_a_stray_error_would_be_noticed(opened):
    tab = opened(tk.show.tensor([1]))
    tab.evaluate("void setTimeout(() => { throw new Error('stray') })")
    eventually(lambda: (tab.evaluate("0"), len(tab.strays)), (0, 1))
    assert "stray" in str(tab.strays.pop())
