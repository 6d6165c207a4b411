"""Draws which CUDA thread read and wrote which element."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tensorglass.cuda_trace.faults import with_turns
from tensorglass.cuda_trace.findings import Findings
from tensorglass.cuda_trace.records import WARP, Access, Extents, Log
from tensorglass.scene import theme
from tensorglass.scene.canvas import Canvas, Key, PlayStep, flow, note, table
from tensorglass.scene.grid import Cell, grid, heading
from tensorglass.scene.plain_tensor import window_note
from tensorglass.scene.window import Index, Window, window_on
from toolkit.errors import brief, counted

MOST_PANELS, MOST_STEPS, MOST_BEYOND = 6, 100, 4
VERBS = {"read": "read by", "write": "written by", "atomic": "updated atomically by"}
ACTS = {"read": "read", "write": "write", "atomic": "update"}

Moment = tuple[int, int, int, str, str, int]  # block, phase, instruction, array, kind and turn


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
    faulty = {fault.array for fault in found.faults}
    order = [
        name
        for name, region in found.log.arrays.items()
        if name in faulty or region.space not in ("local", "constant")
    ]
    missed = {Panel(f.array, "write") for f in found.faults if f.kind == "never written"}
    panels = [panel for panel in {*touched, *missed} if panel.array in order]
    panels.sort(key=lambda p: (order.index(p.array), list(VERBS).index(p.kind), p.view or ()))
    shown = sorted(panels, key=lambda panel: panel.array not in faulty)[:MOST_PANELS]

    drawing = _threads(found)
    drawing.below(flow(_panel(found, p, touched[p]) for p in panels if p in shown), 12)
    words = "A cell names its threads, and has its block's colour."
    if len(panels) > len(shown):
        words += f" Not drawn: {counted(len(panels) - len(shown), 'more panel')}."
    drawing.below(note(words), 6)
    _animate(found, drawing)
    rows = [
        (t.array, t.kind, f"{t.transactions / t.requests:.3g}", f"{t.fewest / t.requests:.3g}")
        for t in found.traffic[: 2 * MOST_PANELS]
    ]
    headings = "array", "access", "32-byte transactions per warp", "fewest possible"
    return drawing.below(table(headings, rows, [theme.PLAIN] * len(rows)) if rows else Canvas(), 10)


def _cells(log: Log, access: Access) -> list[Key]:
    region, panel = log.arrays[access.array], Panel(access.array, access.kind)
    if access.element is None:
        axes = zip(access.place, access.shape, strict=True)
        place = tuple(k + n if -n <= k < 0 else k for k, n in axes)
        return [
            Key(panel if access.shape == region.shape else Panel(*panel[:2], access.shape), place)
        ]
    if access.block and region.space in ("shared", "dynamic"):
        return []
    return [Key(panel, region.place_of(k)) for k in region.covered(access) if k < region.size]


def _threads(found: Findings) -> Canvas:
    size, count = found.block_size, found.blocks * found.block_size
    canvas = Canvas()
    acts: dict[int, list[str]] = defaultdict(list)
    for a in found.log.accesses:
        if len(acts[a.thread]) < 5:
            acts[a.thread].append(f"{ACTS[a.kind]}s {a.array}{list(a.place)}")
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
    region, notes = found.log.arrays[panel.array], {}
    shape = panel.view or region.shape
    if region.space == "dynamic" and not panel.view and all(0 <= k < shape[0] for (k,) in threads):
        shape = (found.log.reach(panel.array),)
    at_fault = [f.elements for f in found.faults if f.array == panel.array and not panel.view]
    faulty = set().union(*at_fault)
    marked = {region.place_of(element) for element in sorted(faulty)[:5000]}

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

    inside, window = _windows(shape, list(threads), min(marked, default=None), cell)
    owner = " shared in block 0," if region.space in ("shared", "dynamic") else ""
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
    shape: Extents, places: list[Index], focus: Index | None, cell: Callable[[Index], Cell]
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

    window = window_on(padded, labels, axis, wanted, 300)
    shown = [sorted(real(axis, k) for k in each) for axis, each in enumerate(window.shown)]
    inside = [[k for k in each if 0 <= k < n] for each, n in zip(shown, shape, strict=True)]
    return replace(window, shown=tuple(inside)), replace(window, shown=tuple(shown))


def _animate(found: Findings, drawing: Canvas) -> None:
    """Links, and Play: block by block, with the threads of a block in step."""
    moments: dict[Moment, list[tuple[Access, Key]]] = defaultdict(list)
    depths: dict[Moment, int] = defaultdict(int)
    progress: dict[int, int] = defaultdict(int)
    links: dict[tuple[Key, Key], None] = {}
    for a, turn in with_turns(found.log):
        progress[a.thread] += 1
        thread = Key("thread", a.thread)
        for key in filter(drawing.notes.__contains__, _cells(found.log, a)):
            moment = a.block, a.phase, a.instruction, a.array, a.kind, turn
            moments[moment].append((a, key))
            depths[moment] = max(depths[moment], progress[a.thread])
            if thread in drawing.notes:
                links[(key, thread) if a.kind == "read" else (thread, key)] = None
    drawing.links += links
    order = sorted(moments, key=lambda moment: (moment[:2], depths[moment]))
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
