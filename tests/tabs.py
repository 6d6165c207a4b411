"""One browser tab for saved pages, with the same few commands in Chromium and in Firefox.

Playwright drives only its own patched Firefox. A stock one speaks WebDriver BiDi, which is JSON
over a WebSocket on the loopback, and the four commands here need little of it.
"""

import itertools
import json
import os
import subprocess
import time
from contextlib import contextmanager

from tests.browser import installed, offline_page

PATIENCE = 30  # seconds, for whatever should come at once
QUIET_FIREFOX = {
    "network.dns.disabled": True,  # so that whatever is not named here can still reach nothing
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.update.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",  # Firefox's own word for none
}
# WebDriver's code for each key.
KEYS = {
    "Tab": "\ue004", "Enter": "\ue007", "Shift": "\ue008", "Escape": "\ue00c",
    "ArrowRight": "\ue014", "ArrowDown": "\ue015",
}  # fmt: skip


def eventually(read, expected):
    """Wait for `read()` to give what is `expected`."""
    deadline = time.monotonic() + PATIENCE
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.05)
    assert found == expected, f"{found!r} is not {expected!r}"


class ChromiumTab:
    """`strays` are the errors that its pages raised, and the addresses that they tried to load."""

    def __init__(self, launched, is_dark, is_calm):
        self._page = offline_page(
            launched,
            color_scheme="dark" if is_dark else "light",
            reduced_motion="reduce" if is_calm else "no-preference",
        )
        self.strays = self._page.strays
        self._page.on("pageerror", self.strays.append)

    def open(self, path, width, height):
        self._page.set_viewport_size({"width": width, "height": height})
        self._page.goto(path.as_uri())

    def evaluate(self, expression):
        return self._page.evaluate(expression)

    def move(self, x, y, click=False):
        (self._page.mouse.click if click else self._page.mouse.move)(x, y)

    def press(self, keys):
        self._page.keyboard.press(keys)


class FirefoxTab:
    def __init__(self, connection):
        self._connection, self._numbers, self.strays = connection, itertools.count(), []
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"])
        self._context = self._send("browsingContext.create", type="tab")["context"]

    def _send(self, method, **parameters):
        number = next(self._numbers)
        self._connection.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (message := json.loads(self._connection.recv())).get("id") != number:
            event = message["params"]
            if event.get("level") == "error":
                self.strays.append(event["text"])
            elif "request" in event and not event["request"]["url"].startswith(("file:", "data:")):
                self.strays.append(event["request"]["url"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, path, width, height):
        viewport = {"width": width, "height": height}
        self._send("browsingContext.setViewport", context=self._context, viewport=viewport)
        self._send("browsingContext.navigate", context=self._context, url=path.as_uri(), wait="complete")  # fmt: skip

    def evaluate(self, expression):
        answer = self._send(
            "script.evaluate",
            expression=f"JSON.stringify(({expression}) ?? null)",
            target={"context": self._context},
            awaitPromise=False,
        )
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return json.loads(answer["result"]["value"])

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self._send("input.performActions", context=self._context, actions=[source])

    def move(self, x, y, click=False):
        buttons = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp") if click]
        self._act("pointer", [{"type": "pointerMove", "x": round(x), "y": round(y)}, *buttons])

    def press(self, keys):
        codes = [KEYS[key] for key in keys.split("+")]
        downs = [{"type": "keyDown", "value": code} for code in codes]
        self._act("key", downs + [{"type": "keyUp", "value": code} for code in codes[::-1]])


@contextmanager
def firefox_tab(profile, is_dark, is_calm):
    """A Firefox of its own, since it reads the theme and the wish for calm when it starts."""
    import websocket

    command = installed("Firefox", ["firefox-esr", "firefox"])
    settings = QUIET_FIREFOX | {
        "layout.css.prefers-color-scheme.content-override": 0 if is_dark else 1,
        "ui.prefersReducedMotion": int(is_calm),
    }
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in settings.items()]  # fmt: skip
    (profile / "user.js").write_text("\n".join(lines))
    process = subprocess.Popen(
        [command, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"],
        # Without the second, a released Firefox ignores services.settings.server.
        env=os.environ | {"HOME": str(profile), "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},
        stdout=subprocess.DEVNULL,
    )
    try:
        announced = profile / "WebDriverBiDiServer.json"
        eventually(lambda: announced.exists() and announced.stat().st_size > 0, True)
        port = json.loads(announced.read_text())["ws_port"]
        connection = websocket.create_connection(
            f"ws://127.0.0.1:{port}/session",
            timeout=2 * PATIENCE,
            suppress_origin=True,
            http_no_proxy=["127.0.0.1"],
        )
        yield FirefoxTab(connection)
        connection.close()
    finally:
        process.terminate()
        process.wait(PATIENCE)
