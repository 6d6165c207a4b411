"""A saved picture in Chromium and in Firefox, with no kernel and no network."""

import numpy as np
import pytest
from playwright.sync_api import expect

import toolkit as tk
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, PlayStep
from tensorglass.scene.maps import fill_map
from tensorglass.scene.picture import Picture
from tests.browser import browser, offline_page
from tests.show.test_gallery import gallery
from tests.show.test_one_screen import pictures

pytestmark = pytest.mark.browser
X = np.arange(6).reshape(2, 3)
WINDOW = {"width": 1024, "height": 768}


@pytest.fixture(scope="module", params=["Chromium", "Firefox"])
def opened(request, tmp_path_factory):
    path, pages = tmp_path_factory.mktemp("pages") / "picture.html", []
    with browser(request.param) as launched:

        def open_it(picture, **options):
            pages.append(page := offline_page(launched, **options))
            page.on("pageerror", page.strays.append)
            page.goto(picture.save(path).as_uri())
            return page

        yield open_it
        assert [stray for page in pages for stray in page.strays] == []


def labels(page, selector):
    return page.locator(selector).all_text_contents()


def press(page, name):
    page.get_by_role("button", name=name).click()


def test_the_pointer_and_the_keyboard_light_a_cell_in_both_grids_and_in_memory(opened):
    page = opened(tk.show.split(X, sizes=[2, 1], axis=1))
    page.locator("[data-key]", has_text="5").last.hover()
    expect(page.get_by_role("status")).to_have_text("x[1, 2] is 5, at offset 5. It is piece #1 [1, 0], at offset 1")  # fmt: skip
    assert labels(page, ".tg-lit") == ["5"] * 4
    page.mouse.move(0, 0)
    assert labels(page, ".tg-lit") == []
    page.get_by_role("button", name="Play").focus()
    for key, lit in (("Shift+Tab", "0"), ("ArrowDown", "3"), ("ArrowRight", "4"), ("Escape", "")):
        page.keyboard.press(key)
        assert labels(page, ".tg-lit") == [*lit] * 4


def test_links_light_upstream_and_downstream_but_no_siblings(opened):
    drawing = Canvas()
    for place, key in enumerate("abcd"):
        drawing.cell(40 * place, 0, 40, key, theme.PLAIN, key=key)
    drawing.links = [("a", "undrawn"), ("undrawn", "b"), ("undrawn", "c"), ("c", "d")]
    drawing.steps.append(PlayStep("look", lit=["b", "d"]))
    page = opened(Picture("Links", drawing, "A caption."))
    for key, lit in (("a", "abcd"), ("b", "ab"), ("c", "acd")):
        page.locator("[data-key]", has_text=key).hover()
        assert labels(page, ".tg-lit") == [*lit]
    press(page, "Step")
    assert labels(page, ".tg-lit") == ["b", "d"]


def test_play_glides_pauses_steps_and_ends_at_rest(opened):
    page = opened(tk.show.split(X, sizes=[2, 1], axis=1))
    path = page.evaluate("""() => {
        document.querySelector("[data-act=play]").click();
        const ghost = document.querySelector(".tg-ghost"), [motion] = ghost.getAnimations();
        const left = (mark) => Math.round(mark.firstChild.getBoundingClientRect().x);
        const ends = [".tg-lit", ".tg-lit.tg-hollow"].map((s) => left(document.querySelector(s)));
        const at = (time) => ((motion.currentTime = time), left(ghost));
        const seen = [ends, [0, 400, 799].map(at)];
        document.querySelector("[data-act=play]").click();
        return seen;
    }""")
    (source, target), (start, middle, end) = path
    assert source == start < middle < end == target
    page.wait_for_timeout(1000)  # paused, so the second run has not begun
    assert sorted({*labels(page, ".tg-hollow")}) == ["2", "3", "4", "5"]
    press(page, "Step")
    expect(page.locator(".tg-hollow")).to_have_text(["2", "5"] * 2)
    press(page, "Back")
    expect(page.get_by_role("status")).to_have_text("1/4: a run of 2 elements, from x to piece #0")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    expect(page.get_by_role("button", name="Play")).to_be_visible(timeout=20_000)
    assert labels(page, ".tg-hollow, .tg-ghost, .tg-lit") == []


def test_nothing_glides_where_motion_is_unwanted(opened):
    page = opened(tk.show.cast([0.3, 470], "e4m3"), reduced_motion="reduce")
    press(page, "Step")
    assert labels(page, ".tg-ghost") == [] and "▲ 448" in labels(page, ".tg-hollow")


@pytest.mark.parametrize(("scheme", "ink"), [("light", "rgb(27, 31, 39)"), ("dark", "rgb(242, 244, 247)")])  # fmt: skip
def test_it_follows_the_theme_and_is_legible_at_600_px(opened, scheme, ink):
    picture = tk.show.cast(np.linspace(0, 900, 200), "e4m3")
    page = opened(picture, color_scheme=scheme, viewport={"width": 632, "height": 900})
    expect(page.locator("[data-key] text").first).to_have_css("fill", ink)
    sizes = page.locator("svg text").evaluate_all(
        "all => all.map(t => parseFloat(getComputedStyle(t).fontSize) * t.getScreenCTM().a)"
    )
    assert min(sizes) >= 11 and page.evaluate("document.body.scrollWidth") == 632
    page.locator("[data-key] > path").first.hover(position={"x": 5, "y": 5})
    expect(page.get_by_role("status")).to_have_text("102 of the 200 elements: rounded")


@pytest.mark.parametrize(("scheme", "opacity"), [("light", "0"), ("dark", "1")])
def test_a_map_shows_its_dark_pixels_only_on_a_dark_page(opened, scheme, opacity):
    drawing = fill_map(np.array([[0, 1]]), theme.PIECES, 200, 40)
    page = opened(Picture("Map", drawing, "A caption."), color_scheme=scheme)
    expect(page.locator("image").last).to_have_css("opacity", opacity)


def test_a_block_lights_with_its_cells_and_plays_to_its_place(opened):
    x = np.arange(2 * 8 * 1152).reshape(2, 8, 1152)
    page = opened(tk.show.split(x, 3, axis=2, names=["Q", "K", "V"]), viewport=WINDOW)
    page.locator("[data-key]:has(path)").nth(1).locator("path").first.hover()
    expect(page.get_by_role("status")).to_have_text("K, (2, 8, 384), is x[:, :, 384:768]")
    lit = set(labels(page, ".tg-lit"))
    assert {"K", "384"} <= lit and not {"Q", "383"} & lit
    page.mouse.move(0, 0)
    target, end = page.evaluate("""() => {
        document.querySelector("[data-act=step]").click();
        const ghost = document.querySelector(".tg-ghost"), [motion] = ghost.getAnimations();
        motion.currentTime = 599;
        return [document.querySelector(".tg-lit.tg-hollow"), ghost].map((mark) => {
            const { x, y, width, height } = mark.firstChild.getBoundingClientRect();
            return [x, y, width, height];
        });
    }""")
    assert end == pytest.approx(target, abs=1)
    expect(page.locator(".tg-hollow:has(path)")).to_have_count(2)


def test_a_split_cat_or_cast_fits_the_window_with_its_buttons_and_caption(opened):
    drawn = [picture for seed in range(12) for picture in pictures(seed).values()]
    drawn.sort(key=lambda picture: picture.canvas.height)
    for picture in drawn[-12:]:
        page = opened(picture, viewport=WINDOW)
        box = page.locator(".tg-picture").bounding_box()
        assert box["y"] + box["height"] <= WINDOW["height"], picture.title
        assert page.evaluate("document.documentElement.scrollWidth") <= WINDOW["width"]
        page.close()


def test_no_line_or_frame_keeps_the_pointer_from_a_mark(opened):
    hidden = {}
    for title, picture in gallery.pictures().items():
        page = opened(picture, viewport={"width": 900, "height": 3000})
        hidden[title] = page.locator(
            "[data-key] > rect"
        ).evaluate_all("""all => all.filter(mark => {
            const { x, y, width, height } = mark.getBoundingClientRect();
            const top = document.elementFromPoint(x + width / 2, y + height / 2);
            return width >= 2 && height >= 2 && !top.closest("[data-key]");
        }).length""")
        page.close()
    assert {title: count for title, count in hidden.items() if count} == {}
