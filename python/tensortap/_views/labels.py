"""Names for places that are too narrow for them."""

import re
from collections.abc import Callable

_LAYER = re.compile(r"(?<=[./])\d+(?=[.:]|$)")


def layer_of(name: str) -> tuple[str, int, str] | None:
    """What comes before a name's first number, that number, and what comes after it."""
    found = _LAYER.search(name)
    return (name[: found.start()], int(found[0]), name[found.end() :]) if found else None


def in_layer_order(name: str) -> tuple[str, int, str]:
    """A key for sorting that puts layer 2 before layer 10."""
    return layer_of(name) or (name, 0, "")


def shortened(name: str, width: int, measure: Callable[[str], int] = len) -> str:
    """Keeps what tells a name from its neighbours: its kind, its layer's number and its end."""
    if measure(name) <= width:
        return name
    kind = name[: name.find("/") + 1]
    head, tail = kind, name[len(kind) :]
    if (layer := layer_of(name)) and len(layer[0]) >= len(kind):
        before, number, tail = layer
        head = f"{kind}{'' if before == kind else '..'}{number}"
        if measure(head + tail) <= width:
            return head + tail
    if measure(head) + 2 > width:
        head = ""
    tail = tail[-width:]
    while tail and measure(f"{head}..{tail}") > width:
        tail = tail[1:]
    return f"{head}..{tail}"
