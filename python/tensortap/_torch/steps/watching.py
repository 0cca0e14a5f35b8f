"""Starts a `watch`, and retires those that the script has abandoned."""

import gc
import os
import weakref
from collections.abc import Callable

from torch import nn

from tensortap._capture.recording import Recording, recordings
from tensortap._torch import compat
from tensortap._torch.attachment import Attachment, attach
from tensortap._torch.steps.call_watcher import CallWatcher
from tensortap._torch.steps.update_watcher import UpdateWatcher
from tensortap._torch.steps.watcher import Watcher

#: With the real path of each one's run.
_watches: weakref.WeakKeyDictionary[Recording, bytes] = weakref.WeakKeyDictionary()


class Models(nn.Module):
    """Several models as one. An nn.ModuleDict would refuse names such as `train` and `items`."""

    def __init__(self, models: dict[str, nn.Module]) -> None:
        super().__init__()
        compat.modules.members(self)[0].update(models)


def start(recording: Recording, attachment: Attachment, path: bytes, *, by_updates: bool) -> None:
    (UpdateWatcher if by_updates else CallWatcher)(recording, attachment, None)
    _watches[recording] = os.path.realpath(path)


def retire_abandoned(path: bytes) -> None:
    """Closes the watch of the run at `path`, and those whose model the script no longer holds."""
    resumers = []
    for recording in [each for each in recordings if each in _watches]:
        if _watches[recording] == os.path.realpath(path):
            recording.close("")
        elif isinstance(recording.finder, Watcher):
            resumers.append(_let_go(recording.finder))
    if resumers:
        # Twice, since the extension's objects hide what they hold from the collector.
        gc.collect()
        gc.collect()
    for resume in resumers:
        resume()


def _let_go(watcher: Watcher) -> Callable[[], None]:
    """Only with every hook off can the collector tell whether anybody else holds the model. Returns
    what hooks it again if so, and otherwise closes the Recording."""
    recording, training = watcher.recording, watcher.attachment.training
    kind, step, mid_step = type(watcher), watcher.settled_step(), watcher.is_mid_step()
    wrapper, root = weakref.ref(watcher.attachment.model), _weakly(watcher.attachment.root)
    optimizers, scaler = training.updates.known.copy(), training.scaler
    recording.unhook()

    def resume() -> None:
        model = root() if (outer := wrapper()) is None else outer
        if model is None:
            recording.close("")
            return
        resumed = kind(recording, attach(recording, model, list(optimizers), scaler), step)
        if mid_step:
            resumed.be_in("train")

    return resume


def _weakly(module: nn.Module) -> Callable[[], nn.Module | None]:
    """A holder that was made only for `watch` is made again, as long as all its parts are alive."""
    itself = weakref.ref(module)
    parts = {
        name: _weakly(child)
        for name, child in module.named_children()
        if next(child.parameters(), None) is not None
    }

    def revive() -> nn.Module | None:
        if (alive := itself()) is not None:
            return alive
        found = {name: part for name, get in parts.items() if (part := get()) is not None}
        return Models(found) if parts and len(found) == len(parts) else None

    return revive
