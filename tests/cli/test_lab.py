"""`tensorglass lab`: its link, its end, and the kernels that it compiles meanwhile."""

import os
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tensorglass.course import source, warming
from tests.browser import free_port

pytestmark = pytest.mark.skipif(os.name == "nt", reason="they send signals")
STAND_IN = "import pathlib, time; pathlib.Path('begun').touch(); time.sleep(600)"


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def start_lab(folder, *options, **settings):
    private = {f"JUPYTER_{name}_DIR": str(folder / name) for name in ("RUNTIME", "CONFIG", "DATA")}
    with (folder / "log").open("w") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "tensorglass", "lab", "--dir", folder / "mine", *options],
            env=os.environ | private | {"NUMBA_CACHE_DIR": str(folder / "cache")} | settings,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL", "SIGHUP"])
def test_jupyter_and_the_compiler_end_with_the_lab(tmp_path, ending):
    (tmp_path / "jupyterlab.py").write_text(STAND_IN)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with start_lab(tmp_path, PYTHONPATH=path) as lab:
        try:
            wait_for((tmp_path / "mine/begun").exists)
            children = psutil.Process(lab.pid).children()
            wait_for(lambda: sorted(child.nice() for child in children) == [os.nice(0), 19])
        finally:
            lab.send_signal(getattr(signal, ending))
    wait_for(lambda: all(map(has_ended, children)))


@pytest.mark.slow
def test_the_printed_link_leads_to_the_tour(tmp_path):
    with start_lab(tmp_path, "--no-browser", f"--port={free_port()}") as lab:
        try:
            link = wait_for(lambda: re.search(r"http://\S+token=", (tmp_path / "log").read_text()))
            children = psutil.Process(lab.pid).children()
        finally:
            lab.terminate()
    assert "/lab/tree/00_tour.ipynb?" in link[0] and all(map(has_ended, children))


def test_lessons_are_run_in_order_quietly_and_once(tmp_path, monkeypatch, capsys):
    def note(word):
        return source.Code(f"open({str(tmp_path / 'ran')!r}, 'a').write('{word} '); print(1)")

    first = [note("tour"), source.Code("open('litter', 'w'); 1 / 0"), note("on"), note("@njit")]
    monkeypatch.setattr(warming, "lessons", lambda: {"a": first, "b": [note("next")]})
    monkeypatch.setattr(warming, "_cast_from", lambda source: None)
    monkeypatch.setattr("tensorglass.show.quantize", lambda *_, **__: None)
    monkeypatch.setattr("toolkit.kernels.cache.cache_folder", lambda: str(tmp_path))
    monkeypatch.chdir(tmp_path)
    warming.compile_course()
    assert (tmp_path / "ran").read_text() == "tour on next " and not capsys.readouterr().out
    assert set(tmp_path.iterdir()) == {tmp_path / "ran", warming._stamp(tmp_path)}
    monkeypatch.setattr(warming, "version", lambda _: "a newer Numba")
    assert not warming._stamp(tmp_path).exists()
