"""A reader at a browser, and a network that can fail. WebDriver drives an ordinary Firefox, with touch."""

import io
import shutil
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.command import Command

# Times the photograph by what is on the screen, apart from the page's own clock.
STOPWATCH = """
window.faults = [];
window.onerror = window.onunhandledrejection = (fault) => { faults.push(`${fault.reason ?? fault}`) };
window.shown = 0;
let since = null;
new MutationObserver(() => {
  if (since !== null) shown += (performance.now() - since) / 1000;
  since = document.getElementById("picture").checkVisibility() ? performance.now() : null;
}).observe(document.body, { subtree: true, attributeFilter: ["hidden"] });
window.looked = () => shown + (since === null ? 0 : (performance.now() - since) / 1000);
"""


def start_browser(name):
    """Given both programs, Selenium fetches and reports nothing."""
    kind, driver, programs = {
        "chromium": (webdriver.chrome, "chromedriver", ("chromium", "chromium-browser")),
        "firefox": (webdriver.firefox, "geckodriver", ("firefox-esr", "firefox")),
    }[name]
    program = next(filter(None, map(shutil.which, programs)), None)
    if not (program and shutil.which(driver)):
        pytest.skip(f"install {name} and {driver} to test the study in it")
    options = kind.options.Options()
    options.binary_location = program
    for flag in ("--headless", *(("--no-sandbox", "--disable-dev-shm-usage") if name == "chromium" else ())):
        options.add_argument(flag)
    return kind.webdriver.WebDriver(options=options, service=kind.service.Service(shutil.which(driver)))


class Reader:
    def __init__(self, driver, link, size=(1280, 720)):
        self.driver = driver
        driver.get(link)
        for _ in range(2):
            margins = driver.execute_script("return [outerWidth - innerWidth, outerHeight - innerHeight]")
            driver.set_window_size(*np.add(size, margins).tolist())
        driver.execute_script(STOPWATCH)

    def js(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def sees(self, text):
        """Wait until the page shows this, and takes input."""
        deadline = time.monotonic() + 60
        ready = "document.getElementById('case').ariaBusy === 'true' ? '' : document.body.innerText"
        while text not in (found := " ".join(self.js(ready).split())):
            assert time.monotonic() < deadline, f"{text!r} is not in {found!r}"
            time.sleep(0.03)
        assert self.js("faults") == []

    def press(self, *keys, holding=None):
        steps = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        if holding:
            steps = [{"type": "keyDown", "value": holding}, *steps, {"type": "keyUp", "value": holding}]
        self.driver.execute(
            Command.W3C_ACTIONS, {"actions": [{"type": "key", "id": "keys", "actions": steps}]}
        )

    def point(self, device, *paths, button=0):
        """A path for each pointer. Its steps are a place (x, y), `down`, `up`, or a pause in seconds."""

        def action(step):
            if isinstance(step, str):
                return {"type": f"pointer{step.title()}", "button": button}
            if np.ndim(step):
                return {"type": "pointerMove", "x": round(step[0]), "y": round(step[1]), "duration": 0}
            return {"type": "pause", "duration": round(1000 * step)}

        sources = [
            {"type": "pointer", "id": f"{device}{number}", "parameters": {"pointerType": device}}
            | {"actions": list(map(action, path))}
            for number, path in enumerate(paths)
        ]
        self.driver.execute(Command.W3C_ACTIONS, {"actions": sources})

    def tap(self, device, target, times=1):
        """`target` is a place, or the start of a button's label."""
        if isinstance(target, str):
            buttons = self.driver.find_elements(By.XPATH, f"//button[starts-with(., '{target}')]")
            box = next(button.rect for button in buttons if button.is_displayed())
            target = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        self.point(device, [target, *["down", "up"] * times])

    def picture(self):
        """The canvas as float (h, w, 3). It starts at the window's corner."""
        png = self.driver.find_element(By.ID, "picture").screenshot_as_png
        return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), float)


class Network(ThreadingHTTPServer):
    """Stands between a browser and the study's server. Its `fault` is `cut`, `lost reply`, `502` or None."""

    fault = None

    def __init__(self, link):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.client = httpx.URL(link), httpx.Client(trust_env=False)
        self.link = str(self.target.copy_with(port=self.server_port))
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        body, fault = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server.fault
        reply = httpx.Response(502, html="<html><h1>Bad Gateway</h1></html>")
        with suppress(httpx.TransportError, ConnectionError):
            if fault in (None, "lost reply"):
                reply = self.server.client.request(
                    self.command, self.server.target.join(self.path), content=body
                )
            if fault in (None, "502"):
                self.send_response(reply.status_code)
                for header in reply.headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply.content)

    do_POST = do_GET

    def log_message(self, *_):
        pass
