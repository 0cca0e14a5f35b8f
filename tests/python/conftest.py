import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest

import tensortap as tt


@pytest.fixture
def run_path(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def no_stray_warnings(recwarn):
    """A hook that fails only warns, so any CaptureWarning that a test does not expect fails it."""
    yield
    assert [str(w.message) for w in recwarn if w.category is tt.CaptureWarning] == []


@pytest.fixture
def record(run_path, no_stray_warnings):
    """Opens Recorders on `run_path` with a small ring. A pattern stands for a TensorListener."""
    opened = []

    def open_recorder(*listeners, **config):
        listeners = [tt.TensorListener(x) if isinstance(x, str) else x for x in listeners]
        opened.append(tt.Recorder(run_path, listeners, config={"ring.size": "4MiB", **config}))
        return opened[-1]

    yield open_recorder
    for recorder in opened:
        recorder.close()


@pytest.fixture
def one_step(record):
    """Records step 0 of a model, and closes."""

    @contextmanager
    def step(model, *listeners, optimizer=None, scaler=None):
        with record(*listeners) as recorder:
            recorder.attach(model, optimizer, scaler)
            with recorder.step(0):
                yield recorder

    return step


@pytest.fixture
def stored(run_path):
    """Gives a name's tensors at a step, one for each call."""

    def load(name, step=0, **filters):
        records = tt.Reader(run_path).load(name, step, latest_only=False, **filters) or []
        records = sorted(records, key=lambda record: record.call)
        assert [record.call for record in records] == list(range(len(records)))
        return [record.tensor for record in records]

    return load


@pytest.fixture
def same():
    """Asserts that tensors, or lists of them, are equal in dtype, shape and every value."""
    import torch

    def check(actual, expected):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)

    return check


@pytest.fixture
def reference():
    """Captures with plain PyTorch: forward hooks, clones and tensor hooks, on a copy of a model.

    Returns the copy and the lists of its tensors by name, which fill as it runs.
    """
    import copy
    from collections import defaultdict

    import torch

    def observe(model):
        twin, seen = copy.deepcopy(model), defaultdict(list)

        def hook(name, output):
            if not isinstance(output, torch.Tensor):
                return
            seen[f"act/{name}"].append(output.detach().clone())
            if output.requires_grad:
                gradients = seen[f"act_grad/{name}"]
                call = len(gradients)
                gradients.append(None)
                output.register_hook(lambda gradient: gradients.__setitem__(call, gradient.clone()))

        for name, module in twin.named_modules():
            module.register_forward_hook(
                lambda _, __, out, name=name: hook(name or "__root__", out)
            )
        return twin, seen

    return observe


@pytest.fixture
def run_script(run_path):
    """Runs Python code in a process of its own, with `tt` and the run's `path` defined."""

    def run(code, *options):
        head = f"import tensortap as tt\npath = {str(run_path)!r}\n"
        command = [sys.executable, *options, "-c", head + textwrap.dedent(code)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    return run
