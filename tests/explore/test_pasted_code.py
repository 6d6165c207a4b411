"""The line under an explorer, pasted into the next cell, gives what the picture shows."""

import linecache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import toolkit as tk
from tensorglass.explore.pipeline_calls import CALLS

SETUP = """
x = tensors = model = feeds = report = source = step = "something else"
mine = np.arange(24.0).reshape(2, 3, 4) / 7
path, images = tk.samples.DIGITS_MODEL, tk.samples.digits().images[:2]
"""
OPENINGS = [
    "split()", "split(np.arange(9), 2)", "split(mine.T, at=[1], names=['a', 'b'])", "split(np.random.rand(4, 2))",
    "cat()", "cat([mine, mine[:1]])", "cat(k * mine for k in (1, 2))", "cast()", "cast(x=mine[0])", "bits()", "bits(np.float32(0.1))",
    "outputs()", "outputs(path, images)", "outputs(path)", "nodes()", "nodes(path, images)", "quantize()", "quantize(mine[0], 'mxfp4')",
]  # fmt: skip
TYPED = {
    "shape": ["6", "2, 0", "2, 3, 4", "x"], "numbers": ["1", "1, 2", ""], "shapes": ["2; 3", "1, 2; 3", "2, 1, 2; 2, 1, 2"],
    "values": ["1, 300", "", "nan", "two"], "value": ["-1", "300", "1e-9", "-inf", "nan", "-0", "x"],
}  # fmt: skip
FEW_TYPES = ["float32", "float8_e4m3fn", "int8", "float16"]  # each pair is a kernel to compile


def notebook(*cells):
    """Runs each as Jupyter does, with its source in linecache, and returns the names."""
    scope = {"tk": tk, "np": np}
    for cell in (SETUP, *cells):
        run(cell, scope)
    return scope


def run(cell, scope):
    linecache.cache["<cell>"] = len(cell), None, cell.splitlines(True), "<cell>"
    exec(compile(cell, "<cell>", "exec"), scope)


def raw(result):
    result = getattr(result, "result", result)
    if isinstance(result, tk.Quantized):
        result = result.values, result.scale, tk.dequantize(result)
    arrays = map(np.asarray, result if isinstance(result, tuple) else [result])
    return getattr(result, "names", None), [(x.dtype, x.shape, x.tobytes()) for x in arrays]


def change(explorer, data):
    parts = [
        *explorer.controls,
        *(n for n in ("bits", "cards", "schemes") if hasattr(explorer, n)),
    ]
    name = data.draw(st.sampled_from(parts))
    if name == "bits":
        return explorer.bits[data.draw(st.integers(0, 7))].click()
    if name in ("cards", "schemes"):
        return data.draw(st.sampled_from(getattr(explorer, name).children)).click()
    control = explorer.controls[name]
    if hasattr(control, "options"):
        values = [value for _, value in control.options]
        values = (
            [value for value in FEW_TYPES if value in values] if name in ("to", "from") else values
        )
    else:
        values = range(control.min, control.max + 1) if hasattr(control, "max") else TYPED.get(name, [not control.value])  # fmt: skip
    control.value = data.draw(st.sampled_from(values))


@pytest.mark.parametrize("opening", OPENINGS)
@settings(max_examples=5)
@given(data=st.data())
def test_whatever_the_controls_say(opening, data):
    scope = notebook(f"explorer = tk.explore.{opening}")
    explorer = scope["explorer"]
    for _ in range(6):
        assert explorer.error is None or isinstance(explorer.error, tk.ToolkitError)
        if explorer.picture.error:
            with pytest.raises(tk.ToolkitError):
                eval(explorer.code, scope)
        else:
            assert raw(eval(explorer.code, scope)) == raw(explorer.picture)
        change(explorer, data)


@settings(max_examples=15)
@given(
    source=st.sampled_from(["", "[mine, -mine, mine + 1], np.negative"]),
    keep=st.sampled_from(["views", "copies"]),
    calls=st.lists(st.sampled_from(["run", "reset"]), max_size=7) | st.lists(st.sampled_from(CALLS), max_size=9),
)  # fmt: skip
def test_a_pipelines_lines_keep_what_the_explorer_kept(source, keep, calls):
    scope = notebook(f"explorer = tk.explore.pipeline({source})")
    explorer = scope["explorer"]
    explorer.controls["keep"].value = keep
    for call in calls:
        explorer.buttons[call].click()
        assert explorer.error is None  # ipywidgets only logs what a button's callback raises
    run(explorer.code, scope)
    said = explorer.hint.partition("begin with: ")[2].split()
    assert [x.flat[0] for x in scope["kept"]] == list(map(float, said))


@pytest.mark.parametrize(
    ("argument", "spelling"),
    [
        ("mine", "mine"), ("np.arange(9)", "np.arange(9)"), ("mine[0].T", "mine[0].T"), ("*[mine]", "mine"), ("[1, 2]", "[1, 2]"),
        ("np.random.rand(4)", "tk.explore.held("), ("next(iter(mine))", "tk.explore.held("),
    ],
)  # fmt: skip
def test_the_callers_own_spelling(argument, spelling):
    assert notebook(f"e = tk.explore.split({argument})")["e"].code.startswith(
        f"tk.split({spelling}"
    )


@pytest.mark.parametrize(
    "argument", ["lin.weight.T", "lin.weight.detach()", "lin.weight.bfloat16()[0]", "lin.bias.data.cpu().numpy()"]
)  # fmt: skip
def test_a_torch_expression_is_spelled_as_typed(argument):
    pytest.importorskip("torch")
    scope = notebook("import torch; lin = torch.nn.Linear(4, 2)", f"e = tk.explore.split({argument}, 2)")  # fmt: skip
    assert scope["e"].code.startswith(f"tk.split({argument},")


def test_a_name_is_dropped_when_it_means_something_else():
    scope = notebook("def make(x): return tk.explore.split(x + 1, 2)", "local = make(mine)", "e = tk.explore.split(mine)", "mine = 0")  # fmt: skip
    scope["e"].controls["count"].value = 2
    for explorer in (scope["local"], scope["e"]):
        assert raw(eval(explorer.code, scope)) == raw(explorer.picture)
    run("parts = [[1], [2]]; joined = tk.explore.cat(parts); parts.append([3])", scope)
    scope["joined"].controls["reverse"].value = True
    assert eval(scope["joined"].code, scope).tolist() == [2, 1]
    scope["e"].close()
    with pytest.raises(tk.ToolkitError, match="no open explorer"):
        eval(scope["e"].code, scope)
