import runpy
from itertools import groupby

import nbformat
import numpy as np
import pytest

import toolkit as tk
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box
from tests.browser import browser, jupyterlab, offline_page
from tests.show.readable import assert_readable, texts

X = np.random.default_rng(0).standard_normal((2, 3, 12)).astype("float32")


def heads(x):
    q, _, v = np.split(x, 3, axis=-1)
    both = np.pad(np.concatenate([v, -q], 1), 1)
    return both.reshape(-1, 2), np.sort(v)


def long_loop(x):
    for _ in range(60):
        x = np.roll(x, 1)
    return {"<b>&": x}


def fills(picture):
    """The colours of each element's cells, from top to bottom."""
    found = {}
    for mark in picture.drawing.marks:
        if isinstance(mark, Box) and mark.key is not None:
            found.setdefault(mark.key, []).append(mark.fill)
    return found


@pytest.mark.parametrize(
    "draw",
    [
        lambda: tk.follow(heads, X),
        lambda: tk.follow(heads, np.zeros((1, 128, 768), "float32"), colour_by=1),
        lambda: tk.follow(lambda x, y: (x[:0], y.copy(), x.reshape(7)), X, np.array(1.0)),
        lambda: tk.follow(lambda x, y: (x[:0], y.copy()), X, np.array(1.0)),
        lambda: tk.explain(X, X.transpose(2, 0, 1)).picture,
        lambda: tk.explain(np.arange(9000), np.roll(np.arange(9000), 7)).picture,
        lambda: tk.explain(X, X.astype("int8")).picture,
        lambda: tk.explain(X, X.view("uint8")).picture,
        lambda: tk.explain(["<b>", "b"], ["a", "b"]).picture,
        lambda: tk.explain(3.0, [3.0]).picture,
        lambda: tk.explain(3.0, 4j).picture,
        lambda: tk.explain(X[:0], X[:0].T).picture,
        lambda: tk.explain(X[:0], X[:0]).picture,
    ],
)
def test_pictures_are_readable_live_and_escaped(draw):
    picture = draw()
    assert_readable(picture)
    assert "<svg" in picture.html() and "<b>" not in picture.html()


def test_a_long_function_says_what_is_left_out_and_still_draws_its_result():
    flow = tk.follow(long_loop, np.zeros(4))
    assert len(flow.steps) == 61 and "Not drawn: 14 steps" in " ".join(texts(flow))
    assert "result['<b>&']" in texts(flow) and "<svg" in flow.html() and "<b>" not in flow.html()


def test_an_element_keeps_its_colour_and_the_user_picks_the_axis():
    flow = tk.follow(lambda x: x.reshape(2, 3, 2), np.zeros((3, 4)))
    for picture, hue in (flow.colour_by(0), lambda k: k // 4), (flow.colour_by(-1, 2), lambda k: k % 4 // 2):  # fmt: skip
        assert fills(picture) == {k: [theme.PIECES[hue(k)]] * 2 for k in range(12)}
    assert flow.drawing.notes[6] == "x[1, 2] = 0 → result[1, 0, 0]"


def test_a_reshape_inside_a_helper_is_drawn():
    def split_heads(x):
        by_head = x.reshape(2, 3, 2)
        return by_head * 2

    flow = tk.follow(lambda x: split_heads(x), np.zeros((3, 4)))
    assert flow.drawing.notes[6].endswith("by_head[1, 0, 0]")


def test_by_default_colours_tell_pieces_or_joined_tensors_apart():
    cut = fills(tk.follow(lambda x: np.split(x, [1, 4]), np.zeros(6)))
    joined = fills(tk.follow(lambda a, b: np.concatenate([b, a]), np.zeros(2), np.zeros(3)))
    assert [theme.PIECES.index(cut[k][-1]) for k in range(6)] == [0, 1, 1, 1, 2, 2]
    assert [theme.PIECES.index(joined[k][-1]) for k in range(5)] == [0, 0, 1, 1, 1]


def test_an_explanation_links_each_element_and_shows_the_mend_or_the_worst():
    found = tk.explain(X[0], np.roll(X[0], 5, 1).T)
    assert found.code in " ".join(texts(found.picture))
    assert found.picture.drawing.notes[12] == "expected[1, 0] is at got[5, 1]"
    assert all(len(set(colours)) == 1 for colours in fills(found.picture).values())
    ramp = np.arange(1.0, 5001).reshape(50, 100)
    spoilt = np.where(ramp == 2551, 0, ramp + 1e-9)
    assert [text for text in texts(tk.explain(ramp, spoilt).picture) if "✗" in text] == ["✗ 0"]


def rows_of_blocks(picture):
    """The hues of the last tensor's blocks, row by row."""
    boxes = [m for m in picture.drawing.marks if isinstance(m, Box) and m.key is not None]
    rows = [[theme.PIECES.index(box.fill) for box in row] for _, row in groupby(boxes, lambda box: box.y)]  # fmt: skip
    tops = sorted({box.y for box in boxes})
    start = max(k for k in range(1, len(tops)) if tops[k] - tops[k - 1] > 50)
    return rows[start:]


def test_a_large_tensor_is_drawn_along_the_axis_that_moves():
    keys, heads, square = np.zeros((1, 3, 4, 64)), np.zeros((1, 2, 3, 64)), np.zeros((3, 3, 64))
    for move, x, hues in [
        (lambda k: np.repeat(k, 2, 1), keys, [[0, 0, 1, 1, 2, 2]]),
        (lambda k: np.tile(k, (1, 2, 1, 1)), keys, [[0, 1, 2, 0, 1, 2]]),
        (lambda x: x.swapaxes(1, 2).reshape(1, 3, 128), heads, [[0], [1], [2]]),
        (lambda x: x.reshape(1, 3, 128), heads, [[0, 1], [2, 0], [1, 2]]),
        (lambda x: x.swapaxes(0, 1).reshape(3, -1), square, [[0], [1], [2]]),
        (lambda x: x.reshape(3, -1), square, [[0, 1, 2]]),
    ]:
        flow = tk.follow(move, x)
        assert rows_of_blocks(flow) == hues
        assert_readable(flow)


def test_a_join_shows_its_parts_though_its_heads_are_repeated_afterwards():
    def step(keys, new):
        cache = np.concatenate([keys, new], axis=1)
        return np.tile(cache, (2, 1, 1))

    flow = tk.follow(step, np.zeros((2, 40, 16)), np.zeros((2, 1, 16)))
    assert "These come from new." in flow.drawing.notes.values()
    assert rows_of_blocks(flow) == [[0, 1, 0, 1]]


def test_axes_of_length_one_leave_no_cell_out():
    flow = tk.follow(lambda x: x.swapaxes(1, 2), np.zeros((1, 4, 4, 1)))
    boxes = [m for m in flow.drawing.marks if isinstance(m, Box) and m.key is not None][:16]
    assert len({box.x for box in boxes}) == len({box.y for box in boxes}) == 4


LONG = """
def attend(x):
    qkv = x @ np.ones((64, 192))
    q, k, v = np.split(qkv, 3, -1)
    q = q.reshape(6, 4, 16).swapaxes(0, 1)
    k = k.reshape(6, 4, 16).swapaxes(0, 1)
    v = v.reshape(6, 4, 16).swapaxes(0, 1)
    scores = q @ k.swapaxes(1, 2)
    heads = scores @ v
    merged = heads.reshape(6, 64)
    out = merged + x
    return out
flow = tk.follow(attend, np.zeros((6, 64))).name_axes(x="tokens width", heads=4, dim=16)
"""


def long_flow(folder):
    (path := folder / "long.py").write_text(LONG)
    return runpy.run_path(str(path), {"np": np, "tk": tk})["flow"]


def test_a_long_flow_is_one_row_a_step_and_its_warning_is_open(tmp_path):
    flow = long_flow(tmp_path)
    assert_readable(flow)
    assert flow.html().count("<details") == 1 + len(flow.steps) and flow.html().count("<details open") == 1  # fmt: skip
    assert "⚠ This reshape cuts across tokens." in texts(flow) and flow.canvas.height < 768


def assert_rows_unfold(page):
    rows = page.locator(".tg-rows details")
    pattern = rows.nth(5).get_by_text("tokens (heads dim) -> heads tokens dim")
    assert not pattern.is_visible()
    rows.nth(5).locator("summary").click()
    pattern.wait_for()
    page.keyboard.press("Tab")  # into its picture
    page.keyboard.press("ArrowRight")
    rows.nth(5).get_by_text("These come from heads 1.").wait_for()
    page.keyboard.press("Tab")
    for key, is_open in ("Enter", True), ("Space", False):
        page.keyboard.press(key)
        assert rows.nth(6).evaluate("row => row.open") == is_open


@pytest.mark.browser
def test_rows_unfold_by_mouse_and_keyboard_in_a_saved_page_and_a_notebook(tmp_path):
    with browser() as launched:
        page = offline_page(launched)
        page.goto(long_flow(tmp_path).save(tmp_path / "long.html").as_uri())
        assert_rows_unfold(page)
    code = f"import numpy as np, toolkit as tk\n%config Completer.use_jedi = False{LONG}flow"
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    book.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(book, tmp_path / "long.ipynb")
    with jupyterlab(tmp_path, dark=True) as run_all:
        assert_rows_unfold(run_all("long.ipynb"))


@pytest.mark.browser
def test_code_typed_in_a_cell_is_followed_and_a_cell_lights_in_every_step(tmp_path):
    code = "import numpy as np, toolkit as tk\n%config Completer.use_jedi = False\ndef f(x):\n    y = x.T * 1\n    z = y[::-1]\n    return np.tile(z, 2)\ntk.follow(f, np.zeros((2, 3)))"
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    book.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(book, tmp_path / "typed.ipynb")
    with jupyterlab(tmp_path) as run_all:
        picture = run_all("typed.ipynb").locator(".tg-picture")
        picture.get_by_text("z = y[::-1]").wait_for()
        picture.locator("g", has_text="5").last.hover()
        picture.get_by_text("y[2, 1] = 0 → z[0, 1] → result[0, 1] → result[0, 3]").wait_for()
        assert picture.locator("g.tg-lit").count() == 4
