"""Draws which CUDA thread read and wrote which element."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

from tensorglass.cuda_trace.bank_drawing import bank_drawing
from tensorglass.cuda_trace.costs import with_moments
from tensorglass.cuda_trace.findings import Findings
from tensorglass.cuda_trace.records import WARP, Access, Extents, Log
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key, PlayStep, flow, note, table
from tensorglass.scene.grid import Cell, grid, heading
from tensorglass.scene.plain_tensor import window_note
from tensorglass.scene.window import Index, Window, window_on
from toolkit.errors import brief, counted

# These keep a picture to a page or two, and its HTML under a notebook's limit.
MOST_PANELS, MOST_STEPS = 6, 100
PANEL_HEIGHT = 300  # pixels
STRIP_HEIGHT, LARGE_ARRAY = 140, 256  # a few rows show the pattern in a large array with no fault
MOST_BEYOND = 4  # places drawn past each edge
MOST_MARKED = 5000  # faulty elements looked at, to choose the part of an array that is drawn
VERBS = {"read": "read by", "write": "written by", "atomic": "updated atomically by"}
ACTS = {"read": "read", "write": "write", "atomic": "update"}


class Panel(NamedTuple):
    """One array's reads or writes. `view` is the shape of a view that was overrun."""

    array: str
    kind: str
    view: Extents | None = None


def launch_drawing(found: Findings) -> Canvas:
    """The threads, what each of them touched, and what that cost."""
    if not found.log.arrays:
        return Canvas()
    touched: dict[Panel, dict[Index, set[int]]] = defaultdict(lambda: defaultdict(set))
    for access in found.log.accesses:
        for key in _cells(found.log, access):
            touched[key.tensor][key.at].add(access.thread)
    panels, shown = _chosen_panels(found, set(touched))

    # With no fault to point at, what shared memory costs is the point of the picture.
    costs_lead = bool(found.banks) and found.block_size >= WARP and not found.faults
    drawing = _costs(found) if costs_lead else Canvas()
    drawing.below(_threads(found), 12)
    drawing.below(flow(_panel(found, panel, touched[panel]) for panel in shown), 12)
    words = "A cell names its threads, and has its block's colour."
    if len(panels) > len(shown):
        words += f" Not drawn: {counted(len(panels) - len(shown), 'more panel')}."
    drawing.below(note(words), 6)
    _animate(found, drawing)
    return drawing if costs_lead else drawing.below(_costs(found), 10)


def _chosen_panels(found: Findings, touched: set[Panel]) -> tuple[list[Panel], list[Panel]]:
    """All that could be drawn, and those that are. An array with a fault is never left out."""
    faulty = {fault.array for fault in found.faults}
    names = [
        name
        for name, region in found.log.arrays.items()
        if name in faulty or region.space not in ("local", "constant")
    ]
    missed = {Panel(f.array, "write") for f in found.faults if f.kind == "never written"}
    panels = [panel for panel in touched | missed if panel.array in names]
    panels.sort(key=lambda p: (names.index(p.array), list(VERBS).index(p.kind), p.view or ()))
    shown = sorted(panels, key=lambda panel: panel.array not in faulty)[:MOST_PANELS]
    return panels, [panel for panel in panels if panel in shown]


def _costs(found: Findings) -> Canvas:
    """The banks at their busiest, a table for global memory, and one for shared memory."""
    canvas = Canvas()
    if found.worst_bank_loads:
        load = max(found.worst_bank_loads, key=lambda load: load.ways)
        if load.ways > 1 or found.block_size >= WARP:
            canvas.below(bank_drawing(found.log, load))
    in_global = [(t.array, t.kind, t.requests, t.transactions, t.fewest) for t in found.traffic]
    in_shared = [(b.array, b.kind, b.requests, b.passes, b.fewest) for b in found.banks]
    for unit, costs in (("32-byte transactions", in_global), ("bank passes", in_shared)):
        rows = [
            (array, kind, f"{cost / requests:.3g}", f"{fewest / requests:.3g}")
            for array, kind, requests, cost, fewest in costs[: 2 * MOST_PANELS]
        ]
        if rows:
            headings = "array", "access", f"{unit} per warp", "fewest possible"
            canvas.below(table(headings, rows, [theme.PLAIN] * len(rows)), 6)
    return canvas


def _cells(log: Log, access: Access) -> list[Key]:
    region, panel = log.arrays[access.array], Panel(access.array, access.kind)
    if access.element is None:
        axes = zip(access.place, access.shape, strict=True)
        place = tuple(k + n if -n <= k < 0 else k for k, n in axes)
        return [
            Key(panel if access.shape == region.shape else Panel(*panel[:2], access.shape), place)
        ]
    if access.block and region.is_shared:
        return []
    return [Key(panel, region.place_of(k)) for k in region.covered(access) if k < region.size]


def _threads(found: Findings) -> Canvas:
    """A cell for each thread, 16 to a row. Of more than four rows, the first three and the last."""
    size, count = found.block_size, found.blocks * found.block_size
    canvas = Canvas()
    acts: dict[int, list[str]] = defaultdict(list)
    for a in found.log.accesses:
        if len(acts[a.thread]) < 5:
            acts[a.thread].append(f"{a.verb} {a.array}{list(a.place)}")
    across, width = WARP // 2, 42 if count > 100 else 30
    shown = (
        range(count) if count <= 4 * across else [*range(3 * across), *range(count - across, count)]
    )
    for k, thread in enumerate(shown):
        x, y = k % across * width, k // across * theme.CELL_HEIGHT
        key, block = Key("thread", thread), thread // size
        canvas.cell(x, y, width, str(thread), theme.piece_colour(block), key=key, size=theme.SMALL)
        did = ", ".join(acts[thread][:4]) or "touches no memory"
        more = ", and more" if len(acts[thread]) > 4 else ""
        canvas.notes[key] = (
            f"Thread {thread}, number {thread % size} in block {block}, {did}{more}."
        )
    detail = "coloured by block" if len(shown) == count else f"{len(shown)} of {count:,}"
    return heading("threads", detail).below(canvas, 4)


def _panel(found: Findings, panel: Panel, threads: dict[Index, set[int]]) -> Canvas:
    """One array, with the `threads` that touched each of its cells."""
    region, notes = found.log.arrays[panel.array], {}
    shape = panel.view or region.shape
    if region.space == "dynamic" and not panel.view and all(0 <= k < shape[0] for (k,) in threads):
        shape = (found.log.reach(panel.array),)
    at_fault = [f.elements for f in found.faults if f.array == panel.array and not panel.view]
    faulty = set().union(*at_fault)
    marked = {region.place_of(element) for element in sorted(faulty)[:MOST_MARKED]}

    def cell(index: Index) -> Cell:
        who, key = sorted(threads.get(index, ())), Key(panel, index)
        text = ",".join(map(str, who)) if len(who) < 3 else f"{who[0]} +{len(who) - 1}"
        is_beyond = not all(0 <= k < n for k, n in zip(index, shape, strict=True))
        if who:
            where = ", past the edge," if is_beyond else ""
            by = f"thread {who[0]}" if len(who) == 1 else f"threads {brief(who)[1:-1]}"
            notes[key] = f"{panel.array}{list(index)}{where} is {VERBS[panel.kind]} {by}."
        if is_beyond:
            return Cell(f"✗{text}", theme.PAPER, theme.ALARM, key) if who else Cell("", theme.PAPER)
        if index in marked:
            return Cell(f"✗{text}", theme.ALARM_FILL, theme.ALARM, key)
        if not who:
            return Cell("", theme.PAPER, theme.RULE)
        return Cell(text, theme.piece_colour(who[0] // found.block_size), key=key)

    has_fault = any(fault.array == panel.array for fault in found.faults)
    height = PANEL_HEIGHT if has_fault or region.size <= LARGE_ARRAY else STRIP_HEIGHT
    inside, window = _windows(shape, list(threads), min(marked, default=None), cell, height)
    owner = " shared in block 0," if region.is_shared else ""
    detail = f"{brief(shape)}{owner} {VERBS[panel.kind]}"
    canvas = heading(f"a view of {panel.array}" if panel.view else panel.array, detail)
    notes.clear()  # of cells that were only measured
    canvas.below(grid(window, cell), 4).below(
        window_note(inside, region._replace(shape=shape).size), 4
    )
    if inside.shown != window.shown:
        canvas.below(note("Hollow red cells lie past the edge."), 2)
    canvas.notes.update(notes.items())
    return canvas


def _windows(
    shape: Extents,
    places: list[Index],
    focus: Index | None,
    cell: Callable[[Index], Cell],
    height: int,
) -> tuple[Window, Window]:
    """What fits of the array; and that with the first few places past each edge."""
    beyond = [
        sorted({place[axis] for place in places if not 0 <= place[axis] < n}, key=abs)[:MOST_BEYOND]
        for axis, n in enumerate(shape)
    ]

    def real(axis: int, k: int) -> int:
        return k if k < shape[axis] else beyond[axis][k - shape[axis]]

    axis = max(range(len(shape)), key=lambda k: (len(beyond[k]), k), default=None)
    padded = [n + len(extra) for n, extra in zip(shape, beyond, strict=True)]
    wanted = [] if axis is None else [*range(max(shape[axis] - 1, 0), padded[axis])]
    if focus and axis is not None:
        wanted.append(focus[axis])

    def labels(at: Index) -> list[str]:
        index = tuple(map(real, range(len(at)), at))
        is_far = index[-1:] != at[-1:]  # then its position, above it, may need more room
        return [cell(index).label, str(index[-1]) if is_far else ""]

    window = window_on(padded, labels, axis, wanted, height)
    shown = [sorted(real(axis, k) for k in each) for axis, each in enumerate(window.shown)]
    inside = [[k for k in each if 0 <= k < n] for each, n in zip(shown, shape, strict=True)]
    return replace(window, shown=tuple(inside)), replace(window, shown=tuple(shown))


def _animate(found: Findings, drawing: Canvas) -> None:
    """Links, and Play: block by block, with the threads of a block in step."""
    moments: dict[Hashable, list[tuple[Access, Key]]] = defaultdict(list)
    depths: dict[Hashable, int] = defaultdict(int)  # the most accesses that a thread had made
    made: dict[int, int] = defaultdict(int)
    links: dict[tuple[Key, Key], None] = {}
    for access, moment in with_moments(found.log):
        made[access.thread] += 1
        thread = Key("thread", access.thread)
        drawn = [key for key in _cells(found.log, access) if key in drawing.notes]
        for key in drawn:
            moments[moment].append((access, key))
            depths[moment] = max(depths[moment], made[access.thread])
            if thread in drawing.notes:
                links[(key, thread) if access.kind == "read" else (thread, key)] = None
    drawing.links += links

    def when(moment: Hashable) -> tuple[int, int, int]:
        first, _ = moments[moment][0]
        return first.block, first.phase, depths[moment]

    order = sorted(moments, key=when)
    for moment in order[:MOST_STEPS]:
        first = moments[moment][0][0]
        pairs = [(Key("thread", a.thread), key) for a, key in moments[moment]]
        after = f", after {counted(first.phase, 'barrier')}" if first.phase else ""
        words = (
            f"Block {first.block}{after}: threads {ACTS[first.kind]} {first.array} at {first.site}."
        )
        moves = [(thread, key) for thread, key in pairs if thread in drawing.notes]
        drawing.steps.append(
            PlayStep(words, moves, [*dict.fromkeys(key for pair in pairs for key in pair)])
        )
    if len(order) > MOST_STEPS:
        drawing.steps.append(PlayStep(f"The other {len(order) - MOST_STEPS:,} steps are left out."))
