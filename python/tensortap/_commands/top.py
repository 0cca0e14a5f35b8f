"""Shows a run's overview in the terminal, live or ended."""

import sys

from tensortap._errors import Error
from tensortap._reading import Reader
from tensortap._terminal import DONE, Parser, whole_number
from tensortap._views.overview import STATS
from tensortap._views.top.table import Choices


def main(argv: list[str]) -> int:
    parser = Parser("top", __doc__)
    add = parser.add_argument
    rank = whole_number(0, 2**31 - 1)
    add("run", metavar="RUN", help="the run's folder")
    add("pattern", metavar="PATTERN", nargs="?", default="*", help="only the names that match")
    add("--stat", choices=STATS, default=STATS[0], help=f"the statistic (default: {STATS[0]})")
    add("--mode", help="default: train if the run has it")
    add(
        "--rank",
        type=lambda text: text if text == "all" else rank(text),
        help="a number, or all (default: the lowest)",
    )
    options = parser.parse_args(argv)
    reader = Reader(options.run)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Error(
            "`top` needs a terminal. With ssh, add -t. In a script, use `tensortap status --json`."
        )
    try:
        from tensortap._views.top.screen import show
    except ImportError as error:
        raise Error(f"`top` needs a Python that was built with curses: {error}") from error
    show(reader, Choices(options.pattern, options.stat, options.mode, options.rank))
    return DONE
