"""Runs the `tensortap` command as a user would, and records small runs for it to read."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import tensortap as tt

PROGRAM = Path(tt.__file__).parent / "bin" / "tensortap"
NASTY_NAME = "red\x1b[31m\n\x07\u009b\u202e/../é"


def open_recorder(path, listeners=None, config=None):
    """With a small ring, which is quicker to set up."""
    return tt.Recorder(path, listeners, config={"ring.size": "4MiB", **(config or {})})


def environment(**changes):
    return {**os.environ, "TENSORTAP_PYTHON": sys.executable, **changes}


def tensortap(*arguments, status=0, **options):
    options.setdefault("env", environment())
    command = [PROGRAM, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == status, result.stdout + result.stderr
    assert is_inert(result.stdout + result.stderr)
    assert "Traceback" not in result.stderr
    return result


def report(*arguments, status=0):
    return strict_json(tensortap(*arguments, "--json", status=status).stdout)


def strict_json(text):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)


def is_inert(text):
    """Whether a terminal would only display it."""
    return text.replace("\n", "").isprintable()


def at_terminal(*arguments):
    """What the command writes to a standard error that is a terminal."""
    ours, theirs = pty.openpty()
    command = [PROGRAM, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment()):
        os.close(theirs)
        seen = b""
        with suppress(OSError):  # EIO, once the command has ended
            while block := os.read(ours, 4096):
                seen += block
    os.close(ours)
    return seen.decode()


def flip_a_bit(folder, pattern, stored):
    """Damages the one file under `folder` that holds the bytes `stored`, and returns it."""
    (path,) = (path for path in folder.rglob(pattern) if stored in path.read_bytes())
    data = bytearray(path.read_bytes())
    data[data.index(stored) + len(stored) // 2] ^= 1
    path.write_bytes(data)
    return path
