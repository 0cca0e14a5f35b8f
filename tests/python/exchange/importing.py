"""What the tests of `tensortap import` share."""

import json
import os

import numpy as np
import pytest
from command_line import is_inert

from tensortap._commands import run_command

ROWS = np.random.default_rng(0).random((7, 2, 3), np.float32)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def do_import(tmp_path, source, capsys):
    """Imports in this process, which has PyTorch loaded. Gives the counts and the warnings."""

    def call(*options, path=source, status=0):
        arguments = [str(path), str(tmp_path / "run"), "--json", *options]
        got = run_command("import", arguments)
        out, err = capsys.readouterr()
        assert got == status, err
        assert is_inert(err)
        return tuple(json.loads(out).values()) if out else None, err

    return call


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)
