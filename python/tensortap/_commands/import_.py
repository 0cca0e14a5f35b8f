"""Reads .npz files and Cerebras tensor summaries into a run, which it creates if need be."""

import argparse
import json
from pathlib import Path

from tensortap._errors import BadValueError
from tensortap._exchange.importing import cerebras_summaries, npz_import
from tensortap._exchange.importing.destination import Destination
from tensortap._exchange.importing.source import Defaults, SourceFile, Unreadable
from tensortap._terminal import (
    DONE,
    FINDING,
    Parser,
    Progress,
    counted,
    note,
    printable,
    whole_number,
)

# Each has `find(source, defaults) -> Iterator[SourceFile]`.
_FORMATS = (cerebras_summaries, npz_import)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser("import", __doc__)
    add = parser.add_argument
    add("source", metavar="SOURCE", type=Path, help="a file, or a folder to search")
    add("run", metavar="RUN", type=Path, help="the run's folder")
    add("--mode", help="the mode, where the files state none (default: train)")
    add(
        "--rank",
        metavar="N",
        type=whole_number(0, 2**31 - 1),
        default=0,
        help="the rank, where the files state none (default: 0)",
    )
    add(
        "--first-step",
        metavar="STEP",
        type=whole_number(-(2**62), 2**62),
        default=0,
        help="the step of the first row, where the files state none (default: 0)",
    )
    add("--json", action="store_true", help="report in JSON")
    return parser.parse_args(argv)


def _find_files(source: Path, defaults: Defaults) -> list[SourceFile]:
    if not source.exists():
        raise BadValueError(f"{source} does not exist.")
    files = [file for reader in _FORMATS for file in reader.find(source, defaults)]
    if not files:
        raise BadValueError(
            f"{source} holds nothing to import. Give an .npz file, or a folder with .npz files "
            "or with Cerebras summaries (events.out.cbevents.* or events.out.csevents.*)."
        )
    return files


def _import_file(file: SourceFile, destination: Destination, progress: Progress) -> int:
    """Returns how many files or entries it skipped, with a warning for each."""
    problems = []
    try:
        for item in file.read():
            if isinstance(item, Unreadable):
                problems.append(str(item))
                continue
            try:
                destination.add(item, file.history)
            except (BadValueError, UnicodeError) as error:
                problems.append(f"{item.name[:100]!r}: {error}")
            progress.advance(item.share)
    except Unreadable as error:
        problems.append(str(error))
    for problem in dict.fromkeys(problems):
        note(f"warning: {file.path}: skipped: {problem}")
    return len(set(problems))


def main(argv: list[str]) -> int:
    options = _parse(argv)
    files = _find_files(options.source, Defaults(options.mode, options.rank, options.first_step))
    with Destination(options.run) as destination, Progress("importing", len(files)) as progress:
        skipped = sum(_import_file(file, destination, progress) for file in files)

    if destination.steps_back:
        note(
            f"{options.run} already had later steps of {destination.steps_back!r}. They still "
            "load, but curves take this import for a rollback and leave them out. For one "
            "history, import all the files at once into a new run."
        )
    imported, present = destination.added, destination.present
    if options.json:
        print(json.dumps({"imported": imported, "already_present": present, "skipped": skipped}))
    else:
        line = f"Imported {counted(imported, 'record')} into {options.run}"
        line += f", which had {present} already" if present else ""
        line += f". Skipped {skipped} that could not be read." if skipped else "."
        print(printable(line))
    return FINDING if skipped else DONE
