"""Changes to PyTorch's process-wide state, each of which is undone.

docs/internals/hooks.md lists them.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any, TypeAlias

Undo: TypeAlias = Callable[[], None]


def replace(owner: Any, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> Undo:
    """Puts `wrap(original)` in the place of a class's or a module's function.

    Whoever has wrapped it in turn, or kept it, is passed through to the original once it is undone.
    """
    original, inherited = getattr(owner, name), name not in vars(owner)
    current = wrap(original)

    @wraps(original)
    def replacement(*args: object, **kwargs: object) -> object:
        return current(*args, **kwargs)

    def undo() -> None:
        nonlocal current
        current = original
        if vars(owner).get(name) is replacement:
            delattr(owner, name) if inherited else setattr(owner, name, original)

    setattr(owner, name, replacement)
    return undo


class Shared:
    """Changes that stay while anybody needs them. `install(undo)` makes them, and gives each
    one's reverse to `undo.callback`."""

    def __init__(self, install: Callable[[ExitStack], None]) -> None:
        self._install = install
        self._users = 0
        self._undo = ExitStack()

    def acquire(self) -> Undo:
        """Returns what releases them, to be called once."""
        if not self._users:
            with ExitStack() as undo:
                self._install(undo)
                self._undo = undo.pop_all()
        self._users += 1
        return self._release

    def _release(self) -> None:
        self._users -= 1
        if not self._users:
            self._undo.close()
