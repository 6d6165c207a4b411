"""Runs `python -m MODULE` as a child that ends when this process does, however that ends."""

import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

POLL_SECONDS = 0.5
GRACE_SECONDS = 20  # for Jupyter to stop its kernels


@contextmanager
def child(module: str, *arguments: str, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """It is stopped on the way out. If this process is killed outright, it stops itself."""
    # By its path, so that the child does not load this package, and NumPy with it.
    command = [sys.executable, "-P", __file__, str(os.getpid()), module, *arguments]
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            process.kill()


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Turn `kill`, or a closed terminal, into an ordinary exit, so that children are stopped."""

    def leave(number: int, _: object) -> None:
        raise SystemExit(128 + number)  # the shell's code for a death by that signal

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so.
    handled = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


def _stop_after(parent_id: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_id)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    _, parent_id, *sys.argv = sys.argv
    threading.Thread(target=_stop_after, args=[int(parent_id)], daemon=True).start()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
