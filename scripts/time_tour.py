"""Times the tour in a fresh Jupyter kernel: cold, cold while `lab` compiles ahead, and warm.

Each cold run has an empty cache of kernels. Run it on a quiet machine.
"""

import os
import subprocess
import tempfile
import time
from contextlib import ExitStack

from nbclient import NotebookClient

from tensorglass.cli.classroom import compiling_in_background
from tensorglass.course import notebooks

# Seconds from `lab` to Run All: none at all, and about what a browser and a first paragraph take.
HEAD_STARTS = (0, 15)


def report(name: str, folder: str) -> None:
    book = notebooks.notebook(notebooks.TOUR)
    client = NotebookClient(book, timeout=600, resources={"metadata": {"path": folder}})
    client.reset_execution_trackers()
    seconds = []
    with client.setup_kernel(stderr=subprocess.DEVNULL):
        for place, cell in enumerate(book.cells):
            if cell.cell_type == "code":
                start = time.perf_counter()
                client.execute_cell(cell, place)
                seconds.append(time.perf_counter() - start)
    print(f"{name:38}{seconds[0]:12.2f}{sum(seconds[:2]):16.2f}{sum(seconds):12.1f}", flush=True)


if __name__ == "__main__":
    print(f"{'seconds':38}{'first cell':>12}{'first two':>16}{'whole tour':>12}")
    for head_start in (None, *HEAD_STARTS):
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            os.environ["NUMBA_CACHE_DIR"] = folder
            if head_start is None:
                report("cold", folder)
                report("warm", folder)
            else:
                stack.enter_context(compiling_in_background())
                time.sleep(head_start)
                report(f"cold, {head_start} s after lab began compiling", folder)
