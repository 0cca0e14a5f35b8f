"""Alerts see what cannot be stored."""

import os
import resource
import signal

import numpy as np
import pytest
from pattern import SMALL, stop, wait_until, writer_of

import tensortap as tt

pytestmark = pytest.mark.filterwarnings("ignore::tensortap.CaptureWarning")


def alerts_of(run):
    return [(alert.type, alert.name, alert.step) for alert in tt.Reader(run).alerts()]


@pytest.mark.parametrize("steps", [50, 5000], ids=["waiting in the ring", "dropped"])
def test_a_nan_raises_an_alert_while_no_segment_can_be_written(tmp_path, steps):
    with tt.Recorder(tmp_path, config=SMALL) as recorder:
        writer = writer_of(tmp_path)
        soft, hard = resource.prlimit(writer, resource.RLIMIT_FSIZE)
        resource.prlimit(writer, resource.RLIMIT_FSIZE, (8192, hard))
        for step in range(steps):
            recorder.log("loss", 1.0, step=step)
        recorder.log("loss", float("nan"), step=steps)
        assert wait_until(lambda: alerts_of(tmp_path), 30) == [("nonfinite", "loss", steps)]
        assert tt.Reader(tmp_path).status().stored == 0
        resource.prlimit(writer, resource.RLIMIT_FSIZE, (soft, hard))
    assert alerts_of(tmp_path) == [("nonfinite", "loss", steps)]
    assert (steps in tt.Reader(tmp_path).steps("loss")) == (steps == 50)


def test_an_infinity_that_a_full_ring_drops_raises_an_alert(tmp_path):
    with tt.Recorder(tmp_path, config=SMALL | {"ring.on_full": "drop"}) as recorder:
        stop(writer := writer_of(tmp_path))
        for step in range(5000):
            recorder.log("loss", np.float32([np.inf if step == 4000 else 1]), step=step)
        os.kill(writer, signal.SIGCONT)
    assert 4000 not in tt.Reader(tmp_path).steps("loss")
    assert alerts_of(tmp_path) == [("nonfinite", "loss", 4000)]
