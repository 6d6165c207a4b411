"""Real JupyterLab under Chromium, on this machine's loopback, with everything in one folder."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


def chromium():
    found = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if found is None and not os.environ.get("CI"):
        pytest.skip("there is no Chromium on the PATH")
    assert found, "CI must have Chromium"
    return found


@contextmanager
def jupyterlab(folder, dark=False):
    """Yields a function that opens a notebook of `folder`, runs it all, and returns the page."""
    from playwright.sync_api import sync_playwright

    browser_path, token, private = chromium(), secrets.token_hex(), folder / ".jupyter"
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
        [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root",
         "--LabApp.extension_manager=readonly", f"--IdentityProvider.token={token}"],
        cwd=folder, env=os.environ | places, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
    )  # fmt: skip
    try:
        for _ in range(600):
            if (started := list(private.glob("jpserver-*.json"))) and started[0].stat().st_size:
                break
            time.sleep(0.1)
        address = f"http://127.0.0.1:{json.loads(started[0].read_text())['port']}"
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=browser_path, args=QUIET)

            def run_all(name):
                page = browser.new_page(viewport={"width": 1400, "height": 1000})
                page.set_default_timeout(120_000)
                page.goto(
                    f"{address}/lab/workspaces/{secrets.token_hex(4)}/tree/{name}?token={token}"
                )
                page.get_by_text("| Idle").wait_for()
                page.locator(".lm-MenuBar-itemLabel", has_text="Run").click()
                page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
                page.locator(".jp-CodeCell .jp-InputPrompt").last.get_by_text(
                    re.compile(r"\d")
                ).wait_for()
                return page

            yield run_all
            browser.close()
    finally:
        server.terminate()
        server.wait(30)
