"""Reads tensor files or a Cerebras Model Zoo folder into a run, which it creates if need be."""

import json

from tensortap._exchange.importing import LAYOUTS, ImportOptions, import_files
from tensortap._terminal import DONE, FINDING, Parser, counted, printable, whole_number


def _parser() -> Parser:
    parser = Parser("import", __doc__)
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a file, or a folder to search")
    add("run", metavar="RUN", help="the run's folder")
    add(
        "--layout",
        choices=LAYOUTS,
        help="a file's first dimension is steps, a file is one step, or its name has the step "
        "(default: what its name and shapes suggest)",
    )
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
        help="the step of the first row or of a snapshot, where the files state none (default: 0, "
        "and for a Model Zoo's dumps the job's first step)",
    )
    add("--json", action="store_true", help="report in JSON")
    return parser


def main(argv: list[str]) -> int:
    given = vars(_parser().parse_args(argv))
    source, run, as_json = given.pop("source"), given.pop("run"), given.pop("json")
    done = import_files(source, run, ImportOptions(**given))
    if as_json:
        counts = ("imported", "already_present", "skipped")
        print(json.dumps({count: getattr(done, count) for count in counts}))
    else:
        line = f"Imported {counted(done.imported, 'record')} into {run}"
        line += f", which had {done.already_present} already" if done.already_present else ""
        line += f". Skipped {done.skipped}" if done.skipped else ""
        line += f", of which {done.unreadable} could not be read" if done.unreadable else ""
        print(printable(f"{line}."))
    return FINDING if done.unreadable else DONE
