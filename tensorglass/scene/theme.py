"""Every colour and size. Drawings use the light colours, and a dark page swaps in `DARK`."""

# In a column of 600 px, a drawing of the full ROOM still has 11 px for its smallest type.
WIDTH, MARGIN = 740, 20
ROOM = WIDTH - 2 * MARGIN  # the width that a drawing may take
TITLE, BODY, SMALL = 17, 14, 13  # font sizes
CELL_HEIGHT = 27
BOX_EDGE = 1.3  # its thickness
SHARPNESS = 1.5  # stored pixels to each displayed one

PAPER, INK, MUTED, RULE, PLAIN = "#ffffff", "#1b1f27", "#59616e", "#b4bbc6", "#eceff3"
ACCENT, ALARM, ALARM_FILL = "#0059b3", "#b3261e", "#fbd9d3"

# Paul Tol's "light" scheme: made for dark text on it, and for colour-blind readers.
PIECES = ("#99ddff", "#eedd88", "#ffaabb", "#44bb99", "#ee8866", "#77aadd", "#bbcc33", "#dddddd")

# A fate is what a cast did to an element. Each has a sign as well as a colour.
FATES = {
    "exact": ("=", PLAIN),
    "rounded": ("≈", "#99ddff"),
    "overflowed": ("∞", "#ee8866"),
    "saturated": ("▲", "#eedd88"),
    "flushed": ("▼", "#44bb99"),
    "wrapped": ("↻", "#bbcc33"),
    "undefined": ("?", "#ffaabb"),
}
BIT_FIELDS = {"sign": PIECES[2], "exponent": PIECES[1], "mantissa": PIECES[0], "value": PIECES[0]}
SLOT_STATES = {"free": PAPER, "filling": PIECES[1], "ready": PIECES[0], "in use": PIECES[3]}

# The red, green and blue planes of a photograph.
CHANNELS = ("#ff9d94", "#8fdc9b", "#9cc2ff")

DARK = {
    PAPER: "#111111", INK: "#f2f4f7", MUTED: "#aab2bf", RULE: "#5b6370", PLAIN: "#2b3038",
    ACCENT: "#7db8ff", ALARM: "#ff9288", ALARM_FILL: "#54211d",
    **dict(zip(PIECES, (
        "#14688f", "#7a6710", "#96384f", "#14614b", "#96431f", "#31477f", "#505a0c", "#565656"
    ), strict=True)),
    **dict(zip(CHANNELS, ("#a3281e", "#1b6e2b", "#2350a8"), strict=True)),
}  # fmt: skip


def corner_radius(width: float, height: float) -> float:
    return min(4, width / 4, height / 4)


def piece_colour(number: int) -> str:
    return PIECES[number % len(PIECES)]
