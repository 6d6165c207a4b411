"""What a picture is made of, and how it is rendered. It knows nothing of any one operation.

A feature puts marks (boxes, faces, text, lines and bitmaps) on a `Canvas`, and wraps that in a
`Picture` with a title and a caption. Text is measured before it is placed, so one layout serves
SVG, PNG and PDF alike. Marks that share a key are one element: they light up together, and Play
moves them.

Read `canvas.py` first, and then `picture.py`.

- To draw a tensor as cells: `window.py` chooses the elements that fit, and `grid.py` draws them.
- To draw a large one as a shape: `blocks.py`, with `magnifier.py` and `callouts.py`.
- Other ways: `hues.py`, `maps.py`, `images.py`, `memory.py` and `plain_tensor.py`. `charts.py` has
  axes for plots.
- Text and colours: `labels.py`, `lettering.py` and `theme.py`.
- Rendering: `svg.py`, with `live.py` and `page.py` for HTML; `figures.py` for PNG and PDF.

The `Picture` that a call returns is public. These modules are private.
"""
