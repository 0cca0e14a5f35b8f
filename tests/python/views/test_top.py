"""`tensortap top` in a pseudo-terminal, seen through a terminal emulator."""

import os
import pty
import select
import signal
import subprocess
import termios
import time
from contextlib import contextmanager, suppress

import pyte
import torch
from command_line import PROGRAM, environment, open_recorder, tensortap

import tensortap as tt

HOSTILE = "x\x1b]0;title\x07\x1b[2J名"


class Terminal:
    def __init__(self, fd, process):
        self.fd, self.process = fd, process
        self.screen = pyte.Screen(110, 24)
        self._stream = pyte.ByteStream(self.screen)

    def press(self, keys):
        os.write(self.fd, keys.encode())

    def resize(self, lines, columns):
        self.screen.resize(lines, columns)
        termios.tcsetwinsize(self.fd, (lines, columns))
        self.process.send_signal(signal.SIGWINCH)

    def text(self):
        return "\n".join(self.screen.display)

    def rows(self):
        """The words of each line between the heading and the keys."""
        lines = self.text().partition("\nNAME")[2].split("\n")[1:-1]
        return [line.split() for line in lines if line.strip()]

    def names(self):
        return [row[0] for row in self.rows()]

    def wait(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.text()
            if select.select([self.fd], [], [], 0.05)[0]:
                with suppress(OSError):  # EIO, once the command has ended
                    self._stream.feed(os.read(self.fd, 65536))

    def wait_for(self, *texts):
        self.wait(lambda: all(text in self.text() for text in texts))


@contextmanager
def top(*arguments, **variables):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (24, 110))
    settings = termios.tcgetattr(theirs)
    # The emulator is of a Linux console.
    env = environment(**{"TERM": "linux", "LC_ALL": "C.UTF-8", **variables})
    env = {key: value for key, value in env.items() if key not in ("LINES", "COLUMNS")}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([PROGRAM, "top", *map(str, arguments)], env=env, **streams) as process:
        try:
            yield Terminal(ours, process)
        finally:
            process.kill()
    assert termios.tcgetattr(theirs) == settings
    os.close(ours)
    os.close(theirs)


def test_top_follows_a_live_run_and_takes_keys(run_path):
    def train(steps, odd_values):
        for step in steps:
            with recorder.step(step):
                for name in "z", "spiky", HOSTILE, "a":
                    tt.tap(name, torch.full((3,), odd_values.get((name, step), 2.0)))
                recorder.log("loss", 1000 - step)
        recorder.flush()

    hostile = r"act/x\x1b]0;title\x07\x1b[2J名"
    with open_recorder(run_path) as recorder, top(run_path) as terminal:
        terminal.wait_for("running", "no steps yet", "no alerts", "Waiting for the first", "q quit")
        train(range(300), {("spiky", 150): -800.0})
        terminal.wait_for("step 299", "steps/s", "ring [", "stored 1,500", "lost 0", "0-299")
        terminal.wait(lambda: terminal.names() == ["loss", "act/spiky", "act/z", hostile, "act/a"])
        loss, spiky, *_ = terminal.rows()
        assert loss[1:3] == ["701", "1000"]
        assert spiky[1:4] == ["2", "800", "400x"]
        assert spiky[4].strip("▁") in ("█", "██")
        assert terminal.screen.title == ""

        terminal.press("s")
        terminal.wait(lambda: terminal.names()[:3] == ["loss", "act/z", "act/spiky"])
        terminal.press("s")
        terminal.press("w")
        terminal.press("w")
        terminal.wait(lambda: "200-299" in terminal.text() and terminal.names()[:1] == ["loss"])

        train(range(300, 303), {("a", 301): float("nan")})
        recorder.close()
        terminal.wait_for("finished", "step 301, rank 0: act/a", "203-302")
        terminal.wait(lambda: terminal.names()[1:2] == ["act/a"] and "N" in terminal.rows()[1][-1])

        terminal.press("/spiq\x7f\nt")
        terminal.wait_for("1 name in *spi*, rms")
        for size in (2, 5), (20, 60):
            terminal.resize(*size)
        terminal.wait(lambda: terminal.names() == ["act/spiky"] and "q quit" in terminal.text())
        terminal.press("q")
        terminal.wait(lambda: terminal.process.poll() is not None)
        assert terminal.process.returncode == 0


def test_top_opens_on_what_changed_and_not_on_ids_or_counters(run_path):
    deep = "model.language_model.decoder.layers.17.self_attention.query_key_value.weight"
    with open_recorder(run_path, [tt.StatsListener("*")]) as recorder:
        for step in range(40):
            with recorder.step(step):
                tt.tap("input_ids", torch.tensor([50_000 + step]).repeat(2))
                tt.tap("w:step", torch.full((2,), float(step)))
                tt.tap(deep, torch.full((2,), 1.5 if step == 30 else 1.0))
    with top(run_path) as terminal:
        terminal.wait(lambda: len(terminal.names()) == 3)
        assert terminal.names()[0] == "act/..17.self_attention.query_key_value.weight"
        assert terminal.names()[2] == "act/w:step"
        terminal.press("q")
        assert terminal.process.wait(60) == 0


def test_top_says_when_it_has_no_terminal_to_draw_on(run_path):
    open_recorder(run_path).close()
    assert "needs a terminal" in tensortap("top", run_path, status=2).stderr
    with top(run_path, TERM="no-such-terminal") as terminal:
        terminal.wait_for("cannot draw on this terminal")
        assert terminal.process.wait(60) == 2
