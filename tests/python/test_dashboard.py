"""`tensortap serve`, through HTTP and in a real browser."""

import http.client
import socket
from urllib.parse import parse_qsl, urlencode, urlsplit

import numpy as np
import pytest
from browser import CHROMEDRIVER, HIGHEST, NAN, map_pixels, open_browser, serving
from command_line import open_recorder, strict_json, tensortap
from selenium.common import TimeoutException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import tensortap as tt

MARKUP = '<img src=x onerror="window.hacked=1"><b>\x1b[31m\u202e'
SHOWN_MARKUP = '<img src=x onerror="window.hacked=1"><b>\\u{1b}[31m\\u{202e}'


def request(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as response:
        body = response.read()
    connection.close()
    return response, body


def test_the_server_only_reads_and_only_for_its_own_page(tmp_path):
    cube = np.arange(2 * 300 * 4, dtype=np.float32).reshape(2, 300, 4)
    cube[1, 7, 2], cube[1, 200, 0] = -1e9, np.nan
    with open_recorder(tmp_path / "run") as recorder:
        for step in 0, 10:
            recorder.log("cube", cube + step, step=step)
        recorder.log("empty", np.zeros((0, 2)), step=0)
        recorder.log("loss", np.inf, step=0)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    with serving(tmp_path / "run", "--allow-host", "proxy.example") as url:

        def ask(what, status=200, **query):
            response, body = request(url, f"/api/{what}?{urlencode(query)}")
            assert response.status == status, body
            return strict_json(body)

        assert urlsplit(url).hostname == "127.0.0.1"
        hosts = {"localhost:1": 200, "[::1]:1": 200, "proxy.example": 200, "other.example": 400}
        for host, status in {**hosts, "127.0.0.1.example": 400, "[": 400, "": 400}.items():
            assert request(url, "/api/runs", Host=host)[0].status == status, host
        assert "default-src 'self'" in request(url, "/")[0].headers["content-security-policy"]
        for path in "/", "/api/runs":
            assert request(url, path, "POST")[0].status == 405
        for path in "/../api.py", "/%2e%2e/api.py", "/..%2fapi.py", f"/{tmp_path}/run/params.yaml":
            assert request(url, path)[0].status == 404, path

        for query in {"run": 1}, {"run": tmp_path}, {"start": 2**70}, {"stat": "x"}, {"rank": -5}:
            assert next(iter(query)) in ask("overview", 400, **query)["error"]
        assert "TensorListener" in ask("tensor", 400, name="../params.yaml")["error"]
        assert ask("curves", name="loss") == {
            "curves": {"value": [[0], [None]]},
            "marked": [0],
            "marks": [2],
        }
        assert "slice" not in ask("tensor", name="empty")
        assert ask("tensor", name="loss")["slice"]["table"] == [["inf"]]
        assert [ask("tensor", name="cube", step=at)["step"] for at in (-3, 4, 6, 99)] == [
            0,
            0,
            10,
            10,
        ]
        pooled = ask("tensor", name="cube", step=0, axes="2,1", index="1,7,2")["slice"]
        assert pooled["columns"] == [0, 300, 3]
        assert pooled["image"][2][2] == -1e9
        assert pooled["image"][1][0] == cube[1, 2, 1]
        assert np.argwhere(pooled["marks"]).tolist() == [[0, 200 // 3]]
        assert pooled["table"][1][:2] == [str(value) for value in cube[1, 7:9, 3]]

        assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
        (tmp_path / "run").rename(tmp_path / "moved")
        assert str(tmp_path / "run") in ask("runs")[0]["error"]


def test_a_server_that_cannot_start_says_why(run_path, run_script):
    assert str(run_path) in tensortap("serve", run_path, status=2).stderr
    open_recorder(run_path).close()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "--port" in tensortap("serve", run_path, "--port", port, status=2).stderr
    result = run_script("""
        import sys
        from tensortap._commands import run_command
        sys.modules["uvicorn"] = None
        sys.exit(run_command("serve", [path]))
    """)
    assert result.returncode == 2
    assert "needs uvicorn. Run: pip install 'tensortap[dashboard]'" in result.stderr


class Page:
    def __init__(self, browser, screenshot):
        self.browser, self.screenshot = browser, screenshot

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def value(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def text(self, selector):
        return self.value(f"document.querySelector('{selector}').innerText")

    def wait(self, condition):
        try:
            WebDriverWait(self.browser, 90, 0.1).until(lambda _: condition())
        except TimeoutException:
            self.browser.save_screenshot(self.screenshot)
            pytest.fail(f"the page stays as in {self.screenshot}")

    def wait_for_text(self, selector, text):
        self.wait(lambda: text in self.text(selector))

    def view(self):
        return dict(parse_qsl(urlsplit(self.browser.current_url).fragment))

    def point_at(self, x, y):
        canvas = self.find("#map canvas")
        across, down = x - canvas.size["width"] // 2, y - canvas.size["height"] // 2
        return ActionChains(self.browser, 0).move_to_element_with_offset(canvas, across, down)

    def curves(self):
        traces = "document.querySelector('#curves .chart')?.data ?? []"
        return self.value(f"({traces}).filter((trace) => !trace.yaxis).map((trace) => trace.y)")


@pytest.mark.skipif(not CHROMEDRIVER, reason="needs chromium and chromedriver")
def test_a_live_run_in_a_browser(tmp_path):
    torch = pytest.importorskip("torch")
    with open_recorder(tmp_path / "earlier") as earlier:
        for step in range(3):
            earlier.log("loss", 7.0, step=step)
    listeners = [tt.StatsListener("act/*"), tt.TensorListener("act/spiky", every=20)]
    # More names than the map has lines of pixels.
    names = [f"layer.{i}" for i in range(700)]
    names[333], names[500] = "spiky", MARKUP

    def train(steps, odd_values):
        for step in steps:
            with recorder.step(step):
                for name in names:
                    tt.tap(name, torch.full((2, 3, 4), odd_values.get((name, step), 1.0)))
                recorder.log("loss", step / 4)
        recorder.flush()

    with (
        open_recorder(tmp_path / "live", listeners) as recorder,
        serving(tmp_path / "live", tmp_path / "earlier") as url,
        open_browser(1200, 750) as browser,
    ):
        page = Page(browser, tmp_path / "stuck.png")
        browser.get(url)
        page.wait_for_text("#map", "Waiting for the first records")
        assert page.text("#runs").split() == ["liverunning", "earlierfinished"]

        train(range(41), {("spiky", 20): 5000.0})
        page.wait(lambda: page.curves() == [[7] * 3, [step / 4 for step in range(41)]])
        page.wait(lambda: map_pixels(browser, HIGHEST))
        assert page.find("#map").size["height"] < len(names)
        spike = map_pixels(browser, HIGHEST)
        assert not map_pixels(browser, NAN)

        # An alert's ring may lie on the spike, so the pointer goes to the middle of what is left.
        middle = np.mean(spike, axis=0).round().astype(int).tolist()
        for nudge in 0, -1, 1:
            page.point_at(middle[0], middle[1] + nudge).perform()
            if page.text("#tip").startswith("act/spiky"):
                break
        assert page.text("#tip").split("\n")[:3] == ["act/spiky", "step 20", "absmax 5000"]
        ActionChains(browser, 0).click().perform()
        page.wait_for_text("#tensor", "5000.0")
        page.wait(lambda: page.value("document.querySelector('#histograms .chart').data"))
        assert page.value("document.querySelector('#histograms .chart').data[0].x") == [0, 20, 40]
        assert "float32 [2, 3, 4]" in page.text("#tensor")
        page.find("#tensor button[title='The stored step after']").click()
        page.wait(lambda: "5000.0" not in page.text("#tensor table"))

        train(range(41, 44), {(MARKUP, 42): float("nan")})
        with recorder.step(43, mode="validate"):
            tt.tap("held_out", torch.ones(2))
        recorder.close()
        page.wait(lambda: map_pixels(browser, NAN))
        page.wait_for_text("#runs button", "finished")
        page.wait_for_text("#alerts", "<img src=x")
        page.find("#alerts b.bad").click()
        page.wait(lambda: page.find("#name").get_property("value") == f"act/{SHOWN_MARKUP}")

        page.point_at(*middle).click_and_hold().move_by_offset(90, 0).release().perform()
        page.find("#pattern").send_keys("layer.1?", Keys.HOME, "*")
        Select(page.find("#stat")).select_by_visible_text("l2")
        page.wait_for_text("#extent", "10 names")
        view = page.view()
        assert (view["pattern"], view["stat"], view["name"]) == ("*layer.1?", "l2", f"act/{MARKUP}")
        assert page.value("[window.hacked, document.images.length]") == [None, 1]

        browser.refresh()
        page.wait_for_text("#extent", "10 names")
        steps = int(view["stop"]) - int(view["start"])
        assert 2 < steps < 20
        page.wait(lambda: page.curves() == [[], [pytest.approx(24**0.5)] * steps])
        page.find("#pattern").send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.DELETE)
        page.find("#unzoom").click()
        Select(page.find("#mode")).select_by_value("validate")
        page.wait(lambda: page.text("#extent").startswith("1 name "))

        loaded = page.value("performance.getEntriesByType('resource').map((each) => each.name)")
        assert all(each.startswith((url, "data:")) for each in loaded)
        assert [each for each in browser.get_log("browser") if each["level"] == "SEVERE"] == []
