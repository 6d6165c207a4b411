"""Starts JupyterHub with docs/jupyterhub_config.py, and has a class run one lesson at once.

    /opt/tensorglass/bin/python scripts/try_hub.py [--students 20] [--lesson 02_split]

Install as docs/jupyterhub.md says, and run this as root on a machine that you can throw away. It
makes an account for each student, and removes them at the end. Each student signs in with a
password, waits for their own server, and runs the solved lesson there, cell by cell.
"""

import argparse
import json
import os
import secrets
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
import requests
import websocket

from tensorglass.course import notebooks

CONFIG = Path(__file__).resolve().parents[1] / "docs" / "jupyterhub_config.py"
HUB = "http://127.0.0.1:8000"
PATIENCE = 600  # seconds, for any one thing


class Outcome(NamedTuple):
    seconds_to_start: float
    seconds_for_lesson: float
    errors: list[str]


@contextmanager
def account(name: str, password: str) -> Iterator[None]:
    """useradd fails if the name is taken, so only accounts that were made here are removed."""
    subprocess.run(["useradd", "--create-home", "--groups", "students", name], check=True)
    try:
        subprocess.run(["chpasswd"], input=f"{name}:{password}", text=True, check=True)
        yield
    finally:
        subprocess.run(["userdel", "--remove", "--force", name], capture_output=True)


@contextmanager
def hub(log: Path) -> Iterator[None]:
    path = {"PATH": f"/opt/tensorglass/bin:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder, log.open("w") as file:
        process = subprocess.Popen(
            ["jupyterhub", "-f", CONFIG],
            cwd=folder,
            env=os.environ | path,
            stdout=file,
            stderr=file,
        )
        try:
            wait_for(requests.Session(), f"{HUB}/hub/health")
            yield
        finally:
            process.terminate()
            process.wait()


def wait_for(session: requests.Session, address: str) -> None:
    """Until the page itself answers, and not the hub's "starting" page in its place."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(requests.ConnectionError):
            answer = session.get(address)
            if answer.ok and answer.url.startswith(address):
                return
        time.sleep(1)
    raise TimeoutError(address)


class Student:
    """Does what a browser would."""

    def __init__(self, name: str, password: str) -> None:
        self.name, self.password = name, password
        self.session, self.server = requests.Session(), f"{HUB}/user/{name}"

    def sign_in(self) -> None:
        self.session.get(f"{HUB}/hub/login")
        form = {"username": self.name, "password": self.password}
        self.session.post(f"{HUB}/hub/login", form | {"_xsrf": self.session.cookies["_xsrf"]})
        wait_for(self.session, f"{self.server}/lab")
        token = self.session.cookies.get("_xsrf", path=f"/user/{self.name}/")
        self.session.headers["X-XSRFToken"] = token

    def run(self, lesson: str, cells: list[str]) -> list[str]:
        """Open the student's own copy, and run `cells` in its kernel. Returns their errors."""
        path = f"tensorglass-lessons/{lesson}.ipynb"
        self.session.get(f"{self.server}/api/contents/{path}").raise_for_status()
        opened = {"path": path, "type": "notebook", "kernel": {"name": "python3"}}
        kernel = self.session.post(f"{self.server}/api/sessions", json=opened).json()["kernel"]
        address = f"{self.server}/api/kernels/{kernel['id']}/channels"
        headers = self.session.prepare_request(requests.Request("GET", address)).headers
        channels = websocket.create_connection(
            address.replace("http", "ws", 1), PATIENCE, cookie=headers["Cookie"]
        )
        return [error for cell in cells if (error := execute(channels, cell))]


def execute(channels: websocket.WebSocket, code: str) -> str:
    """Run one cell, and give its error if it has one."""
    header = {"msg_id": secrets.token_hex(), "msg_type": "execute_request", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    channels.send(json.dumps(request | {"content": {"code": code, "silent": False}}))
    while True:
        message = channels.recv()
        if isinstance(message, str):
            reply = json.loads(message)
            is_ours = reply["parent_header"].get("msg_id") == header["msg_id"]
            if is_ours and reply["msg_type"] == "execute_reply":
                return reply["content"].get("evalue", "") or reply["content"].get("ename", "")


def megabytes(names: list[str]) -> float:
    """What these users' processes hold. A shared page is divided among those that share it."""
    total = 0
    for process in psutil.process_iter(["username"]):
        if process.info["username"] in names:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--students", type=int, default=20)
    parser.add_argument("--lesson", default="02_split")
    parser.add_argument("--log", type=Path, default=Path(tempfile.gettempdir(), "hub.log"))
    options = parser.parse_args()
    solved = notebooks.made(options.lesson, "solved").cells
    cells = ["%env TENSORGLASS_STRICT=1", *(c.source for c in solved if c.cell_type == "code")]
    names, password = [f"trial{k:02}" for k in range(options.students)], secrets.token_hex()
    together = threading.Barrier(options.students, timeout=PATIENCE)

    def attend(name: str) -> Outcome:
        student, began = Student(name, password), time.monotonic()
        student.sign_in()
        started = time.monotonic() - began
        together.wait()
        began = time.monotonic()
        errors = student.run(options.lesson, cells)
        return Outcome(started, time.monotonic() - began, errors)

    with ExitStack() as stack:
        for name in names:
            stack.enter_context(account(name, password))
        stack.enter_context(hub(options.log))
        pool = stack.enter_context(ThreadPoolExecutor(options.students))
        attending, peak = [pool.submit(attend, name) for name in names], 0.0
        while not all(future.done() for future in attending):
            time.sleep(5)
            peak = max(peak, megabytes(names))
        starts, lessons, errors = zip(*(future.result() for future in attending), strict=True)
        compiled = sum(len(list(Path(f"~{name}").expanduser().rglob("*.nbc"))) for name in names)
    print(f"{len(names)} students ran {options.lesson}, on {psutil.cpu_count()} cores.")
    print(f"Signing in and starting: median {median(starts):.0f} s, slowest {max(starts):.0f} s.")
    print(f"The whole lesson: median {median(lessons):.0f} s, slowest {max(lessons):.0f} s.")
    print(f"Peak memory: {peak / len(names):.0f} MB for each student.")
    print(f"Kernels that students compiled and kept for themselves: {compiled}.")
    print(f"Cells that failed: {sum(map(len, errors))}.", *set().union(*errors), sep="\n")
    return int(any(errors))


if __name__ == "__main__":
    raise SystemExit(main())
