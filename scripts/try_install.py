"""Tries an installed copy from an empty folder, as a new user would. Run it with that Python."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for arguments in (["doctor"], ["lessons", "copy", "--solutions"], ["export", "site"]):
            subprocess.run([COMMAND, *arguments], cwd=folder, check=True)
        for page in Path(folder, "site").glob("[0-9]*.html"):
            text = page.read_text("utf-8")
            assert "data:image/png" in text and "<script" not in text and '="http' not in text
        assert len(list(Path(folder, "site").glob("*.html"))) > 12
        try_lab(Path(folder))
    print("The installed copy works.")
