"""Builds notebooks/ from tensorglass/course/lessons. Name some lessons to build only those."""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

from tensorglass.course import notebooks, source
from tensorglass.files import write_whole

FOLDER = Path(__file__).resolve().parents[1] / "notebooks"

if __name__ == "__main__":
    for lesson in sys.argv[1:] or source.lessons():
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty):  # nobody's progress
            book = notebooks.executed(notebooks.notebook(lesson))
        content = notebooks.as_bytes(book)
        write_whole(FOLDER / f"{lesson}.ipynb", content)
        if lesson == notebooks.TOUR:
            stills = json.dumps(notebooks.stills_in(book), indent=1, sort_keys=True)
            write_whole(notebooks.TOUR_STILLS, f"{stills}\n".encode())
        print(f"{lesson}: {len(content) // 1000} KB, {time.perf_counter() - start:.0f} s")
