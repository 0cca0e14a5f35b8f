"""Runs a command, and captures the PyTorch model that it trains. The script needs no change."""

import argparse
import json
import os
import re
import signal
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any, NoReturn

from tensortap import _script
from tensortap._errors import BadValueError, CaptureWarning, Error
from tensortap._recorder import Recorder
from tensortap._terminal import Parser, whole_number

_LISTENER_FLAGS = {
    "stats": "statistics",
    "tensor": "whole tensors",
    "histogram": "histograms",
    "norm": "L2 norms",
}
_DEFAULT_PATTERNS = ["act/*", "act_grad/*", "param/*", "grad/*"]


class _InOrder(argparse.Action):
    """Collects (flag, value) pairs, since a listener's options follow it."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        getattr(namespace, self.dest).append((self.option_strings[0].removeprefix("--"), value))


def _parser() -> Parser:
    parser = Parser("run", __doc__)
    parser.usage = "%(prog)s --out RUN [OPTIONS] -- COMMAND..."
    parser.set_defaults(listeners=[], settings=[])
    parser.add_argument("--out", required=True, metavar="RUN", help="the run's folder")
    parser.add_argument(
        "--first-step",
        type=whole_number(0),
        metavar="N",
        help="where counting begins; by default, the optimizer's own count of updates",
    )
    add = parser.add_argument_group(
        "listeners", f"With none, it takes statistics of {', '.join(_DEFAULT_PATTERNS)}."
    ).add_argument
    listener: dict[str, Any] = {"action": _InOrder, "dest": "listeners", "metavar": "PATTERN"}
    for flag, stored in _LISTENER_FLAGS.items():
        add(f"--{flag}", **listener, help=f"store {stored} of the names that match")
    add("--exclude", **listener, help="names that the listener before it leaves out")
    listener |= {"metavar": "N", "type": whole_number(1)}
    add("--every", **listener, help="the listener before it takes every Nth step")
    add = parser.add_argument_group("settings", "Later ones win.").add_argument
    setting: dict[str, Any] = {"action": _InOrder, "dest": "settings"}
    add("--config", **setting, metavar="FILE", help="a YAML or JSON file")
    add("--set", **setting, metavar="KEY=VALUE", help="one setting, as in ring.size=1GiB")
    return parser


def _listeners(flags: list[tuple[str, Any]]) -> list[dict[str, Any]]:
    listeners: list[dict[str, Any]] = []
    if flags and flags[0][0] not in _LISTENER_FLAGS:
        if any(flag in _LISTENER_FLAGS for flag, _ in flags):
            raise BadValueError(
                f"--{flags[0][0]} belongs to the listener before it, but none is. Put it after "
                "one, as in --tensor 'act/*' --every 100."
            )
        listeners.append({"type": "stats", "patterns": _DEFAULT_PATTERNS})
    for flag, value in flags:
        if flag == "every":
            listeners[-1]["every"] = value
        elif flag == "exclude":
            listeners[-1].setdefault("exclude", []).append(value)
        else:
            listeners.append({"type": flag, "patterns": value})
    return listeners


def _layer(flag: str, text: str) -> dict[str, Any] | str:
    if flag == "config":
        # Each process reads it again, perhaps from another working directory.
        if os.path.exists(text) and not os.path.isfile(text):
            raise BadValueError(f"--config {text} is no regular file. Give a YAML or JSON file.")
        return os.path.realpath(text)
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise BadValueError(f"--set takes KEY=VALUE, as in ring.size=1GiB, not {text!r}.")
    try:
        return {key: json.loads(value)}
    except ValueError:
        return {key: value}


def _check_interpreter(command: list[str]) -> None:
    if not re.fullmatch(r"python[\d.]*t?", os.path.basename(command[0])):
        return
    words = iter(command[1:])
    for word in words:
        if not (options := re.match(r"-([^-cmWX]*)([cmWX]?)(.*)", word)) or word == "-":
            return
        if isolating := re.search("[IES]", options[1]):
            raise BadValueError(
                f"Python's option -{isolating[0]} keeps tensortap from starting inside the script. "
                "Leave it out, or add tensortap.watch to the script."
            )
        if options[2] in ("c", "m"):
            return
        if options[2] and not options[3]:
            next(words, None)  # the option's value


def _check_settings_and_folder(out: Path, config: list[dict[str, Any] | str]) -> None:
    """Finds now what would otherwise stop capture once the script has loaded its model."""
    with tempfile.TemporaryDirectory(prefix="tensortap-") as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", CaptureWarning)
        with Recorder(scratch, config=config) as trial:
            if_exists = trial.get("run.if_exists")
    if if_exists.lower() == "error" and any(out.glob("rank-*/attempt-*")):
        raise Error(
            f"{out} already holds a run and run.if_exists is error. Set it to resume or "
            "overwrite, or give another --out."
        )
    nearest = next(folder for folder in (out, *out.parents) if os.path.lexists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise Error(f"{nearest} is no folder that you can write to. Give another --out.")


def _become(command: list[str], job: dict[str, Any]) -> NoReturn:
    """With no process in between, there is no output, status or signal to pass on."""
    startup = str(Path(_script.__file__).with_name("startup"))
    search_path = filter(None, [startup, os.environ.get("PYTHONPATH")])
    environment = os.environ | {
        "TENSORTAP_RUN": json.dumps(job),
        "PYTHONPATH": os.pathsep.join(search_path),
    }
    sys.stdout.flush()
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        hint = f"-- python {command[0]}" if command[0].endswith(".py") else "-- python train.py"
        raise Error(f"cannot run {command[0]}: {error.strerror}. Give one as in {hint}") from None


def main(argv: list[str]) -> int:
    parser = _parser()
    split = argv.index("--") if "--" in argv else len(argv)
    command = argv[split + 1 :]
    arguments, unknown = parser.parse_known_args(argv[:split])
    if not command or not command[0]:
        parser.error("the command is missing. Put it after two dashes: -- python train.py")
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if not arguments.out:
        parser.error("--out is empty")
    _check_interpreter(command)

    config = [_layer(flag, text) for flag, text in arguments.settings]
    if arguments.listeners:
        config.insert(0, {"listeners": _listeners(arguments.listeners)})
    out = Path(arguments.out).absolute()
    _check_settings_and_folder(out, config)
    job = {"out": str(out), "config": config, "first_step": arguments.first_step}
    _become(command, {**job, "pid": os.getpid()})
