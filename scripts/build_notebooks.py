"""Builds notebooks/ from tensorglass/course/lessons. Name some lessons to build only those."""

import contextlib
import sys
import tempfile
import time

from tensorglass.course import notebooks, source
from tensorglass.files import write_whole

if __name__ == "__main__":
    for lesson in sys.argv[1:] or source.lessons():
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty):  # nobody's progress
            content = notebooks.as_bytes(notebooks.executed(notebooks.notebook(lesson)))
        write_whole(notebooks.shipped_folder() / f"{lesson}.ipynb", content)
        print(f"{lesson}: {len(content) // 1000} KB, {time.perf_counter() - start:.0f} s")
