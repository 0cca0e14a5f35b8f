"""Times the dashboard on a run from bench_large_run. docs/dashboard.md has the method."""

import os
import sys
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

sys.path.insert(0, str(Path(__file__).parents[2] / "tests" / "python"))

from browser import HIGHEST, map_pixels, open_browser, serving

FIRST_MAP = "return performance.getEntriesByName('first map')[0]?.startTime"


def evict(run):
    """Drops the run's files from the page cache."""
    for path in filter(Path.is_file, run.rglob("*")):
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def fetch(url):
    began = time.monotonic()
    with build_opener(ProxyHandler({})).open(url) as response:
        response.read()
    return time.monotonic() - began


def first_paint(browser, url):
    """Seconds from the start of navigation until the heat map is painted."""
    browser.get(url)
    deadline = time.monotonic() + 300
    while not (painted := browser.execute_script(FIRST_MAP)):
        if time.monotonic() > deadline:
            sys.exit("the heat map did not appear")
        time.sleep(0.2)
    if len({y for _, y in map_pixels(browser, HIGHEST)}) != 1:
        sys.exit("the heat map does not show the run's one spike")
    return painted / 1000


def main(run):
    with open_browser() as browser:
        for cache in "cold", "warm", "warm", "warm":
            if cache == "cold":
                evict(run)
            with serving(run) as url:
                fetch(url)  # waits until the server is up, and reads nothing of the run
                print(f"first paint, {cache} page cache: {first_paint(browser, url):.2f} s")
                browser.get("about:blank")
    with serving(run, "--no-token") as url:
        for what, request in {
            "the first overview": "overview?stat=absmax",
            "the same again, as in a live update": "overview?stat=absmax",
            "another statistic": "overview?stat=rms",
            "a zoom to 5,000 steps": "overview?stat=absmax&start=10000&stop=15000",
            "a zoom to 500 steps": "overview?stat=absmax&start=20000&stop=20500",
            "one name's curves": "curves?name=act/layer.1&stats=absmax,min,mean,max",
        }.items():
            fetch(url)
            print(f"{what}: {fetch(f'{url}api/{request}'):.2f} s")
    print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: first_paint.py RUN")
    main(Path(sys.argv[1]))
