"""`tk.trace`: a kernel's faults, above the drawing of its launch."""

from collections.abc import Callable

from tensorglass.cuda_trace.drawing import MOST_PANELS, launch_drawing
from tensorglass.cuda_trace.findings import Findings, run_traced
from tensorglass.cuda_trace.records import Extents
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, paragraph
from tensorglass.scene.picture import Picture
from toolkit.errors import counted


class Trace(Picture):
    """A picture with the kernel's `faults`, its memory `traffic`, and all of its `accesses`."""

    def __init__(self, found: Findings) -> None:
        self.faults, self.traffic, self.accesses = found.faults, found.traffic, found.log.accesses
        drawing = Canvas()
        for fault in self.faults[:MOST_PANELS]:
            drawing.below(paragraph(f"✗ {fault.message[:500]}", colour=theme.ALARM), 4)
        launch = f"{counted(found.blocks, 'block')} of {counted(found.block_size, 'thread')}"
        drawing.below(launch_drawing(found), 12)
        super().__init__(f"{found.name}, in {launch}", drawing, _caption(found), found)

    def __repr__(self) -> str:
        return "\n".join([self.alt, *(fault.message for fault in self.faults)])


def trace(
    kernel: Callable[..., object],
    grid: int | Extents,
    block: int | Extents,
    *args: object,
    shared_bytes: int | None = None,
) -> Trace:
    """Compile `kernel[grid, block](*args)` and run it thread by thread, with no GPU, and draw it.

    The arrays are NumPy's, and are written in place. `shared_bytes` is the launch's dynamic shared
    memory. Without it the kernel gets all that is free, and the caption says how much it used.
    """
    return Trace(run_traced(kernel, grid, block, args, shared_bytes))


def _caption(found: Findings) -> str:
    kinds = ", ".join(dict.fromkeys(fault.kind for fault in found.faults))
    caption = f"Found: {kinds}." if kinds else "No faults found."
    log = found.log
    if sizes := [log.reach(n) * x.itemsize for n, x in log.arrays.items() if x.space == "dynamic"]:
        caption += f" It uses {counted(max(sizes), 'byte')} of dynamic shared memory."
    return caption
