"""Draws how one warp's access falls on the 32 banks of shared memory."""

from tensorglass.cuda_trace.costs import BANKS, BankLoad
from tensorglass.cuda_trace.records import Log
from tensorglass.scene import theme
from tensorglass.scene.canvas import Box, Canvas, Key, note
from tensorglass.scene.grid import heading

BANK_WIDTH = 21.5  # so that 32 of them fit the page
TALLEST_PILE, TALLEST_WORD = 96, 12


def bank_drawing(log: Log, load: BankLoad) -> Canvas:
    """A pile on each bank, of the words that it must give one after another."""
    access, piles = load.first, Canvas()
    word_height = min(TALLEST_WORD, TALLEST_PILE / load.ways)
    floor = 18 + load.ways * word_height
    for bank in range(BANKS):
        words, key = load.banks.get(bank, {}), Key("bank", bank)
        left, middle = bank * BANK_WIDTH, (bank + 0.5) * BANK_WIDTH - 1
        colour = theme.ALARM if len(words) > 1 else theme.ACCENT
        for level in range(1, len(words) + 1):
            top = floor - level * word_height
            piles.add(Box(left, top, BANK_WIDTH - 2, word_height - 1, colour, key=key))
        if words:
            above = floor - len(words) * word_height - 9
            piles.text(middle, above, str(len(words)), theme.SMALL, colour, align=0.5, key=key)
        piles.add(Box(left, floor, BANK_WIDTH - 2, 20, theme.PLAIN, key=key))
        piles.text(middle, floor + 10, str(bank), theme.SMALL, theme.MUTED, align=0.5, key=key)
        places = [log.spelled(first.array, first.element) for first, *_ in words.values()]
        listed = ", ".join(places if len(places) <= 4 else [*places[:3], "…", places[-1]])
        piles.notes[key] = f"Bank {bank} is asked for {listed or 'nothing'}."
    title = heading("banks", f"as a warp {access.verb} {access.array} at line {access.line}")
    passes = "1 pass" if load.ways == 1 else f"{load.ways} passes"
    key_words = f"Each bank gives one word in a pass, so the tallest pile sets the time: {passes}."
    return title.below(piles, 2).below(note(key_words), 4)
