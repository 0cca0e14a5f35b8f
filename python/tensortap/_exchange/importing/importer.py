"""The one way into every format."""

import os
from dataclasses import dataclass
from pathlib import Path

from tensortap._errors import BadValueError
from tensortap._exchange.importing.array_files import SUFFIXES, about
from tensortap._exchange.importing.destination import Destination
from tensortap._exchange.importing.search import find_files
from tensortap._exchange.importing.source import (
    LAYOUTS,
    ImportOptions,
    NotImportable,
    SourceFile,
    Unreadable,
)
from tensortap._terminal import Progress, note


@dataclass(frozen=True)
class Imported:
    imported: int
    already_present: int
    skipped: int
    """Files and entries, each of which a note names."""
    unreadable: int
    """Those of them that may hold tensors, unlike a log."""


def _import_file(
    file: SourceFile, destination: Destination, progress: Progress
) -> list[Unreadable]:
    """Returns what it skipped."""
    problems: dict[str, Unreadable] = {}
    try:
        for item in file.read():
            if isinstance(item, Unreadable):
                problems[str(item)] = item
                continue
            try:
                destination.add(item, file.history)
            except (BadValueError, UnicodeError) as error:
                problem = about(item.name, Unreadable(error))
                problems[str(problem)] = problem
            progress.advance(item.share)
    except Unreadable as error:
        problems[str(error)] = error
    for problem in problems.values():
        _report(file.path, problem)
    return list(problems.values())


def _report(path: Path, problem: Unreadable) -> None:
    note(f"{'' if isinstance(problem, NotImportable) else 'warning: '}{path}: skipped: {problem}")


def import_files(
    source: str | os.PathLike[str], run: str | os.PathLike[str], options: ImportOptions
) -> Imported:
    """Creates the run if need be. Notes and progress go to the standard error."""
    source, run = Path(source), Path(run)
    if options.layout not in (None, *LAYOUTS):
        raise BadValueError(f"layout is {options.layout!r}, but must be one of {LAYOUTS}.")
    if not source.exists():
        raise BadValueError(f"{source} does not exist.")
    files, passed_over = find_files(source, run, options)
    for path, problem in passed_over:
        _report(path, problem)
    problems = [problem for _, problem in passed_over]
    if not files:
        raise BadValueError(
            f"{source} holds nothing to import. Give a file that ends in one of "
            f"{', '.join(SUFFIXES)}, a folder of such files, or a Cerebras Model Zoo's model_dir."
        )
    with Destination(run) as destination, Progress("importing", len(files)) as progress:
        for file in files:
            problems += _import_file(file, destination, progress)
    if destination.steps_back:
        note(
            f"{run} already had later steps of {destination.steps_back!r}. They still load, but "
            "curves take this import for a rollback and leave them out. For one history, import "
            "all the files at once into a new run."
        )
    unreadable = sum(not isinstance(problem, NotImportable) for problem in problems)
    return Imported(destination.added, destination.present, len(problems), unreadable)
