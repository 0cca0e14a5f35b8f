"""Reads Cerebras tensor summaries.

A summary writer fills one folder, which has `__metadata__` and a `torch.save` file for each tensor:

    1.0  events.out.cbevents.<x>/tensors/<name>/<step>.<ns since epoch>
    1.1  events.out.csevents.<x>/tensors/<name>/<step>.<local ISO time>.pt
"""

import json
import operator
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from tensortap._errors import Error
from tensortap._exchange.importing.source import (
    Defaults,
    Item,
    SourceFile,
    Unreadable,
    check_zip,
    damage_as_unreadable,
)

_FOLDER = re.compile(r"events\.out\.c[bs]events\.(.*)", re.DOTALL)
_EVENT_FILE = "events.out.tfevents."
_TENSOR_FILE = re.compile(r"(-?\d{1,19})\.(.+)")
_VERSIONS = ("1.0", "1.1")


def _folders(source: Path) -> list[Path]:
    """Oldest first: what follows the prefix begins with the time."""
    if _FOLDER.fullmatch(source.resolve().name):
        found = [source.resolve()]
    elif source.is_dir():
        found = list(source.rglob("events.out.c[bs]events.*"))
    elif source.name.startswith(_EVENT_FILE):
        suffix = source.name.removeprefix(_EVENT_FILE)
        found = [source.with_name(f"events.out.{tag}.{suffix}") for tag in ("cbevents", "csevents")]
    else:
        found = []
    folders = (folder for folder in found if folder.is_dir())
    return sorted(folders, key=lambda folder: (_FOLDER.sub(r"\1", folder.name), folder))


def _check_version(folder: Path) -> None:
    try:
        # 1.0 states its version as text, and 1.1 as a number.
        version = str(json.loads((folder / "__metadata__").read_bytes())["__version__"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise Unreadable("its __metadata__ is missing or states no version") from error
    if version not in _VERSIONS:
        raise Unreadable(f"unknown version {version[:40]}; known are {' and '.join(_VERSIONS)}")


def _refuse(reason: Unreadable) -> Iterator[Item]:
    raise reason


def _read(path: Path, name: str, mode: str, rank: int, call: int) -> Iterator[Item]:
    try:
        import torch
    except ImportError as error:
        raise Error("Cerebras summaries are PyTorch files. Run `pip install torch`.") from error
    with damage_as_unreadable(), warnings.catch_warnings(action="ignore"):
        if zipfile.is_zipfile(path):  # torch.load ignores the checksums that torch.save writes
            with zipfile.ZipFile(path) as archive:
                # They are all 0 where the writer had them turned off.
                if any(entry.CRC for entry in archive.infolist()):
                    check_zip(archive)
        saved = torch.load(path, map_location="cpu", weights_only=True)
        tensor = saved["tensor"].detach().to_dense().resolve_conj().resolve_neg()
        if tensor.is_quantized:
            tensor = tensor.dequantize()
        # A fresh tensor, since a reshaped view of one element may keep any stride.
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
        item = Item(
            name=name,
            kind="tensor",
            mode=mode,
            rank=rank,
            step=operator.index(saved["step"]),
            call=call,
            ns_since_epoch=operator.index(saved["ns_since_epoch"]),
            dtype=str(tensor.dtype).removeprefix("torch."),
            shape=tuple(tensor.shape),
            data=flat.view(torch.uint8).numpy() if flat.numel() else np.empty(0, np.uint8),
        )
    yield item


def _files(folder: Path, defaults: Defaults) -> Iterator[SourceFile]:
    history = str(folder)
    # The Model Zoo keeps an evaluation's summaries in a folder named eval.
    mode = defaults.mode or ("validate" if folder.parent.name == "eval" else "train")
    tensors = folder / "tensors"
    found = []
    for path in sorted(path for path in tensors.rglob("*") if path.is_file()):
        if (parts := _TENSOR_FILE.fullmatch(path.name)) and path.parent != tensors:
            found.append((int(parts[1]), parts[2], path))
        else:
            reason = Unreadable("it is not named <name>/<step>.<time>")
            yield SourceFile(path, history, partial(_refuse, reason))
    calls: Counter[tuple[str, int]] = Counter()
    for step, _, path in sorted(found):
        name = path.parent.relative_to(tensors).as_posix()
        read = partial(_read, path, name, mode, defaults.rank, calls[name, step])
        calls[name, step] += 1
        yield SourceFile(path, history, read)


def find(source: Path, defaults: Defaults) -> Iterator[SourceFile]:
    for folder in _folders(source):
        try:
            _check_version(folder)
        except Unreadable as reason:
            yield SourceFile(folder, str(folder), partial(_refuse, reason))
        else:
            yield from _files(folder, defaults)
