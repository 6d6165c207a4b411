"""Builds notebooks/ from the lessons in toolkit/course/lessons. Name some to build only those."""

import sys
import time

from toolkit.course import notebooks, source

if __name__ == "__main__":
    for lesson in sys.argv[1:] or source.lessons():
        start = time.perf_counter()
        content = notebooks.as_bytes(notebooks.executed(notebooks.notebook(lesson)))
        (notebooks.shipped_folder() / f"{lesson}.ipynb").write_bytes(content)
        print(f"{lesson}: {len(content) // 1000} KB, {time.perf_counter() - start:.0f} s")
