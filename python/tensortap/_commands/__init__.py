"""The commands that need Python. Each is a module with `main(argv: list[str]) -> int`.

tools/cli/src/python_commands.cpp lists them, for the help.
"""

import keyword
import os
import signal
import sys
import traceback
from importlib import import_module
from importlib.util import find_spec

from tensortap._errors import Error
from tensortap._terminal import DONE, ERROR, note


def _module_of(name: str) -> str:
    return f"{__name__}.{name}{'_' if keyword.iskeyword(name) else ''}"


def is_command(name: str) -> bool:
    return name.isalpha() and find_spec(_module_of(name)) is not None


def run_command(name: str, argv: list[str]) -> int:
    """Runs a command, and turns what may go wrong into a message and an exit status."""
    try:
        status: int = import_module(_module_of(name)).main(argv)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more at exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE
    except (Error, OSError, MemoryError) as error:
        note(str(error) or "out of memory")
        return ERROR
    except KeyboardInterrupt:
        # Dying of the signal tells a calling shell script to stop too.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
        raise
    except Exception:
        # Left to Python, a bug would exit with 1, which scripts take for a finding.
        traceback.print_exc()
        return ERROR
    return status
