"""What the commands share: exit statuses, arguments, messages and progress."""

import argparse
import sys
from collections.abc import Callable
from typing import NoReturn

from tensortap._errors import BadValueError

DONE, FINDING, ERROR = 0, 1, 2

_ERASE_LINE = "\r\x1b[K"


def printable(text: str) -> str:
    """`text` as one line, with escapes for whatever a terminal would act on."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def cells(text: str) -> int:
    """How many columns of a terminal the printable `text` takes."""
    from wcwidth import wcswidth

    return wcswidth(text)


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

    def __init__(self, label: str, total: float) -> None:
        from tqdm import tqdm  # a trainer imports this module too, and draws no bar

        look = "{desc} [{bar:30}] {percentage:3.0f}%, {remaining} left"
        self._bar = tqdm(
            desc=label, total=total, bar_format=look, ncols=79, nrows=24, leave=False, disable=None
        )

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def advance(self, amount: float = 1) -> None:
        self._bar.update(min(amount, self._bar.total - self._bar.n))
