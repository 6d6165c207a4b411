"""Tries an installed copy from an empty folder, as a new user would. Run it with that Python."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASES = {"c1ccea2": 11, "0dd6979": 13}  # with how many solved notebooks each has
COMMAND = str(Path(sys.executable).with_name("tensorglass"))
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def try_lab(place: Path) -> None:
    runtime = place / "runtime"
    environment = os.environ | {"JUPYTER_RUNTIME_DIR": str(runtime)}
    with subprocess.Popen([COMMAND, "lab", "--no-browser"], cwd=place, env=environment) as lab:
        while not (found := [p for p in runtime.glob("jpserver-*.json") if p.stat().st_size]):
            assert lab.poll() is None, "JupyterLab did not start"
            time.sleep(0.2)
        server = json.loads(found[0].read_text())
        try:
            assert server["token"] and server["hostname"] in ("localhost", "127.0.0.1")
            address = f"{server['url']}api/contents/00_tour.ipynb"
            with DIRECT.open(f"{address}?token={server['token']}", timeout=60) as reply:
                assert json.load(reply)["content"]["cells"]
            try:
                DIRECT.open(address, timeout=60)
                raise AssertionError("the server answered without its token")
            except urllib.error.HTTPError as refusal:
                assert refusal.code == 403
        finally:
            os.kill(server["pid"], 15)


def try_export(place: Path) -> None:
    """Only the tour and the last page, since the tests run every lesson."""
    from tensorglass.cli import main
    from tensorglass.course import source

    for name in ("00_tour.md", "scratch.md"):
        shutil.copy(source.LESSONS / name, place)
    source.LESSONS = place
    assert main(["export", str(place / "site")]) == 0
    text = (place / "site/00_tour.html").read_text("utf-8")
    assert "<svg" in text and 'src="http' not in text and "Run All" not in text


def released_solutions(place: Path, release: str) -> list[Path]:
    """The solved notebooks, as that release's own code wrote them."""
    archive, code, course = place / "released.zip", place / release, place / f"{release}-course"
    subprocess.run(["git", "archive", "-o", archive, release], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, code)
    lessons = [sys.executable, "-m", "toolkit", "lessons", course]
    subprocess.run([*lessons, "--solutions"], cwd=code, check=True)
    assert len(list(course.glob("solutions/*.ipynb"))) == RELEASES[release]
    # The manual's example of an instructor's lesson, in a release that has one.
    manual = (code / "docs/teaching.md").read_text("utf-8")
    if "````markdown\n" in manual:
        (place / "mine.md").write_text(manual.split("````markdown\n")[1].split("````")[0], "utf-8")
        subprocess.run([*lessons, "--from", place / "mine.md"], cwd=code, check=True)
    return sorted(course.glob("solutions/*.ipynb"))


def run_strictly(notebook: Path) -> None:
    command = [sys.executable, "-m", "jupyter", "execute", notebook]
    subprocess.run(command, env=os.environ | {"TENSORGLASS_STRICT": "1"}, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        place = Path(folder)
        for arguments in (["doctor"], ["lessons", "copy", "--solutions"], ["progress", "copy"]):
            subprocess.run([COMMAND, *arguments], check=True)
        tour = place / "copy/00_tour.ipynb"
        assert "image/png" in tour.read_text("utf-8")
        solved = [book for release in RELEASES for book in released_solutions(place, release)]
        assert "mine" in [book.stem for book in solved]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(run_strictly, [tour, *solved]))
        try_export(place)
        try_lab(place)
    print("The installed copy works.")
