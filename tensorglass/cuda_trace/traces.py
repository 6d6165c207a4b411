"""`tk.trace`: a kernel's faults, above the drawing of its launch."""

from collections.abc import Callable

from tensorglass.cuda_trace.drawing import launch_drawing
from tensorglass.cuda_trace.findings import Findings, run_traced
from tensorglass.cuda_trace.records import Extents
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, paragraph
from tensorglass.scene.picture import Picture
from toolkit.errors import counted

MOST_REMARKS, LONGEST_REMARK = 6, 600  # in the picture; the text form has them all


class Trace(Picture):
    """A picture with the kernel's `faults`, `notes`, `traffic`, `banks` and `accesses`."""

    def __init__(self, found: Findings) -> None:
        self.faults, self.notes, self.accesses = found.faults, found.notes, found.log.accesses
        self.traffic, self.banks = found.traffic, found.banks
        drawing = Canvas()
        for fault in self.faults[:MOST_REMARKS]:
            drawing.below(paragraph(f"✗ {fault.message[:LONGEST_REMARK]}", colour=theme.ALARM), 4)
        for note in self.notes[:MOST_REMARKS]:
            drawing.below(paragraph(f"Note: {note[:LONGEST_REMARK]}"), 4)
        launch = f"{counted(found.blocks, 'block')} of {counted(found.block_size, 'thread')}"
        drawing.below(launch_drawing(found), 12)
        super().__init__(f"{found.name}, in {launch}", drawing, _caption(found), found)

    def __repr__(self) -> str:
        faults = [fault.message for fault in self.faults]
        return "\n".join([self.alt, *faults, *(f"Note: {note}" for note in self.notes)])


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
    dynamic = {name: x for name, x in found.log.arrays.items() if x.space == "dynamic"}
    if sizes := [found.log.reach(name) * region.itemsize for name, region in dynamic.items()]:
        caption += f" It uses {counted(max(sizes), 'byte')} of dynamic shared memory."
    return caption
