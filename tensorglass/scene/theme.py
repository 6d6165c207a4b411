"""Every colour and size. Drawings use the light colours, and a dark page swaps in `DARK`."""

# In a column of 600 px, a drawing of the full ROOM still has 11 px for its smallest type.
WIDTH, MARGIN = 740, 20
ROOM = WIDTH - 2 * MARGIN  # the width that a drawing may take
TITLE, BODY, SMALL = 17, 14, 13  # font sizes
CELL_HEIGHT = 27
BOX_EDGE, FACE_RULE = 1.3, 0.7  # their thickness
# With its title, its buttons and its caption, a drawing this tall fits a window of 1024 by 768.
SCREEN = 560
SHARPNESS = 1.5  # stored pixels to each displayed one

PAPER, INK, MUTED, RULE, PLAIN = "#ffffff", "#1b1f27", "#59616e", "#b4bbc6", "#eceff3"
ACCENT, ALARM, ALARM_FILL = "#0059b3", "#b3261e", "#fbd9d3"

# Paul Tol's "light" scheme: made for dark text on it, and for colour-blind readers.
PIECES = ("#99ddff", "#eedd88", "#ffaabb", "#44bb99", "#ee8866", "#77aadd", "#bbcc33", "#dddddd")

VIOLET, TAN = "#c9b3f5", "#d8b68f"
SOLID = "#d5dbe4"  # a block that is no piece: PLAIN is too faint for so large a shape

# A fate is what a cast did to an element. Each has a sign as well as a colour. None is green, which
# would read as "fine".
FATES = {
    "exact": ("=", PLAIN),
    "rounded": ("≈", "#99ddff"),
    "overflowed": ("∞", "#ee8866"),
    "saturated": ("▲", "#eedd88"),
    "flushed": ("▼", VIOLET),
    "wrapped": ("↻", TAN),
    "undefined": ("?", "#ffaabb"),
}
BIT_FIELDS = {"sign": PIECES[2], "exponent": PIECES[1], "mantissa": PIECES[0], "value": PIECES[0]}

# The red, green and blue planes of a photograph.
CHANNELS = ("#ff9d94", "#8fdc9b", "#9cc2ff")

DARK = {
    PAPER: "#111111", INK: "#f2f4f7", MUTED: "#aab2bf", RULE: "#5b6370", PLAIN: "#2b3038",
    ACCENT: "#7db8ff", ALARM: "#ff9288", ALARM_FILL: "#54211d",
    VIOLET: "#5d3fa3", TAN: "#6f4f2a", SOLID: "#414956",
    **dict(zip(PIECES, (
        "#14688f", "#7a6710", "#96384f", "#14614b", "#96431f", "#31477f", "#505a0c", "#565656"
    ), strict=True)),
    **dict(zip(CHANNELS, ("#a3281e", "#1b6e2b", "#2350a8"), strict=True)),
}  # fmt: skip


def _mixed(colour: str, other: str, share: float) -> str:
    pairs = zip(bytes.fromhex(colour[1:]), bytes.fromhex(other[1:]), strict=True)
    return "#" + bytes(round(a + share * (b - a)) for a, b in pairs).hex()


# The top and the side of a block, by the colour of its front. It is lit from above.
SHADES = {
    front: (_mixed(front, "#ffffff", 0.42), _mixed(front, "#000000", 0.14))
    for front in (*PIECES, VIOLET, TAN, SOLID)
}
for _front, (_top, _side) in SHADES.items():
    DARK[_top] = _mixed(DARK[_front], "#ffffff", 0.2)
    DARK[_side] = _mixed(DARK[_front], "#000000", 0.28)


def corner_radius(width: float, height: float) -> float:
    return min(4, width / 4, height / 4)


def piece_colour(number: int) -> str:
    return PIECES[number % len(PIECES)]
