"""Stores a tensor that is logged."""

from torch import Tensor

from tensortap._capture.arguments import as_bytes
from tensortap._capture.recording import Recording, Step
from tensortap._capture.values import Log, log_number
from tensortap._torch import compat, tensors
from tensortap._torch.state import shards


def log_value(log: Log, name: str, value: object) -> None:
    """For a tensor, a number or a NumPy array."""
    if tensors.is_symbol(value):
        return
    if not isinstance(value, Tensor):
        log_number(log, name, value)
    elif not log(as_bytes(name), value):
        tensors.log_tensor(log, name, value)


def log(recording: Recording, name: str, value: object, step: Step) -> None:
    """The same, with where a shard lies in the whole."""
    if compat.distributed.is_dtensor(value):
        with shards.logging(recording.session, as_bytes(name), value):
            log_value(recording.logger(step), name, value)
    else:
        log_value(recording.logger(step), name, value)
