"""Writes docs/gallery.md and its pictures. The line under each heading is the line that drew it."""

from pathlib import Path
from unittest import mock

import numpy as np
from numba import cuda
from PIL import Image

import toolkit as tk
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas
from tensorglass.scene.figures import image_of
from tensorglass.scene.picture import Picture

DOCS = Path(__file__).parent.parent / "docs"
ANIMATION, FRAMES_A_STEP = "gallery/split.gif", 10
PICTURES = {
    "Split": 'tk.show.split(np.arange(18).reshape(3, 6), 3, axis=1, names=["Q", "K", "V"])',
    "A large split": "tk.show.split(np.arange(18432).reshape(2, 8, 1152), 3, axis=2, "
    'names=["Q", "K", "V"], axis_names="batch tokens features")',
    "A cache grows": "tk.show.cat([np.zeros((1, 8, 127, 64)), np.ones((1, 8, 1, 64))], axis=2, "
    'names=["cache", "new"], axis_names="batch heads tokens dim")',
    "Split an image": 'tk.show.split(tk.samples.photo(), 3, axis="C", layout="HWC")',
    "Concatenate": "tk.show.cat([np.zeros((2, 3), int), np.ones((2, 2), int)], axis=1)",
    "Feature maps": 'tk.show.cat([maps, maps**2], "C", layout="NCHW", names=["skip", "up"])',
    "A refusal": "tk.show.cat([np.zeros((2, 3), int), np.ones((2, 2), int)], axis=0)",
    "A view": "tk.show.tensor(np.arange(12).reshape(3, 4)[:, ::2].T)",
    "Cast": 'tk.show.cast([0.1, 1, 470, 1e-5, np.inf], "e4m3")',
    "Cast many": 'tk.show.cast(tk.samples.weights()["hidden.weight"], "e4m3")',
    "Packing": 'tk.show.cast([1, -2, 3, 9.5, 2.5], "int4")',
    "Bits": 'tk.show.bits(0.3, "e4m3")',
    "Quantize": "tk.show.quantize(np.float32([[0.3, -0.5, 0.1, 9, -0.7, 0.4, -0.2, 0.6], "
    '[0.3, -0.5, 0.1, 0.8, 0.02, -0.04, 0.03, 0.05]]), "int4", block=4)',
    "Quantize many": 'tk.show.quantize(tk.samples.weights()["hidden.weight"], "mxfp4")',
    "Compare a split": "tk.compare.split(np.arange(7, dtype=np.float32), 3)",
    "Compare a cast": 'tk.compare.cast(np.float32([448, 464, 470, np.inf]), "e4m3")',
    "Fields": 'tk.show.outputs(model, images, ["odd", "high"], ["id", "prob"])',
    "A swap": 'tk.show.outputs(outputs, tk.Outputs(outputs, ["digit", "high", "odd"]))',
    "Pipeline": "tk.show.pipeline([np.full((2, 3), k) for k in range(9)])",
    "Follow": 'tk.follow(split_heads, np.zeros((3, 4))).name_axes(x="tokens features")',
    "Explain": "tk.explain(qkv, qkv[:, np.r_[0:64, 128:192, 64:128]]).picture",
    "Map": "tk.map_weights(original, ported).picture",
    "Trace": "tk.trace(unguarded, 3, 4, np.arange(10), np.zeros(10, int))",
    "Diff": "tk.show.diff(tk.diff(model, tk.samples.broken_export(), images))",
    "Audit": 'tk.show.audit(tk.audit(model, images, "float6_e2m3fn"))',
}


@cuda.jit
def unguarded(x: np.ndarray, out: np.ndarray) -> None:
    out[cuda.grid(1)] = x[cuda.grid(1)]


def split_heads(x: np.ndarray) -> np.ndarray:
    return x.reshape(2, 3, 2)


def wait_until_settled(pipeline: tk.Pipeline) -> None:
    """A caller who has to wait lets the worker finish, so the events come in one order only."""
    if not pipeline._slots.ready:
        pipeline._slots.wake()
        pipeline.wait()


@mock.patch.object(tk.Pipeline, "_wait_for_worker", wait_until_settled)
def checkpoints() -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    rng = np.random.default_rng(0)
    original = {f"layers.{i}.{x}": rng.normal(size=(32, 64)) for i in range(4) for x in "qkv"}
    ported = {
        f"blk.{i}.qkv": np.concatenate([original[f"layers.{i}.{x}"] for x in order]).T
        for i, order in enumerate(["qkv", "qkv", "qvk", "qkv"])
    }
    return original, ported


def pictures() -> dict[str, Picture]:
    model, images = tk.samples.model(), tk.samples.digits().images[:4]
    scope = globals() | {"tk": tk, "model": model, "images": images, "outputs": model.run(images)}
    scope["qkv"] = np.arange(384).reshape(2, 192)
    scope["original"], scope["ported"] = checkpoints()
    grey = tk.samples.photo()[:512:4, ::4].mean(2)
    scope["maps"] = np.float32([[np.roll(grey, c, c % 2) - grey for c in range(-16, 0)]]) / 255
    return {title: eval(line, scope) for title, line in PICTURES.items()}


def file_name(title: str) -> str:
    return f"gallery/{title.lower().replace(' ', '-')}.png"


def page(drawn: dict[str, Picture]) -> str:
    parts = [
        "# Gallery",
        "Made by `make gallery`. In a notebook these are [live](pictures.md). In the code:",
        "- `model`, `images` and `outputs` are the sample model's.\n"
        "- `maps` is 16 edge filters of the photograph, and `qkv` has shape (2, 192).\n"
        "- `split_heads` reshapes to (2, 3, 2) and forgets to transpose.\n"
        "- `ported` fuses the q, k and v of `original`, with a mistake in one layer.\n"
        "- `unguarded` is a CUDA copy kernel with no guard.",
    ]
    for title, picture in drawn.items():
        alt = picture.alt.replace("[", "(").replace("]", ")")
        parts += [f"## {title}", f"`{PICTURES[title]}`", f"![{alt}]({file_name(title)})"]
    return "\n\n".join(parts) + "\n"


def frame(sheet: Canvas, number: int, share: float) -> Image.Image:
    """What Play shows when the step of that `number` is this `share` of its way."""
    waiting = {target for step in sheet.steps[number:] for _, target in step.moves}
    canvas = Canvas()
    canvas.reach(sheet.width, sheet.height)
    for mark in sheet.marks:
        if mark.key not in waiting:
            canvas.marks.append(mark)
        elif isinstance(mark, Box):
            canvas.marks.append(mark._replace(fill=theme.PAPER, edge=theme.RULE))
    eased = share * share * (3 - 2 * share)
    for source, target in sheet.steps[number].moves:
        starts, ends = ([m for m in sheet.marks if m.key == key] for key in (source, target))
        for start, end in zip(starts, ends, strict=True):
            x, y = start.x + eased * (end.x - start.x), start.y + eased * (end.y - start.y)
            ghost = start._replace(x=x, y=y)
            canvas.marks.append(ghost._replace(edge=theme.INK) if isinstance(ghost, Box) else ghost)
    return image_of(canvas)


def animate(sheet: Canvas, path: Path) -> None:
    """It opens on the finished picture, which is all that a reader sees with animation off."""
    finished = image_of(sheet)
    shares = np.linspace(0, 1, FRAMES_A_STEP + 1)[1:]
    moving = [frame(sheet, number, share) for number in range(len(sheet.steps)) for share in shares]
    palette = finished.quantize(64, Image.Quantize.MAXCOVERAGE)
    first, *rest = (
        x.quantize(palette=palette, dither=Image.Dither.NONE) for x in [finished, *moving]
    )
    pauses = [2000, *[220 if share == 1 else 50 for share in shares] * len(sheet.steps)]
    first.save(path, save_all=True, append_images=rest, duration=pauses, loop=0)


def build(folder: Path) -> None:
    drawn = pictures()
    (folder / "gallery").mkdir(exist_ok=True)
    for title, picture in drawn.items():
        picture.save(folder / file_name(title))
    animate(drawn["Split"].canvas, folder / ANIMATION)
    (folder / "gallery.md").write_text(page(drawn), "utf-8")


if __name__ == "__main__":
    build(DOCS)
