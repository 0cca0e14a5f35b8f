"""Reads what one launch of a Cerebras Model Zoo job summarised.

Its scalars are in a TensorBoard event file, events.out.tfevents.<x>. Beside that is a folder with
`__metadata__` and a `torch.save` file for each tensor:

    1.0  events.out.cbevents.<x>/tensors/<name>/<step>.<ns since epoch>
    1.1  events.out.csevents.<x>/tensors/<name>/<step>.<local ISO time>.pt
"""

import json
import operator
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortap._exchange.importing.array_files import saved_array
from tensortap._exchange.importing.source import (
    ImportOptions,
    Item,
    NotImportable,
    SourceFile,
    Unreadable,
    as_bytes,
    failure_as_unreadable,
    skipped_file,
)
from tensortap._exchange.importing.torch_files import load_saved

_EVENTS = re.compile(r"events\.out\.(?:cb|cs|tf)events\.(.*)(?<!\.tensortap)", re.DOTALL)
_TENSOR_FILE = re.compile(r"(-?\d{1,19})\.(.+)")
_VALIDATION = re.compile(r"validate_(\d+)/(.+)", re.DOTALL)  # the number is the data loader's
_VERSIONS = ("1.0", "1.1")

_Calls = Counter[tuple[str, str, int]]  # by mode, name and step


def _numbers_in(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]


def _check_version(folder: Path) -> None:
    try:
        # 1.0 states its version as text, and 1.1 as a number.
        version = str(json.loads((folder / "__metadata__").read_bytes())["__version__"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise Unreadable("its __metadata__ is missing, is no JSON, or states no version") from error
    if version not in _VERSIONS:
        raise Unreadable(f"unknown version {version[:40]}; known are {' and '.join(_VERSIONS)}")


def _number_of(value: Any) -> NDArray[Any] | None:
    """Of an event's value, if it is a scalar."""
    if value.HasField("simple_value"):
        return np.array(value.simple_value, np.float32)
    if value.HasField("tensor"):
        from tensorboard.util.tensor_util import make_ndarray

        array: NDArray[Any] = make_ndarray(value.tensor)
        return array if array.shape == () and array.dtype.kind in "biuf" else None
    return None


@dataclass(frozen=True)
class Launch:
    folder: Path
    suffix: str
    options: ImportOptions

    @staticmethod
    def of(path: Path, options: ImportOptions) -> "Launch | None":
        """If `path` is its event file or its folder of tensors, or a link to either."""
        path = path.resolve()
        parts = _EVENTS.fullmatch(path.name)
        return Launch(path.parent, parts[1], options) if parts else None

    @property
    def history(self) -> str:
        return str(self._path("tf"))

    @property
    def age(self) -> tuple[list[int], str]:
        """Sorts the oldest first: the suffix begins with the time."""
        return _numbers_in(self.suffix)[:1], self.history

    @cached_property
    def steps(self) -> dict[bool, list[int]]:
        """The sorted steps at which it trained (True) and validated (False)."""
        found = {(tag, step) for step, _, tag, _ in self._tensor_files[0]}
        with suppress(Unreadable):
            found.update((tag, step) for tag, step, *_ in self._events())
        steps: dict[bool, set[int]] = {True: set(), False: set()}
        for tag, step in found:
            steps[self.folder.name != "eval" and not _VALIDATION.fullmatch(tag)].add(step)
        return {trains: sorted(its) for trains, its in steps.items()}

    def files(self) -> Iterator[SourceFile]:
        calls: _Calls = Counter()
        tensors, problems = self._tensor_files
        yield from problems
        for step, _, tag, path in tensors:
            mode, name = self._split(tag)
            read = partial(self._read_tensor, path, mode, name, calls[mode, name, step])
            calls[mode, name, step] += 1
            yield SourceFile(path, self.history, read)
        if self._path("tf").is_file():
            yield SourceFile(self._path("tf"), self.history, partial(self._read_scalars, calls))

    def _path(self, tag: str) -> Path:
        return self.folder / f"events.out.{tag}events.{self.suffix}"

    def _split(self, tag: str) -> tuple[str, str]:
        """The mode and the name. Releases before the Trainer have a folder for each mode."""
        if parts := _VALIDATION.fullmatch(tag):
            return "validate" if parts[1] == "0" else f"validate_{parts[1]}", parts[2]
        return self.options.mode or ("validate" if self.folder.name == "eval" else "train"), tag

    @cached_property
    def _tensor_files(self) -> tuple[list[tuple[int, list[int], str, Path]], list[SourceFile]]:
        """Each file's step, time, tag and path, in that order; and what is no such file."""
        found, problems = [], []
        for folder in filter(Path.exists, map(self._path, ("cb", "cs"))):
            try:
                _check_version(folder)
            except Unreadable as reason:
                problems.append(skipped_file(folder, reason))
                continue
            for path in sorted(folder.rglob("*")):
                if path.is_dir() or path == folder / "__metadata__":
                    continue
                top, *tag = path.relative_to(folder).parts[:-1] or [""]
                if top == "tensors" and tag and (parts := _TENSOR_FILE.fullmatch(path.name)):
                    found.append((int(parts[1]), _numbers_in(parts[2]), "/".join(tag), path))
                else:
                    misnamed = NotImportable("it is not named tensors/<name>/<step>.<time>")
                    problems.append(skipped_file(path, misnamed))
        return sorted(found), problems

    def _read_tensor(self, path: Path, mode: str, name: str, call: int) -> Iterator[Item]:
        with failure_as_unreadable():
            saved = load_saved(path)
            array = saved_array(saved["tensor"])
            item = Item(
                name=name,
                mode=mode,
                rank=self.options.rank,
                step=operator.index(saved["step"]),
                call=call,
                ns_since_epoch=operator.index(saved["ns_since_epoch"]),
                dtype=array.number_dtype(),
                shape=array.shape,
                data=as_bytes(array.whole()),
            )
        yield item

    def _events(self) -> Iterator[tuple[str, int, float, Any]]:
        """Each value, after its tag, step and time."""
        with failure_as_unreadable():
            from tensortap._exchange.event_files import read_events

            for event in read_events(self._path("tf")):
                for value in event.summary.value:
                    yield value.tag, event.step, event.wall_time, value

    def _read_scalars(self, calls: _Calls) -> Iterator[Item | Unreadable]:
        with failure_as_unreadable():
            for tag, step, seconds, value in self._events():
                if (number := _number_of(value)) is None:
                    yield NotImportable(f"{tag[:100]!r}: it is no scalar")
                    continue
                mode, name = self._split(tag)
                yield Item(
                    name=name,
                    mode=mode,
                    rank=self.options.rank,
                    step=step,
                    call=calls[mode, name, step],
                    ns_since_epoch=round(seconds * 1e9),
                    dtype=number.dtype.name,
                    shape=(),
                    data=as_bytes(number),
                    share=0,
                )
                calls[mode, name, step] += 1
