"""The `tensortap` command. The C++ program has the help, and each command that needs no Python."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from tensortap._commands import is_command, run_command
from tensortap._terminal import ERROR, note


def _become_program(argv: list[str]) -> NoReturn:
    program = Path(__file__).parent / "bin" / "tensortap"
    try:
        os.execv(program, ["tensortap", *argv])
    except OSError as error:
        note(f"cannot run {program}: {error.strerror}. Install tensortap again.")
        sys.exit(ERROR)


def main() -> int:
    argv = sys.argv[1:]
    if not argv or not is_command(argv[0]):
        _become_program(argv)
    return run_command(argv[0], argv[1:])


if __name__ == "__main__":
    sys.exit(main())
