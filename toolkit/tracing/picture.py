"""`tk.trace`: which CUDA thread read and wrote which element."""

from collections import defaultdict
from typing import Any

import numpy as np

from toolkit.errors import brief, counted
from toolkit.scene import theme
from toolkit.scene.canvas import Canvas, flow, note, paragraph, table
from toolkit.scene.grid import Cell, grid, heading
from toolkit.scene.picture import Picture
from toolkit.scene.window import Index, window_on
from toolkit.show.tensors import window_note
from toolkit.tracing.faults import Findings, run_traced

MOST_PANELS = 6
VERBS = {"read": "read by", "write": "written by", "atomic": "updated atomically by"}


class Trace(Picture):
    """A picture with the kernel's `faults`, its memory `traffic`, and all of its `accesses`."""

    def __init__(self, found: Findings) -> None:
        self.faults, self.traffic, self.accesses = found.faults, found.traffic, found.log.accesses
        drawing = Canvas()
        for fault in self.faults[:MOST_PANELS]:
            drawing.below(paragraph(f"✗ {fault.message[:400]}", colour=theme.ALARM), 4)
        used = {(a.array, a.kind) for a in self.accesses if a.element is not None}
        used |= {(f.array, "write") for f in self.faults if f.kind == "never written"}
        panels = [(n, kind) for n in found.log.arrays for kind in VERBS if (n, kind) in used]
        drawing.below(flow(_panel(found, *panel) for panel in panels[:MOST_PANELS]), 12)
        drawing.below(note("A cell names its threads, and has its block's colour."), 6)
        rows = [
            (t.array, t.kind, f"{t.transactions / t.requests:.3g}", f"{t.fewest / t.requests:.3g}")
            for t in self.traffic[: 2 * MOST_PANELS]
        ]
        headings = "array", "access", "32-byte transactions per warp", "fewest possible"
        drawing.below(table(headings, rows, [theme.PLAIN] * len(rows)) if rows else Canvas(), 10)
        kinds = ", ".join(dict.fromkeys(fault.kind for fault in self.faults))
        launch = f"{counted(found.blocks, 'block')} of {counted(found.block_size, 'thread')}"
        caption = f"Found: {kinds}." if kinds else "No faults found."
        super().__init__(f"{found.name}, in {launch}", drawing, caption, found)

    def __repr__(self) -> str:
        return "\n".join([self.alt, *(fault.message for fault in self.faults)])


def trace(kernel: Any, grid: Any, block: Any, *args: Any) -> Trace:
    """Run `kernel[grid, block](*args)` on Numba's simulator, with no GPU, and draw what it did.

    The arrays are NumPy's, and are written in place.
    """
    return Trace(run_traced(kernel, grid, block, args))


def _panel(found: Findings, name: str, kind: str) -> Canvas:
    array, is_shared = found.log.arrays[name], name in found.log.shared
    threads = defaultdict(set)
    for access in found.log.accesses:
        if (access.array, access.kind) == (name, kind) and not (is_shared and access.block):
            threads[access.element].add(access.thread)
    faulty = {k for fault in found.faults if fault.array == name for k in fault.elements}

    def cell(index: Index) -> Cell:
        element = int(np.ravel_multi_index(index, array.shape)) if index else 0
        who = sorted(threads[element])
        text = ",".join(map(str, who)) if len(who) < 3 else f"{who[0]} +{len(who) - 1}"
        if element in faulty:
            return Cell(f"✗{text}", theme.ALARM_FILL, theme.ALARM)
        if not who:
            return Cell("", theme.PAPER, theme.RULE)
        return Cell(text, theme.piece_colour(who[0] // found.block_size))

    window = window_on(array.shape, lambda index: [cell(index).label], tallest=300)
    title = heading(name, f"{brief(array.shape)} {VERBS[kind]}" + " (block 0)" * is_shared)
    return title.below(grid(window, cell), 4).below(window_note(window, array.size), 4)
