"""Every colour and size. Pictures bring their own paper, so they read on light and dark pages."""

WIDTH, MARGIN = 880, 20
ROOM = WIDTH - 2 * MARGIN
TITLE, BODY, SMALL = 17, 14, 12
CELL_HEIGHT = 27

PAPER, INK, MUTED, RULE, PLAIN = "#ffffff", "#1b1f27", "#59616e", "#b4bbc6", "#eceff3"
ACCENT, ALARM, ALARM_FILL = "#0059b3", "#b3261e", "#fbd9d3"

# Paul Tol's "light" scheme: made for dark text on it, and for colour-blind readers.
PIECES = ("#99ddff", "#eedd88", "#ffaabb", "#44bb99", "#ee8866", "#77aadd", "#bbcc33", "#dddddd")

# A fate has a sign as well as a colour.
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


def piece_colour(number: int) -> str:
    return PIECES[number % len(PIECES)]
