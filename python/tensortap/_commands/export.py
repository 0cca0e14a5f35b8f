"""Writes a run's records as files that other tools read."""

import argparse
import json
from importlib import import_module
from pathlib import Path

from tensortap._commands.formats.selection import Selection
from tensortap._commands.terminal import DONE, FINDING, Parser, counted, printable, whole_number
from tensortap._errors import BadValueError
from tensortap._reading import Reader

# Each format's module in formats/, with `write(selection, options) -> list[Path]`.
_FORMATS = {"npz": "npz_export"}


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser("export", __doc__)
    add = parser.add_argument
    small_number = whole_number(0, 2**31 - 1)
    add("run", metavar="RUN", help="the run's folder")
    add("out", metavar="OUT", type=Path, help="a folder, or one file whose name ends in .npz")
    add("--format", choices=_FORMATS, default="npz", help="the files' format (default: npz)")
    add("--buffer-steps", metavar="N", type=whole_number(1), help="begin a new file every N steps")
    add(
        "--names",
        metavar="PATTERN",
        nargs="+",
        action="extend",
        help="only the names that match, such as 'act/*'",
    )
    add("--kind", choices=("tensor", "stats", "histogram"), help="only records of this kind")
    add("--start", metavar="STEP", type=whole_number(), help="the first step")
    add("--stop", metavar="STEP", type=whole_number(), help="the first step to leave out")
    add("--mode", help="only this mode, such as train or validate")
    add("--rank", metavar="N", type=small_number, help="only this rank")
    add("--attempt", metavar="N", type=small_number, help="only this attempt of a resumed run")
    add("--overwrite", action="store_true", help="replace an earlier export in OUT")
    add("--json", action="store_true", help="report in JSON")
    return parser.parse_args(argv)


def main(argv: list[str]) -> int:
    options = _parse(argv)
    selection = Selection(
        Reader(options.run),
        patterns=options.names or ["*"],
        kind=options.kind,
        start=options.start,
        stop=options.stop,
        mode=options.mode,
        rank=options.rank,
        attempt=options.attempt,
    )
    if not selection.parts:
        raise BadValueError(
            f"there is nothing to export: {options.run} has no such records. "
            "`tensortap ls` lists a run's names and steps."
        )
    writer = import_module(f"{__package__}.formats.{_FORMATS[options.format]}")
    files: list[Path] = writer.write(selection, options)

    if options.json:
        report = {"files": files, "records": selection.read, "skipped": selection.skipped}
        print(json.dumps(report, default=str))
    else:
        summary = f"Wrote {counted(selection.read, 'record')} to {counted(len(files), 'file')}"
        skipped = f" ({selection.skipped} skipped for damage)" if selection.skipped else ""
        print(printable(f"{summary}: {files[0] if len(files) == 1 else options.out}{skipped}"))
    return FINDING if selection.skipped else DONE
