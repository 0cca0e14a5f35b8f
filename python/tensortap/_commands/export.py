"""Writes a run's records as files that other tools read, or sends them to Weights & Biases."""

import json
from dataclasses import asdict
from pathlib import Path

from tensortap._exchange.exporting import FORMATS, ExportOptions, export_run
from tensortap._exchange.exporting.options import ALL_STATISTICS
from tensortap._reading.arguments import KINDS
from tensortap._terminal import DONE, FINDING, Parser, counted, printable, whole_number


def _statistics(text: str) -> tuple[str, ...]:
    return ALL_STATISTICS if text == "all" else tuple(name.strip() for name in text.split(","))


def _parser() -> Parser:
    parser = Parser("export", __doc__)
    add = parser.add_argument
    small_number = whole_number(0, 2**31 - 1)
    add("run", metavar="RUN", help="the run's folder")
    add("out", metavar="OUT", type=Path, help="a file; for npz, tensorboard and wandb, a folder")
    add("--format", choices=FORMATS, help="by default what OUT's suffix says; npz if it has none")
    add("--buffer-steps", metavar="N", type=whole_number(1), help="npz: a new file every N steps")
    add("--follow", action="store_true", help="tensorboard, wandb: go on until the run ends")
    add("--wait", action="store_true", help="wait for a run that has not begun")
    add(
        "--names",
        metavar="PATTERN",
        nargs="+",
        action="extend",
        help="only the names that match, such as 'act/*'",
    )
    add(
        "--stats",
        metavar="STAT,...",
        type=_statistics,
        help="only these statistics, such as rms,absmax; or all",
    )
    add("--kind", choices=KINDS.values(), help="only records of this kind")
    add("--start", metavar="STEP", type=whole_number(), help="the first step")
    add("--stop", metavar="STEP", type=whole_number(), help="the first step to leave out")
    add("--mode", help="only this mode, such as train or validate")
    add("--rank", metavar="N", type=small_number, help="only this rank")
    add("--attempt", metavar="N", type=small_number, help="only this attempt of a resumed run")
    add("--overwrite", action="store_true", help="replace an earlier export in OUT")
    add("--json", action="store_true", help="report in JSON")
    return parser


def main(argv: list[str]) -> int:
    given = {key: x for key, x in vars(_parser().parse_args(argv)).items() if x is not None}
    run, as_json = given.pop("run"), given.pop("json")
    done = export_run(run, ExportOptions(**given))
    if as_json:
        print(json.dumps(asdict(done), default=str))
    else:
        summary = f"Wrote {counted(done.records, 'record')} to {counted(len(done.files), 'file')}"
        where = done.files[0] if len(done.files) == 1 else given["out"]
        skipped = f" ({done.skipped} skipped for damage)" if done.skipped else ""
        print(printable(f"{summary}: {where}{skipped}"))
    return FINDING if done.skipped else DONE
