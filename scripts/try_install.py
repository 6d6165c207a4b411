"""Tries an installed copy from an empty folder, as a new user would. Run it with that Python."""

import contextlib
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).resolve().parent.parent
RELEASES = {"c1ccea2": 11, "0dd6979": 13}  # with how many solved notebooks each has
COMMAND = str(Path(sys.executable).with_name("tensorglass"))
PRINTED_LINK = re.compile(r"(?P<server>http://(localhost|127\.0\.0\.1):\d+)/\S*token=\w+(?=\s)")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def try_imports() -> None:
    """Both packages come from the wheel, and offer the same functions."""
    import tensorglass
    import toolkit

    for package in (tensorglass, toolkit):
        assert Path(package.__file__).is_relative_to(sys.prefix), package.__file__
    assert all(getattr(tensorglass, name) is getattr(toolkit, name) for name in toolkit.__all__)
    assert tensorglass.cast([470], "e4m3").tolist() == [448]


def try_lab(place: Path) -> None:
    """The link that `tensorglass lab` prints opens the tour, and needs its token."""
    log = place / "lab.log"
    private = {f"JUPYTER_{kind}_DIR": str(place / "jupyter") for kind in ("CONFIG", "RUNTIME")}
    command = [COMMAND, "lab", "--no-browser"]
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, cwd=place, env=os.environ | private, stdout=output, stderr=output
        ) as lab,
    ):
        try:
            while not (link := PRINTED_LINK.search(log.read_text("utf-8"))):
                assert lab.poll() is None, log.read_text("utf-8")
                time.sleep(0.2)
            run_the_tour(link[0], link["server"])
            try:
                DIRECT.open(f"{link['server']}/api/contents/00_tour.ipynb", timeout=60)
                raise AssertionError("the server answered without its token")
            except urllib.error.HTTPError as error:
                assert error.code == 403
        finally:
            lab.terminate()


def run_the_tour(link: str, server: str) -> None:
    """In Chromium: the tour is open, and Run All brings up its controls."""
    # By its path, since the clone must stay off sys.path.
    helpers = SimpleNamespace(**runpy.run_path(str(ROOT / "tests/browser.py")))
    with helpers.browser() as browser:
        page = helpers.offline_page(browser, server, viewport={"width": 1024, "height": 4000})
        page.set_default_timeout(180_000)
        page.goto(link)
        page.locator(".lm-TabBar-tab.jp-mod-current", has_text="00_tour.ipynb").wait_for()
        page.get_by_text("| Idle").wait_for()
        helpers.choose(page, "Run", "Run All Cells")
        page.locator(".tg-explorer svg").first.wait_for(state="attached")
        assert page.locator('[data-mime-type="application/vnd.jupyter.stderr"]').count() == 0


def try_export(place: Path) -> None:
    """Only the tour and the last page, since the tests run every lesson."""
    from tensorglass.cli import main
    from tensorglass.course import source

    (lessons := place / "two-lessons").mkdir()
    for name in ("00_tour.md", "scratch.md"):
        shutil.copy(source.LESSONS / name, lessons)
    source.LESSONS = lessons
    assert main(["export", str(place / "site")]) == 0
    text = (place / "site/00_tour.html").read_text("utf-8")
    assert "<svg" in text and 'src="http' not in text and "Run All" not in text


def released_solutions(place: Path, release: str) -> list[Path]:
    """The solved notebooks, as that release's own code wrote them."""
    archive, code, course = place / "released.zip", place / release, place / f"{release}-course"
    subprocess.run(["git", "archive", "-o", archive, release], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, code)
    lessons = [sys.executable, "-m", "toolkit", "lessons", course]
    environment = os.environ | {"PYTHONPATH": str(code)}  # for the processes that it starts, too
    subprocess.run([*lessons, "--solutions"], env=environment, check=True)
    assert len(list(course.glob("solutions/*.ipynb"))) == RELEASES[release]
    # The manual's example of an instructor's lesson, in a release that has one.
    manual = (code / "docs/teaching.md").read_text("utf-8")
    if "````markdown\n" in manual:
        (place / "mine.md").write_text(manual.split("````markdown\n")[1].split("````")[0], "utf-8")
        subprocess.run([*lessons, "--from", place / "mine.md"], env=environment, check=True)
    return sorted(course.glob("solutions/*.ipynb"))


def run_strictly(notebook: Path) -> None:
    command = [sys.executable, "-m", "jupyter", "execute", notebook]
    subprocess.run(command, env=os.environ | {"TENSORGLASS_STRICT": "1"}, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        place = Path(folder)
        try_imports()
        for arguments in (["doctor"], ["lessons", "copy", "--solutions"], ["progress", "copy"]):
            subprocess.run([COMMAND, *arguments], check=True)
        tour = place / "copy/00_tour.ipynb"
        assert "image/png" in tour.read_text("utf-8")
        try_lab(place)
        solved = [book for release in RELEASES for book in released_solutions(place, release)]
        assert "mine" in [book.stem for book in solved]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(run_strictly, [tour, *solved]))
        try_export(place)
    print("The installed copy works.")
