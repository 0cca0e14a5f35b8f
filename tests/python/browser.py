"""Starts `tensortap serve`, and a headless Chromium that can reach nothing but this machine."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

from selenium import webdriver

CHROMEDRIVER = shutil.which("chromedriver")
HIGHEST, NAN = [255, 243, 92], [255, 45, 111]  # the heat map's colours in the dark


@contextmanager
def serving(*arguments):
    """Gives the server's URL, and checks that it stops cleanly without a complaint."""
    command = [
        sys.executable,
        "-m",
        "tensortap",
        "serve",
        *map(str, arguments),
        "--port=0",
        "--json",
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts its background jobs with that signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as server:
        try:
            yield json.loads(server.stdout.readline() or server.stderr.read())["url"]
        finally:
            server.send_signal(signal.SIGINT)
            complaints = server.communicate(timeout=60)[1]
    assert (server.returncode, complaints) == (0, "")


def open_browser(width=1440, height=900, scheme="dark"):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    for argument in (
        "--headless",
        "--no-sandbox",  # which root cannot have, and the only page is ours
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--window-size={width},{height}",
    ):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # With the driver's path given, Selenium downloads nothing.
    browser = webdriver.Chrome(options, webdriver.ChromeService(CHROMEDRIVER))
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    return browser


def map_pixels(browser, colour):
    """Where the heat map has that colour."""
    script = """
        const map = document.querySelector("#map canvas"), found = [], [colour] = arguments;
        const { data } = map.getContext("2d").getImageData(0, 0, map.width, map.height);
        const wanted = new Uint32Array(Uint8Array.of(...colour, 255).buffer)[0];
        new Uint32Array(data.buffer).forEach((pixel, i) => {
          if (pixel === wanted) found.push([i % map.width, Math.floor(i / map.width)]);
        });
        return found;
    """
    return browser.execute_script(script, colour)
