"""Reads the files of the Model Zoo's DumpActivations.

act_dumps.npz is followed by act_dumps_1.npz and so on. Each has a row for each batch of one
training or validation loop, or of a part of one, and states neither steps nor mode. Each launch
numbers its files from the start again, over those of the launch before.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tensortap._exchange.importing.array_files import Array, about, open_arrays
from tensortap._exchange.importing.launches import Launch
from tensortap._exchange.importing.plain_files import arrays_of_numbers
from tensortap._exchange.importing.source import (
    ImportOptions,
    Item,
    SourceFile,
    Unreadable,
    as_bytes,
    skipped_file,
)
from tensortap._terminal import counted, note

_DUMP = re.compile(r"act_dumps(?:_([1-9]\d{0,8}))?\.npz")
_BACKWARD = re.compile(r"\.bwd(\.|\Z)")


@dataclass(frozen=True)
class _Dump:
    path: Path
    batches: int
    has_backward: bool


def dump_number(path: Path) -> int | None:
    parts = _DUMP.fullmatch(path.name)
    return int(parts[1] or 0) if parts else None


def _row_count(array: Array) -> int:
    return array.shape[0] if array.shape else 0


def _survey(folder: Path) -> dict[int, _Dump]:
    """The folder's dumps that can be opened, by number."""
    dumps = {}
    for path in folder.glob("act_dumps*.npz"):
        if (number := dump_number(path)) is None:
            continue
        with suppress(Unreadable), open_arrays(path, verify=False) as file:
            forward = [array for key, array in file.arrays.items() if not _BACKWARD.search(key)]
            rows = Counter(map(_row_count, forward or file.arrays.values())).most_common(1)[0][0]
            if rows:
                has_backward = any(map(_BACKWARD.search, [*file.arrays, *file.problems]))
                dumps[number] = _Dump(path, rows, has_backward)
    return dict(sorted(dumps.items()))


def launches_beside(folder: Path, options: ImportOptions) -> list[Launch]:
    """Those of the model_dir that holds this folder of dumps, oldest first."""
    paths = (
        path for name in ("events", "train") for path in folder.parent.glob(f"{name}/events.*")
    )
    launches = {Launch.of(path, options) for path in paths}
    return sorted(filter(None, launches), key=lambda launch: launch.age)


def _first_step(folder: Path, logged: list[int], batches: int) -> int:
    """From the steps at which the launch logged anything, which may be only every Nth."""
    if not logged or logged[0] <= 1:
        return logged[0] if logged else 1
    period = logged[1] - logged[0] if len(logged) > 1 else None
    if period == 1:
        return logged[0]
    # Unless it counts from the very start, go back from its last step.
    first = 1 if period == logged[0] else max(min(logged[-1] - batches + 1, logged[0]), 1)
    note(
        f"warning: the job did not log every step, so that the dumps in {folder} begin at step "
        f"{first} is an estimate. --first-step sets it."
    )
    return first


def _read(
    dump: _Dump, mode: str, rank: int, step: int, call: int | None
) -> Iterator[Item | Unreadable]:
    """With `call`, the batches are calls of one step, from that one on."""
    with open_arrays(dump.path) as file:
        arrays, problems = arrays_of_numbers(file)
        yield from problems
        for key, array in list(arrays.items()):
            if not (rows := _row_count(array)) or rows % dump.batches:
                yield about(key, Unreadable(f"it has {rows} rows for {dump.batches} batches"))
                del arrays[key]
        total = sum(map(_row_count, arrays.values()))
        for batch in range(dump.batches):
            for key, array in arrays.items():
                # With micro-batches, a parameter's gradient has a row for each.
                each = _row_count(array) // dump.batches
                for repeat in range(each):
                    yield Item(
                        name=key,
                        mode=mode,
                        rank=rank,
                        step=step + batch if call is None else step,
                        call=repeat if call is None else (call + batch) * each + repeat,
                        dtype=array.number_dtype(),
                        shape=array.shape[1:],
                        data=as_bytes(array.rows(batch * each + repeat)),
                        share=1 / total,
                    )


def _unopened(path: Path) -> Iterator[Item | Unreadable]:
    with open_arrays(path):  # which raises the better reason, if there is one
        yield Unreadable("it holds no rows")


def plan(paths: list[Path], launches: list[Launch], options: ImportOptions) -> Iterator[SourceFile]:
    """`paths` are in one folder, and `launches` are those that wrote there, oldest first."""
    folder = paths[0].parent
    dumps = _survey(folder)
    history = launches[-1].history if launches else str(folder)
    trained, validated = (
        launches[-1].steps[trains] if launches else [] for trains in (True, False)
    )
    only_validates = bool(validated) and not trained
    # Only training has a backward pass.
    some_train = any(dump.has_backward for dump in dumps.values())
    training = {
        number: dump.batches
        for number, dump in dumps.items()
        if not only_validates and (dump.has_backward or not some_train)
    }
    if options.first_step is not None:
        first = options.first_step
    else:
        first = (
            validated[0] if only_validates else _first_step(folder, trained, sum(training.values()))
        )

    wanted = {number: path for path in paths if (number := dump_number(path)) is not None}
    for number in sorted(wanted.keys() - dumps.keys()):
        yield SourceFile(wanted[number], history, partial(_unopened, wanted[number]))
    next_step, calls, stale = first + only_validates, 0, False
    for place, (number, dump) in enumerate(dumps.items()):
        lost = number - place
        step = next_step + lost * max(training.values(), default=0)
        if number in training:
            read = partial(_read, dump, options.mode or "train", options.rank, step, None)
            next_step, calls = next_step + dump.batches, 0
        else:
            read = partial(_read, dump, "validate", options.rank, step - 1, calls)
            calls += dump.batches
        if len(launches) > 1 and options.first_step is None:
            goes_on = dump.has_backward and step > max(trained, default=step - only_validates)
            stale = stale or goes_on
        if number not in wanted:
            continue
        if stale:
            reason = "the latest launch logged none of its steps, so an earlier one left it"
            yield skipped_file(wanted[number], Unreadable(f"{reason}. --first-step imports it"))
            continue
        if lost:
            note(
                f"warning: {dump.path} follows {counted(lost, 'missing or damaged dump')}, so its "
                "steps are an estimate."
            )
        yield SourceFile(wanted[number], history, read)
