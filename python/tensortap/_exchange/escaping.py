"""Names and modes are any text, so each format writes %XX for what it cannot hold safely."""

import re
from urllib.parse import quote

_LONGEST_LABEL = 100  # leaves room in a file's name of 255 bytes


def percent_codes(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode(errors="surrogateescape"))


def escape(text: str, unsafe: re.Pattern[str]) -> str:
    """`text` with %XX for `unsafe`, which must match `%` too, and for what is not printable."""
    text = unsafe.sub(lambda found: percent_codes(found[0]), text)
    return text if text.isprintable() else "".join(map(_printable, text))


def _printable(letter: str) -> str:
    return letter if letter.isprintable() else percent_codes(letter)


class Labels:
    """Gives each mode and rank a label that is safe as one part of a path: `train.rank0`."""

    def __init__(self) -> None:
        self._modes: dict[str, str] = {}

    def of(self, mode: str, rank: int) -> str:
        label = quote(mode, safe="", errors="surrogateescape").replace(".", "%2E")
        if len(label) > _LONGEST_LABEL:
            label = f"mode@{len(self._modes)}"
        return f"{self._modes.setdefault(mode, label)}.rank{rank}"
