"""Draws the terminal view with curses, and takes its keys."""

import curses
import locale
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from tensortap._errors import Error
from tensortap._reading import Alert, Reader
from tensortap._reading.arguments import Rank
from tensortap._terminal import cells, printable
from tensortap._views.overview import STATS, Overviewer
from tensortap._views.top import layout
from tensortap._views.top.table import ORDERS, WINDOWS, Choices, Table, in_order, read_table

_INTERVAL = 1.0  # seconds between looks at the run
_COLOURS = {
    "good": curses.COLOR_GREEN,
    "warning": curses.COLOR_YELLOW,
    "bad": curses.COLOR_RED,
    "curve": curses.COLOR_CYAN,
}

Choice = TypeVar("Choice")


def _after(current: Choice, choices: Sequence[Choice]) -> Choice:
    place = choices.index(current) + 1 if current in choices else 0
    return choices[place % len(choices)] if choices else current


def _styles() -> dict[str, int]:
    styles = {"strong": curses.A_BOLD, "faint": curses.A_DIM, "heading": curses.A_REVERSE}
    with suppress(curses.error):  # the terminal has no colours
        curses.use_default_colors()
        for number, (style, colour) in enumerate(_COLOURS.items(), 1):
            curses.init_pair(number, colour, -1)
            styles[style] = curses.color_pair(number)
    return styles


class _Screen:
    def __init__(self, window: curses.window, reader: Reader, choices: Choices) -> None:
        self._window = window
        self._reader = reader
        self._viewer = Overviewer(reader)
        self._choices = choices
        self._styles = _styles()
        self._bars = (
            "▁▂▃▄▅▆▇█" if window.encoding.lower().replace("-", "") == "utf8" else "_.-=+*#@"
        )
        self._status = reader.status()
        self._alerts: list[Alert] = []
        self._table = Table([], "", [], None, 0)
        self._table_of: object = None
        self._steps_seen: deque[tuple[float, int]] = deque(maxlen=30)
        self._next_look = 0.0
        self._scrolled = 0
        self._page = 1
        self._typed: str | None = None

    def run(self) -> None:
        with suppress(curses.error):
            curses.curs_set(0)
        while True:
            if time.monotonic() >= self._next_look:
                self._look()
            self._draw()
            self._window.timeout(max(int((self._next_look - time.monotonic()) * 1000), 0) + 1)
            try:
                key = self._window.get_wch()
            except curses.error:  # none came in time
                time.sleep(0.05)  # and a terminal that has gone away says so at once
                continue
            if self._typed is not None and key != curses.KEY_RESIZE:
                self._type(self._typed, key)
            elif key == "q":
                return
            else:
                self._press(key)

    def _look(self) -> None:
        began = time.monotonic()
        self._status = status = self._reader.status()
        self._alerts = self._reader.alerts()
        step = max((rank.step for rank in status.ranks if rank.step is not None), default=None)
        if step is None or (self._steps_seen and step < self._steps_seen[-1][1]):
            self._steps_seen.clear()
        if step is not None:
            self._steps_seen.append((began, step))
        columns = layout.column_widths(self._window.getmaxyx()[1])[1]
        wanted = replace(self._choices, order="", reverse=False), columns, status
        if wanted != self._table_of:
            self._table, self._table_of = read_table(self._viewer, self._choices, columns), wanted
        # The trainer may need this machine's cores.
        self._next_look = began + max(_INTERVAL, 4 * (time.monotonic() - began))

    def _rate(self) -> float | None:
        if self._status.state != "running" or len(self._steps_seen) < 2:
            return None
        (then, earlier), (now, latest) = self._steps_seen[0], self._steps_seen[-1]
        return (latest - earlier) / (now - then)

    def _draw(self) -> None:
        height, width = self._window.getmaxyx()
        label, table = self._reader.path.name, self._table
        rows = layout.status_rows(label, self._status, self._rate(), table.faults)
        rows += layout.alert_rows(self._alerts, width)
        rows += layout.heading_rows(table, self._choices, width)
        self._page = max(height - len(rows) - 1, 1)
        self._scrolled = max(min(self._scrolled, len(table.lines) - self._page), 0)
        alerted = {alert.name for alert in self._alerts}
        for line in in_order(table.lines, self._choices)[self._scrolled :][: self._page]:
            rows.append(layout.line_row(line, line.name in alerted, self._bars, width))
        if not table.lines:
            rows.append(layout.why_no_rows(self._status, self._choices))

        self._window.erase()
        for place, row in enumerate(rows[: height - 1]):
            self._put(place, row, width)
        if self._typed is None:
            self._put(height - 1, [(layout.KEYS, "faint")], width)
        else:
            self._put(height - 1, [(f"filter: {printable(self._typed)}_", "strong")], width)
        self._window.refresh()

    def _put(self, place: int, row: layout.Row, width: int) -> None:
        column, encoding = 0, self._window.encoding
        for piece, style in row:
            text = piece.encode(encoding, "replace").decode(encoding)[: width - column]
            while column + cells(text) > width:
                text = text[:-1]
            with suppress(curses.error):  # writing the last cell moves the cursor off the screen
                self._window.addstr(place, column, text, self._styles.get(style, 0))
            column += cells(text)

    def _choose(self, choices: Choices) -> None:
        self._choices, self._scrolled, self._next_look = choices, 0, 0

    def _type(self, typed: str, key: int | str) -> None:
        if key in ("\n", "\x1b", curses.KEY_ENTER):
            self._typed = None
            if key != "\x1b":
                is_pattern = any(letter in typed for letter in "*?[")
                pattern = typed if is_pattern else f"*{typed}*" if typed else "*"
                self._choose(replace(self._choices, pattern=pattern))
        elif key in ("\b", "\x7f", curses.KEY_BACKSPACE):
            self._typed = typed[:-1]
        elif isinstance(key, str) and key.isprintable():
            self._typed = typed + key

    def _press(self, key: int | str) -> None:
        now, everything = self._choices, len(self._table.lines)
        ranks: list[Rank] = [rank.rank for rank in self._status.ranks]
        rank = ranks[0] if now.rank is None and ranks else now.rank
        choices: dict[int | str, Choices] = {
            "s": replace(now, order=_after(now.order, ORDERS), reverse=False),
            "r": replace(now, reverse=not now.reverse),
            "t": replace(now, stat=_after(now.stat, STATS)),
            "w": replace(now, window=_after(now.window, WINDOWS)),
            "m": replace(now, mode=_after(self._table.mode, self._table.modes)),
            "k": replace(now, rank=_after(rank, [*ranks, "all"])),
            curses.KEY_RESIZE: now,
        }
        moves: dict[int | str, int] = {
            curses.KEY_DOWN: 1,
            curses.KEY_UP: -1,
            curses.KEY_NPAGE: self._page,
            curses.KEY_PPAGE: -self._page,
            curses.KEY_END: everything,
            curses.KEY_HOME: -everything,
        }
        self._scrolled += moves.get(key, 0)
        if key == "/":
            self._typed = ""
        elif key in choices:
            self._choose(choices[key])


def show(reader: Reader, choices: Choices) -> None:
    """Returns when the user quits, with the terminal as it was."""
    with suppress(locale.Error):
        locale.setlocale(locale.LC_CTYPE, "")
    try:
        curses.setupterm()
        curses.set_escdelay(50)
        with suppress(KeyboardInterrupt):
            curses.wrapper(lambda window: _Screen(window, reader, choices).run())
    except curses.error as error:
        raise Error(f"cannot draw on this terminal: {error}. Try TERM=xterm-256color.") from error
