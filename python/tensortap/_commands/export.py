"""Writes a run's records as files that other tools read."""

import argparse
import json
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from tensortap._errors import BadValueError, Error
from tensortap._exchange.exporting.selection import KINDS, Selection
from tensortap._reading import Reader
from tensortap._terminal import (
    DONE,
    FINDING,
    Parser,
    counted,
    note,
    printable,
    whole_number,
)


@dataclass(frozen=True)
class _Format:
    """Its module is formats/<name>_export.py, with `write(selection, options) -> list[Path]`."""

    suffixes: tuple[str, ...]
    kinds: tuple[str, ...] = KINDS
    library: str | None = None
    """What the extra of the format's name installs."""


_FORMATS = {
    "npz": _Format((".npz",)),
    "hdf5": _Format((".h5", ".hdf5"), library="h5py"),
    "tensorboard": _Format((), library="tensorboard"),
    "safetensors": _Format((".safetensors",), ("tensor",)),
    "parquet": _Format((".parquet",), ("tensor", "stats"), library="pyarrow"),
    "csv": _Format((".csv",), ("tensor", "stats")),
}


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser("export", __doc__)
    add = parser.add_argument
    small_number = whole_number(0, 2**31 - 1)
    add("run", metavar="RUN", help="the run's folder")
    add("out", metavar="OUT", type=Path, help="a file; for npz and tensorboard, a folder")
    add("--format", choices=_FORMATS, help="by default what OUT's suffix says, or else npz")
    add("--buffer-steps", metavar="N", type=whole_number(1), help="npz: a new file every N steps")
    add("--follow", action="store_true", help="tensorboard: keep writing until the run ends")
    add(
        "--names",
        metavar="PATTERN",
        nargs="+",
        action="extend",
        help="only the names that match, such as 'act/*'",
    )
    add("--kind", choices=KINDS, help="only records of this kind")
    add("--start", metavar="STEP", type=whole_number(), help="the first step")
    add("--stop", metavar="STEP", type=whole_number(), help="the first step to leave out")
    add("--mode", help="only this mode, such as train or validate")
    add("--rank", metavar="N", type=small_number, help="only this rank")
    add("--attempt", metavar="N", type=small_number, help="only this attempt of a resumed run")
    add("--overwrite", action="store_true", help="replace an earlier export in OUT")
    add("--json", action="store_true", help="report in JSON")
    options = parser.parse_args(argv)
    by_suffix = (name for name, each in _FORMATS.items() if options.out.suffix in each.suffixes)
    options.format = options.format or next(by_suffix, "npz")
    if options.buffer_steps and options.format != "npz":
        parser.error("--buffer-steps is only for --format npz")
    if options.follow and options.format != "tensorboard":
        parser.error("--follow is only for --format tensorboard")
    if options.kind and options.kind not in _FORMATS[options.format].kinds:
        parser.error(f"{options.format} holds no {options.kind} records. Use --format hdf5")
    return options


def _writer(name: str) -> ModuleType:
    try:
        return import_module(f"tensortap._exchange.exporting.{name}_export")
    except ImportError as error:
        if not (library := _FORMATS[name].library):
            raise
        if error.name == "google_crc32c":
            library = "google-crc32c"
        raise Error(
            f"--format {name} needs {library} ({error}). Run `pip install {library}`, or install "
            f"tensortap with the extra [{name}]."
        ) from error


def _note_kinds_left_out(selection: Selection, options: argparse.Namespace) -> None:
    for kind in KINDS:
        if options.kind or kind in _FORMATS[options.format].kinds:
            continue
        if names := selection.names(kind, options.mode, options.rank):
            note(
                f"{options.format} holds no {kind} records, so those of "
                f"{counted(len(names), 'name')} are left out. --format hdf5 holds every kind."
            )


def main(argv: list[str]) -> int:
    options = _parse(argv)
    writer = _writer(options.format)
    selection = Selection(
        Reader(options.run),
        patterns=options.names or ["*"],
        kinds=[options.kind] if options.kind else _FORMATS[options.format].kinds,
        start=options.start,
        stop=options.stop,
        mode=options.mode,
        rank=options.rank,
        attempt=options.attempt,
    )
    _note_kinds_left_out(selection, options)
    if not options.follow and not selection.parts:
        raise BadValueError(
            f"there is nothing to export: {options.run} has no such records. "
            "`tensortap ls` lists a run's names and steps."
        )
    files: list[Path] = (writer.follow if options.follow else writer.write)(selection, options)

    if options.json:
        report = {"files": files, "records": selection.read, "skipped": selection.skipped}
        print(json.dumps(report, default=str))
    else:
        summary = f"Wrote {counted(selection.read, 'record')} to {counted(len(files), 'file')}"
        skipped = f" ({selection.skipped} skipped for damage)" if selection.skipped else ""
        print(printable(f"{summary}: {files[0] if len(files) == 1 else options.out}{skipped}"))
    return FINDING if selection.skipped else DONE
