"""What the commands share: exit statuses, arguments, messages and progress."""

import argparse
import sys
import time
from collections.abc import Callable
from typing import NoReturn, Self

from tensortap._errors import BadValueError

DONE, FINDING, ERROR = 0, 1, 2

_ERASE_LINE = "\r\x1b[K"


def printable(text: str) -> str:
    """`text` as one line, with escapes for whatever a terminal would act on."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def note(message: str) -> None:
    """Writes one line to the standard error, over any progress bar."""
    erase = _ERASE_LINE if sys.stderr.isatty() else ""
    print(f"{erase}tensortap: {printable(message)}", file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def whole_number(least: int = -(2**63), most: int = 2**63 - 1) -> Callable[[str], int]:
    """A type for argparse."""

    def parse(text: str) -> int:
        try:
            if least <= (number := int(text)) <= most:
                return number
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number from {least} to {most}")

    return parse


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, as the C++ commands do."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(f"tensortap {command}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise BadValueError(f"{message}. See `{self.prog} --help`.")


class Progress:
    """A bar on the standard error if that is a terminal, erased at the end."""

    _WIDTH = 30

    def __init__(self, label: str, total: float) -> None:
        self._label = label
        self._total = total
        self._done = 0.0
        self._at_terminal = sys.stderr.isatty()
        self._next_draw = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._at_terminal:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)

    def advance(self, amount: float = 1) -> None:
        self._done += amount
        if not self._at_terminal or not self._total or time.monotonic() < self._next_draw:
            return
        self._next_draw = time.monotonic() + 0.1
        part = min(self._done / self._total, 1)
        bar = ("#" * int(part * self._WIDTH)).ljust(self._WIDTH)
        print(f"\r{self._label} [{bar}] {part:4.0%}", end="", file=sys.stderr, flush=True)
