"""A benchmark's timings, as tables and as a plot."""

from dataclasses import dataclass
from math import log2
from statistics import geometric_mean, median
from typing import NamedTuple

from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, note
from tensorglass.scene.charts import LogAxis
from tensorglass.scene.picture import Picture
from toolkit.tables import Document, Report, Table

OURS, YOURS, COPY = "Tensorglass", "your function", "plain copy"
CAST = "plain cast"
# A peer that multiplies by a rounded reciprocal moves this share of near ties, and is still timed.
MOST_NEAR_TIES = 1e-3


class Timing(NamedTuple):
    """In seconds."""

    preallocated: float
    fresh: float
    compile: float  # what the first call took beyond a warm one


@dataclass(frozen=True, repr=False)
class Results(Report):
    """`timings[case][contender]`. A peer is absent where it cannot do a case, or gets it wrong."""

    timings: dict[str, dict[str, Timing]]
    setting: str

    def speedup(self, case: str, outputs: str = "preallocated", who: str = OURS) -> float | None:
        """The fastest peer's time over ours."""
        times = {name: getattr(timing, outputs) for name, timing in self.timings[case].items()}
        peers = [time for name, time in times.items() if name not in (OURS, YOURS, COPY)]
        return min(peers) / times[who] if peers else None

    def summary(self, outputs: str = "preallocated") -> str:
        ratios = {case: ratio for case in self.timings if (ratio := self.speedup(case, outputs))}
        if not ratios:
            return "No peer could do these cases."
        if len(ratios) == 1:
            ((case, ratio),) = ratios.items()
            words = f"With {outputs} outputs, Tensorglass runs at {ratio:.2f}x the fastest peer"
            if YOURS in self.timings[case]:
                words += f", and your function at {self.speedup(case, outputs, YOURS):.2f}x"
            return f"{words}."
        worst = min(ratios, key=lambda case: ratios[case])
        return (
            f"With {outputs} outputs, the geometric mean over the fastest peer is "
            f"{geometric_mean(ratios.values()):.2f}x, and the median "
            f"{median(ratios.values()):.2f}x. The lowest is {ratios[worst]:.2f}x ({worst})."
        )

    def table(self, outputs: str) -> Table:
        names = list(dict.fromkeys(name for row in self.timings.values() for name in row))
        names.sort(key=lambda name: name == COPY)
        rows = []
        for case, row in self.timings.items():
            times = [f"{getattr(row[n], outputs) * 1e3:.3g}" if n in row else "-" for n in names]
            ratio = self.speedup(case, outputs)
            rows.append([case, *times, f"{ratio:.2f}x" if ratio else "-"])
            if outputs == "preallocated":  # a fresh copy's time says more of the allocator
                rows[-1] += (
                    f"{row[COPY].preallocated / row[OURS].preallocated:.0%}",
                    f"{row[OURS].compile:.1f}",
                )
        more = ["over best peer", "of copy speed", "compile, s"]
        return Table([f"{outputs}, ms", *names, *more][: len(rows[0])], rows)

    def document(self) -> Document:
        kinds = ("preallocated", "fresh")
        return [self.setting, *(part for k in kinds for part in (self.table(k), self.summary(k)))]

    def plot(self) -> Picture:
        """Each contender's time with preallocated outputs, on one logarithmic scale."""
        times = [t.preallocated for row in self.timings.values() for t in row.values()]
        drawing, y, left = Canvas(), 0.0, 300
        # It starts an octave below the fastest, which then has a bar too.
        axis = LogAxis(log2(min(times)) - 1, log2(max(times)), 0, theme.ROOM - left - 70)
        for case, row in self.timings.items():
            drawing.text(0, y + 8, case, face="bold", room=190)
            for name, timing in row.items():
                length = axis.pixel(log2(timing.preallocated))
                fill = {OURS: theme.ACCENT, YOURS: theme.PIECES[4], COPY: theme.PLAIN}
                drawing.text(left - 6, y + 8, name, theme.SMALL, align=1)
                drawing.add(Box(left, y + 2, length, 12, fill.get(name, theme.RULE)))
                drawing.text(
                    left + length + 6, y + 8, f"{timing.preallocated * 1e3:.3g} ms", theme.SMALL
                )
                y += 15
            y += 10
        drawing.below(note(f"Shorter is faster; the scale is logarithmic. {self.setting}"), 8)
        return Picture("Time for one call", drawing, self.summary(), self)
