"""Time and peak memory of `tk.load_weights`, reading every tensor of a checkpoint once.

Usage: read_weights.py CHECKPOINT [COPIES]. With COPIES, it reads a scratch model that has each of
the checkpoint's tensors that many times. Linux and macOS only.
"""

import resource
import subprocess
import sys
import tempfile
import time

from safetensors.numpy import save_file

import toolkit as tk


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak / 1e3


def read_all(path: str) -> None:
    load_weights = tk.load_weights  # so that its imports are not counted
    before, start = peak_megabytes(), time.perf_counter()
    weights = load_weights(path)
    sizes = [weights[name].nbytes / 1e6 for name in weights]
    print(
        f"{sum(sizes):,.0f} MB in {time.perf_counter() - start:.1f} s. The largest tensor has "
        f"{max(sizes):,.0f} MB, and peak memory grew by {peak_megabytes() - before:,.0f} MB."
    )


def write_copies(path: str, copies: int, folder: str) -> None:
    tensors = dict(tk.load_weights(path))
    for k in range(1, copies + 1):
        shard = {f"copy{k}.{name}": x for name, x in tensors.items()}
        save_file(shard, f"{folder}/model-{k:05}-of-{copies:05}.safetensors")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [path]:
            read_all(path)
        case [path, copies]:
            # Another process writes them, since a process's peak never falls.
            with tempfile.TemporaryDirectory() as folder:
                subprocess.run([sys.executable, __file__, path, copies, folder], check=True)
                read_all(folder)
        case [path, copies, folder]:
            write_copies(path, int(copies), folder)
        case _:
            sys.exit(__doc__)
