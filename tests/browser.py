"""Real JupyterLab under Chromium, on this machine's loopback, with everything in one folder."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

FRONT_END = os.environ.get("TENSORGLASS_FRONT_END", "jupyterlab")
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


def installed(name, commands):
    found = next(filter(None, map(shutil.which, commands)), None)
    if found is None and not os.environ.get("CI"):
        pytest.skip(f"there is no {name} on the PATH")
    assert found, f"CI must have {name}"
    return found


def chromium():
    return installed("Chromium", ["chromium", "chromium-browser", "google-chrome"])


@contextmanager
def browser():
    from playwright.sync_api import sync_playwright

    path = chromium()
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield launched
        launched.close()


def offline_page(launched, address="file:", **options):
    """A page that can reach only `address`. Its `strays` are the other addresses that it tried."""
    page = launched.new_page(**options)
    page.strays = []
    page.route(
        re.compile(f"^(?!{re.escape(address)})"),
        lambda route: (page.strays.append(route.request.url), route.abort()),
    )
    return page


def free_port():
    """Two servers that start together would both choose 8888, and one would then exit."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


@contextmanager
def jupyterlab(folder, dark=False):
    """Yields a function that opens a notebook of `folder`, runs it all, and returns the page.

    With TENSORGLASS_FRONT_END=notebook, the front end is Notebook 7.
    """
    chromium()
    token, private = secrets.token_hex(), folder / ".jupyter"
    settings = {
        "apputils-extension/themes": {"theme": "JupyterLab Dark" if dark else "JupyterLab Light"},
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "notebook-extension/tracker": {"windowingMode": "none"},
    }
    for name, values in settings.items():
        path = private / "lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    places = {f"JUPYTER_{kind}_DIR": str(private) for kind in ("CONFIG", "RUNTIME", "DATA")}
    server = subprocess.Popen(
        [sys.executable, "-m", FRONT_END, "--no-browser", "--allow-root", f"--port={free_port()}",
         "--LabApp.extension_manager=readonly", f"--IdentityProvider.token={token}"],
        cwd=folder, env=os.environ | places, stdout=subprocess.DEVNULL,
    )  # fmt: skip
    try:
        for _ in range(600):
            if (started := list(private.glob("jpserver-*.json"))) and started[0].stat().st_size:
                break
            time.sleep(0.1)
        assert started, "Jupyter did not start: see its captured stderr"
        address = f"http://127.0.0.1:{json.loads(started[0].read_text())['port']}"
        with browser() as launched:

            def run_all(name, run=True):
                page = offline_page(launched, address, viewport={"width": 1024, "height": 1000})
                page.set_default_timeout(60_000)
                place = f"lab/workspaces/{secrets.token_hex(4)}/tree"
                place = "notebooks" if FRONT_END == "notebook" else place
                page.goto(f"{address}/{place}/{name}?token={token}")
                if FRONT_END == "notebook":
                    page.get_by_role("button", name="Python 3 (ipykernel)").wait_for()
                    page.wait_for_timeout(3000)  # it has no word for a kernel that is ready
                else:
                    page.get_by_text("| Idle").wait_for()
                if run:
                    choose(page, "Run", "Run All Cells")
                    prompt = page.locator(".jp-CodeCell .jp-InputPrompt").last
                    prompt.get_by_text(re.compile(r"\d")).wait_for()
                return page

            yield run_all
    finally:
        server.terminate()
        server.wait(30)


def choose(page, menu, item):
    page.locator(".lm-MenuBar-itemLabel", has_text=menu).click()
    page.locator(".lm-Menu").get_by_text(item, exact=True).click()
