"""Writes docs/gallery.md and its pictures. The line under each heading is the line that drew it."""

from pathlib import Path

import numpy as np
from numba import cuda

import toolkit as tk

DOCS = Path(__file__).parent.parent / "docs"
PICTURES = {
    "Split": "tk.show.split(np.arange(21).reshape(3, 7), 3, axis=1)",
    "Split an image": 'tk.show.split(tk.samples.photo(), 3, axis="C", layout="HWC")',
    "Concatenate": "tk.show.cat([np.zeros((2, 3), int), np.ones((2, 2), int)], axis=1)",
    "A refusal": "tk.show.cat([np.zeros((2, 3), int), np.ones((2, 2), int)], axis=0)",
    "A view": "tk.show.tensor(np.arange(12).reshape(3, 4)[:, ::2].T)",
    "Cast": 'tk.show.cast([0.1, 1, 470, 1e-5, np.inf], "e4m3")',
    "Cast many": 'tk.show.cast(tk.samples.weights()["hidden.weight"], "e4m3")',
    "Packing": 'tk.show.cast([1, -2, 3, 9.5, 2.5], "int4")',
    "Bits": 'tk.show.bits(0.3, "e4m3")',
    "Compare a split": "tk.compare.split(np.arange(7), 3)",
    "Compare a cast": 'tk.compare.cast(np.float32([448, 464, 470, np.inf]), "e4m3")',
    "Fields": 'tk.show.outputs(model, images, ["odd", "high"], ["id", "prob"])',
    "A swap": 'tk.show.outputs(outputs, tk.Outputs(outputs, ["digit", "high", "odd"]))',
    "Pipeline": "tk.show.pipeline([np.full((2, 3), k) for k in range(9)])",
    "Trace": "tk.trace(unguarded, 3, 4, np.arange(10), np.zeros(10, int))",
    "Audit": 'tk.show.audit(tk.audit(model, images, "float6_e2m3fn"))',
}


@cuda.jit
def unguarded(x: np.ndarray, out: np.ndarray) -> None:
    out[cuda.grid(1)] = x[cuda.grid(1)]


def build(folder: Path) -> None:
    model, images = tk.samples.model(), tk.samples.digits().images[:4]
    scope = globals() | {"tk": tk, "model": model, "images": images, "outputs": model.run(images)}
    page = [
        "# Gallery",
        "Made by `make gallery`. `model`, `images` and `outputs` are the sample model's. "
        "`unguarded` is a CUDA copy kernel with no guard.",
    ]
    (folder / "gallery").mkdir(exist_ok=True)
    for title, line in PICTURES.items():
        picture, name = eval(line, scope), f"gallery/{title.lower().replace(' ', '-')}.png"
        picture.save(folder / name)
        alt = picture.alt.replace("[", "(").replace("]", ")")
        page += [f"## {title}", f"`{line}`", f"![{alt}]({name})"]
    (folder / "gallery.md").write_text("\n\n".join(page) + "\n", "utf-8")


if __name__ == "__main__":
    build(DOCS)
