"""A basic slice as the text that settings files and the extensions take."""

import operator
from typing import SupportsIndex


def _number(item: object) -> str:
    is_array = getattr(item, "ndim", 0) > 0
    if is_array or isinstance(item, bool) or not isinstance(item, SupportsIndex):
        raise TypeError(
            f"index must be a basic slice, as in np.s_[:, -1], not {type(item).__name__}"
        )
    return str(max(-(2**63), min(operator.index(item), 2**63 - 1)))


def _item(item: object) -> str:
    if item is None or item is ...:
        return "None" if item is None else "..."
    if isinstance(item, slice):
        bounds = [item.start, item.stop] + ([] if item.step is None else [item.step])
        return ":".join("" if each is None else _number(each) for each in bounds)
    return _number(item)


def index_text(index: object) -> str:
    """Empty for None, which takes the whole tensor."""
    if index is None or isinstance(index, str):
        return index or ""
    return ", ".join(map(_item, index if isinstance(index, tuple) else (index,)))
