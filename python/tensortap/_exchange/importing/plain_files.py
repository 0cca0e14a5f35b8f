"""Reads files of arrays that do not state their steps: paths and shapes tell, or `--layout`."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tensortap._exchange.importing.array_files import UNNAMED, Array, ArrayFile, about, open_arrays
from tensortap._exchange.importing.source import (
    ImportOptions,
    Item,
    NotImportable,
    SourceFile,
    Unreadable,
    as_bytes,
    skipped_file,
)
from tensortap._terminal import counted, note

_MOST_EMPTY_ROWS = 1_000_000  # they take no room, so the file's size does not bound them
_STEP_WORDS = "global_?step|steps?|iter|iteration|checkpoint|ckpt"
_STEP = re.compile(rf"(?<![a-z])(?:{_STEP_WORDS})[-_=. ]?(\d+)|(?<![^/])(\d+)\Z", re.IGNORECASE)
_RANK = re.compile(r"(?<![a-z])rank[-_=. ]?(\d+)", re.IGNORECASE)
_NUMBER = re.compile(r"(\d+)")
_STEP_KEYS = ("step", "global_step")
_PARAMETER = re.compile(r"(\A|[./])(weight|bias)\Z")


@dataclass(frozen=True)
class PlainFile:
    path: Path
    label: str
    """Its path within the source, without the step, the rank and the suffix."""
    rank: int
    step: int
    is_stack: bool
    keys: list[str]


def arrays_of_numbers(file: ArrayFile) -> tuple[dict[str, Array], list[Unreadable]]:
    """And why each other entry is not among them."""
    arrays, problems = {}, list(file.problems.values())
    for key, array in file.arrays.items():
        try:
            array.number_dtype()
            if not math.prod(array.shape) and array.shape[0] > _MOST_EMPTY_ROWS:
                raise Unreadable(f"it has {array.shape[0]} rows and no values")
            arrays[key] = array
        except Unreadable as reason:
            problems.append(about(key, reason))
    return arrays, problems


def _cut_out(pattern: re.Pattern[str], text: str) -> tuple[int | None, str]:
    """The number in the last match, and the text without that match."""
    if not (matches := list(pattern.finditer(text))):
        return None, text
    last = matches[-1]
    return int(last[last.lastindex or 0]), text[: last.start()] + text[last.end() :]


def _stated_step(arrays: dict[str, Array]) -> int | None:
    for key in _STEP_KEYS:
        if key in arrays and not arrays[key].shape and "int" in arrays[key].number_dtype():
            return int(arrays[key].whole())
    return None


def _looks_stacked(path: Path, arrays: dict[str, Array]) -> bool:
    # A layer's weight and bias share their first dimension too.
    if path.suffix.lower() != ".npz" and any(map(_PARAMETER.search, arrays)):
        return False
    return len({array.shape[0] for array in arrays.values() if array.shape}) == 1


def survey(path: Path, root: Path, file: ArrayFile, options: ImportOptions) -> PlainFile:
    """`root` is the folder that was searched. Its own name may be the step or the rank too."""
    arrays, _ = arrays_of_numbers(file)
    folder = root.resolve().name
    told = (
        folder
        if (_STEP.fullmatch(folder) or _RANK.fullmatch(folder)) and not folder.isdigit()
        else ""
    )
    rank, text = _cut_out(_RANK, f"{told}/{path.relative_to(root).with_suffix('')}")
    step, text = _cut_out(_STEP, text)
    if step is None:
        step = _stated_step(arrays)
    if step is None and options.layout == "per-step":
        step, text = _cut_out(_NUMBER, text)
        if step is None:
            raise Unreadable("its name has no step, which --layout per-step needs")
    is_stack = options.layout == "stack"
    if options.layout is None:
        is_stack = step is None and _looks_stacked(path, arrays)
    if step is None or (options.layout in ("stack", "snapshot") and options.first_step is not None):
        step = options.first_step or 0
    parts = (re.sub(r"([-_. ])[-_. ]+", r"\1", part).strip("-_. ") for part in text.split("/"))
    label = "/".join(filter(None, parts)) or (folder if folder and not told else "tensor")
    return PlainFile(path, label, options.rank if rank is None else rank, step, is_stack, [*arrays])


def _read(plain: PlainFile, names: dict[str, str], mode: str) -> Iterator[Item | Unreadable]:
    with open_arrays(plain.path) as file:
        arrays, problems = arrays_of_numbers(file)
        yield from problems
        if not arrays and not problems:
            yield NotImportable("it holds no arrays")
        cut = {
            key: array.shape[0] for key, array in arrays.items() if plain.is_stack and array.shape
        }
        total = sum(cut.get(key, 1) for key in arrays)
        for row in range(max(cut.values(), default=0) or 1):
            for key, array in arrays.items():
                if row < cut.get(key, 1):
                    yield Item(
                        name=names[key],
                        mode=mode,
                        rank=plain.rank,
                        step=plain.step + row,
                        dtype=array.number_dtype(),
                        shape=array.shape[1:] if key in cut else array.shape,
                        data=as_bytes(array.rows(row) if key in cut else array.whole()),
                        share=1 / total,
                    )


def _note_stacks(files: list[PlainFile], options: ImportOptions) -> None:
    if options.layout is None and (stacks := [file.path for file in files if file.is_stack]):
        others = f" and {counted(len(stacks) - 1, 'other file')}" if len(stacks) > 1 else ""
        note(
            f"took the first dimension in {stacks[0]}{others} for steps. If a file is one step, "
            "add --layout snapshot, or --layout per-step if a number in its name is the step."
        )


def plan(files: list[PlainFile], options: ImportOptions) -> Iterator[SourceFile]:
    _note_stacks(files, options)
    labels = defaultdict(set)
    for file in files:
        for key in file.keys:
            labels[key].add(file.label)
    given_by: dict[tuple[str, int, int], Path] = {}
    for file in sorted(files, key=lambda file: (file.rank, file.step, file.path)):
        # Files of different names may use one key for different things.
        names = {key: key if len(labels[key]) == 1 else f"{file.label}/{key}" for key in file.keys}
        if UNNAMED in names:
            names[UNNAMED] = file.label
        places = [(name, file.rank, file.step) for name in names.values()]
        if twin := next((given_by[place] for place in places if place in given_by), None):
            reason = f"{twin} has the same names at step {file.step}. Import it into another run"
            yield skipped_file(file.path, Unreadable(reason))
            continue
        given_by.update(dict.fromkeys(places, file.path))
        yield SourceFile(file.path, "plain", partial(_read, file, names, options.mode or "train"))
