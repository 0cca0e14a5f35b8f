"""Trains a small model with capture on, and shows the result."""

import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

import tensortap as tt
from tensortap._terminal import DONE, Parser


def _unused_folder() -> Path:
    run, number = Path("runs/demo"), 1
    while run.exists():
        number += 1
        run = Path(f"runs/demo-{number}")
    return run


def _refuse_a_real_run(run: Path, demo_names: Iterable[str]) -> None:
    """The demo would resume it, and its curves would then show the demo's."""
    try:
        names = set(tt.Reader(run).names())
    except tt.NoRunError:
        return
    if names and not names.issuperset(demo_names):
        raise tt.BadValueError(f"{run} holds another run. Give the demo a new folder.")


def main(argv: list[str]) -> int:
    parser = Parser("demo", __doc__)
    parser.add_argument(
        "run", metavar="RUN", nargs="?", type=Path, help="where to record (default: runs/demo)"
    )
    stories = parser.add_mutually_exclusive_group()
    for flag, story, about in (
        ("--spike", "spike", "train until the loss spikes, and find the samples to blame"),
        ("--diverge", "divergence", "train until the loss is NaN, and find out why"),
    ):
        stories.add_argument(flag, dest="story", action="store_const", const=story, help=about)
    arguments = parser.parse_args(argv)
    run = arguments.run or _unused_folder()
    if importlib.util.find_spec("torch") is None:
        raise tt.Error(
            f"the demo trains with PyTorch, which {sys.executable} lacks. Run `pip install torch`."
        )
    chosen = importlib.import_module(f"tensortap._demo.{arguments.story or 'tour'}")
    _refuse_a_real_run(run, chosen.NAMES)
    chosen.show(run)
    return DONE
