"""`tensortap serve`, through HTTP and in a real browser."""

import http.client
import os
import socket
from unittest import mock
from urllib.parse import parse_qsl, urlencode, urlsplit

import numpy as np
import pytest
import torch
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

    with serving(tmp_path / "run", "--allow-host", "proxy.example", "--no-token") as url:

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

        for query in (
            {"run": "other"},
            {"run": tmp_path},
            {"start": 2**70},
            {"stat": "x"},
            {"rank": -5},
        ):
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


def test_data_needs_the_token_in_the_printed_address(run_path):
    with open_recorder(run_path) as recorder:
        recorder.log("tokens", np.array([31337, 42]), step=0)
    with serving(run_path) as url, serving(run_path, "--token", "a b&\u00e9") as chosen:
        assert dict(parse_qsl(urlsplit(chosen).query)) == {"token": "a b&\u00e9"}
        for server, other in (url, chosen), (chosen, url):
            for query, status in (
                ("", 403),
                (urlsplit(other).query, 403),
                (urlsplit(server).query, 200),
            ):
                response, body = request(server, f"/api/tensor?name=tokens&{query}")
                assert (response.status, b"31337" in body) == (status, status == 200)
            assert request(server, "/api/runs")[0].status == 403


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

    def curves(self, chart="#curves"):
        traces = f"document.querySelector('{chart} .chart')?.data ?? []"
        return self.value(f"({traces}).filter((trace) => !trace.yaxis).map((trace) => trace.y)")


@pytest.mark.skipif(not CHROMEDRIVER, reason="needs chromium and chromedriver")
def test_a_live_run_in_a_browser(tmp_path):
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
        open_browser(1200, 950) as browser,
    ):
        page = Page(browser, tmp_path / "stuck.png")
        browser.get(url)
        page.wait_for_text("#map", "Waiting for the first records")
        assert page.text("#runs").split() == ["liverunning", "earlierfinished"]

        train(range(41), {("spiky", 20): 5000.0})
        page.wait(lambda: page.curves("#pins") == [[7] * 3, [step / 4 for step in range(41)]])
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
        page.wait_for_text("#explanation pre", "<img src=x")
        assert "of step 42" in page.text("#explanation h2")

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
        assert all(each.startswith((url.split("?")[0], "data:")) for each in loaded)
        assert [each for each in browser.get_log("browser") if each["level"] == "SEVERE"] == []


def record_sweep_run(path, lr, rank=0, broken_layer=None):
    """Layer i holds `lr * (i + 1) * (step + 1)`, twice that on rank 1."""
    listeners = [tt.StatsListener("*"), tt.TensorListener("act/*", start=9)]
    listeners.append(tt.StatsListener("act/h.0.mlp", per=0))
    config = {"ring.size": "1MiB"}
    with (
        mock.patch.dict(os.environ, RANK=str(rank), WORLD_SIZE="2"),
        tt.Recorder(path, listeners, config=config, meta={"lr": lr, "note": MARKUP}) as recorder,
    ):
        torch.manual_seed(0)
        recorder.attach(model := torch.nn.Linear(1, 1))
        for step in range(10):
            with recorder.step(step):
                for layer in range(3):
                    size = lr * (layer + 1) * (step + 1) * (rank + 1)
                    size *= 1.5 if layer >= (broken_layer or 9) else 1
                    tt.tap(f"h.{layer}.mlp", torch.tensor([size, size / 2]))
                model.zero_grad()
                (3 * model.weight + 4 * model.bias).sum().backward()
                recorder.log({"train/loss": 20.0 * (step + 1), "lr": lr, "load": np.arange(40.0)})


@pytest.mark.skipif(not CHROMEDRIVER, reason="needs chromium and chromedriver")
def test_a_folder_of_runs_in_a_browser(tmp_path):
    folder = tmp_path / "runs"
    folder.mkdir()
    with serving(folder) as url, open_browser(1440, 1100, "light") as browser:
        page = Page(browser, tmp_path / "stuck.png")
        browser.get(url.split("?")[0])
        page.wait_for_text("#troubles", "token")
        browser.get(url)
        page.wait_for_text("#troubles", "no run")
        browser.get_log("browser")
        for rank in 0, 1:
            record_sweep_run(folder / "a", 1.0, rank)
        record_sweep_run(folder / "later" / "b", 1.0, broken_layer=1)
        record_sweep_run(folder / "later" / "c", 2.0)

        def pinned(number):
            return page.curves(f"#pins .body > :nth-child({number})")

        page.wait(lambda: pinned(2) == [[1] * 10, [2] * 10, [1] * 10])
        page.wait(lambda: pinned(3) == [[5] * 10] * 3)
        page.find("#run-table summary").click()
        assert page.text("#run-table tr").split()[4:] == ["lr", "note"]
        assert SHOWN_MARKUP in page.text("#run-table table")
        page.find("#run-table tr:last-child input").click()
        page.wait(lambda: page.curves("#layers") == [[10, 30, 45], [10, 20, 30]])

        def layout(chart, path):
            return page.value(f"document.querySelector('{chart} .chart').{path}")

        page.wait(lambda: layout("#ranks", "data?.[0].z[1]?.length") == 10)
        assert layout("#ranks", "data[0].z") == [[*range(1, 11)], [*range(2, 22, 2)]]
        page.wait(
            lambda: page.curves("#vector") == [[*range(1, 11)], [x / 2 for x in range(1, 11)]]
        )

        page.find("#log").click()
        page.wait(lambda: layout("#pins", "layout.yaxis.ticktext") == ["20", "50", "100", "200"])
        page.find("#smoothing").send_keys(Keys.END)
        page.wait(lambda: pinned(1)[-1][:2] == [30, 40])
        page.find("#pin-pattern").send_keys("act/h.[12].*", Keys.ENTER)
        page.wait_for_text("#pins .body > :last-child", "act/h.2.mlp absmax")
        page.find("#pins .body > :last-child h2 :last-child").click()
        page.wait(lambda: "act/h" not in page.text("#pins .body"))

        Select(page.find("#other")).select_by_value("later/b")
        page.wait_for_text("#comparison pre", "act/h.1.mlp")
        page.find("#name").send_keys(Keys.CONTROL, "a", Keys.NULL, "load", Keys.ENTER)
        page.wait(lambda: layout("#vector", "data[0].z?.[39]") == [39] * 10)
        assert page.value("[window.hacked, document.images.length]") == [None, 1]
        assert [each for each in browser.get_log("browser") if each["level"] == "SEVERE"] == []
