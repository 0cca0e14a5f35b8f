"""The Recorder's own calls, its settings and how a run ends."""

import os
import pickle
import pty
import subprocess
import sys
import threading
import warnings

import ml_dtypes
import numpy as np
import pytest

import tensortap as tt


def test_flush_makes_logged_numbers_visible(record, run_path):
    recorder = record()
    for step in range(3):
        with recorder.step(step):
            recorder.log("loss", 1 / (step + 1))
    recorder.log("loss", 0.125, step=7)
    with recorder.step(7, mode="validate"):
        recorder.log("loss", 9.0)
    assert recorder.flush()
    run = tt.Reader(run_path)
    steps, values = run.series("loss")
    assert (steps.tolist(), values.tolist()) == ([0, 1, 2, 7], [1, 1 / 2, 1 / 3, 0.125])
    assert run.load("loss", 7, mode="validate").numpy() == 9
    assert run.status().state == "running"


def test_numbers_and_arrays_keep_their_type_and_values(record, run_path):
    grid = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    packed = np.zeros(3, dtype=[("tag", "u1"), ("value", "f8")])
    packed["value"] = [1.5, -2, np.inf]
    values = [
        *(True, -3, 2**63, 0.1, 1 + 2j),
        *(np.float16(1.5), np.int8(-4), np.bool_(False), ml_dtypes.bfloat16(3)),
        *(grid, grid.T, grid[::-1, :, ::2], np.broadcast_to(grid[0, 0], (5, 4)), grid[:0]),
        *(grid.astype(">f8"), grid.astype(">i2").T, packed["value"]),
        *(grid.astype(ml_dtypes.bfloat16), grid.astype(ml_dtypes.float8_e4m3fn)),
    ]
    with record() as recorder:
        for step, value in enumerate(values):
            recorder.log("value", value, step=step)
    run = tt.Reader(run_path)
    for step, value in enumerate(values):
        actual, expected = run.load("value", step).numpy(), np.asarray(value)
        assert (actual.dtype.name, actual.shape) == (expected.dtype.name, expected.shape)
        assert actual.tolist() == expected.tolist()


def test_bad_logs_raise_at_the_call_and_leave_the_run_whole(record, run_path):
    refused = [
        ("", 1, tt.BadValueError, "empty"),
        ("__metadata__", 1, tt.BadValueError, "reserved"),
        ("\ud800", 1, tt.BadValueError, "UTF-8"),
        ("x" * 5000, 1, tt.BadValueError, "4096"),
        (3, 1, TypeError, "name must be a str"),
        ("x", "1", TypeError, "not str"),
        ("x", None, TypeError, "not NoneType"),
        ("x", [1, 2], TypeError, "not list"),
        ("x", (0, "float32", (9,), (1,)), TypeError, "not tuple"),
        ("x", 2**64, tt.BadValueError, "64 bits"),
        ("x", np.array(["a"]), tt.BadValueError, "cannot be logged"),
        ("x", np.array([None]), tt.BadValueError, "cannot be logged"),
        ("x", np.ma.masked_array([1, 2], [0, 1]), tt.BadValueError, "masked"),
    ]
    with record() as recorder:
        with pytest.raises(tt.BadValueError, match="no step"):
            recorder.log("x", 1)
        with recorder.step(0):
            for name, value, error, message in refused:
                with pytest.raises(error, match=message):
                    recorder.log(name, value)
            recorder.log("x", 1)
        with pytest.raises(TypeError, match="step must be an integer"):
            recorder.step(1.5)
        with pytest.raises(tt.BadValueError, match="mode is empty"):
            recorder.step(1, mode="")
        with pytest.raises(TypeError, match="cannot be pickled"):
            pickle.dumps(recorder)
    with pytest.raises(tt.BadValueError, match="closed"):
        recorder.log("x", 1, step=1)
    with pytest.raises(tt.BadValueError, match="closed"):
        recorder.step(1)
    status = tt.Reader(run_path).status()
    assert (status.state, status.attempted, status.stored) == ("finished", 1, 1)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"config": {"ring.sise": 1}}, tt.BadValueError, "ring.size"),
        ({"config": {"ring.size": object()}}, tt.BadValueError, "no number, text"),
        ({"config": "/no/such/file.yaml"}, tt.Error, "file.yaml"),
        ({"config": 5}, TypeError, "config must be"),
        ({"listeners": "act/*"}, TypeError, "listeners must be"),
        ({"listeners": [tt.StatsListener]}, TypeError, "a Listener"),
    ],
)
def test_bad_set_up_is_refused_before_the_run_exists(run_path, arguments, error, message):
    with pytest.raises(error, match=message):
        tt.Recorder(run_path, **arguments)
    assert not run_path.exists()


def test_settings_come_from_layers_and_scopes_restore_them(tmp_path, run_path):
    file = tmp_path / "base.yaml"
    file.write_text("ring:\n  size: 1MiB\n  on_full: drop\n")
    with tt.Recorder(run_path, config=[file, {"ring": {"on_full": "block"}}]) as recorder:
        assert (recorder.get("ring.size"), recorder.get("ring.on_full")) == ("1MiB", "block")
        with pytest.raises(KeyError), recorder.scoped({"capture.enabled": False}):
            recorder.log("x", 0, step=0)
            raise KeyError
        recorder.log("x", 1, step=1)
        recorder.set("capture.enabled", np.bool_(False))
        recorder.log("x", 2, step=2)
        with pytest.raises(tt.BadValueError, match="ring.size"):
            recorder.set("ring.size", "2MiB")
    assert tt.Reader(run_path).steps("x") == [1]


def test_threads_log_through_a_full_ring(record, run_path):
    def work(name):
        for step in range(20):
            recorder.log(name, np.full(30_000, step, dtype=np.int32), step=step)

    with record(**{"ring.size": "64KiB"}) as recorder, warnings.catch_warnings():
        warnings.simplefilter("ignore", tt.CaptureWarning)  # that capture slows the work down
        threads = [threading.Thread(target=work, args=(name,)) for name in "ab"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    run = tt.Reader(run_path)
    assert all((run.load(name, step).numpy() == step).all() for name in "ab" for step in range(20))


@pytest.mark.parametrize(
    ("exception", "state"),
    [
        (ZeroDivisionError("by zero"), "crashed"),
        (KeyboardInterrupt(), "crashed"),
        (SystemExit(3), "crashed"),
        (SystemExit(0), "finished"),
        (SystemExit(), "finished"),
    ],
)
def test_an_exception_that_leaves_the_block_decides_the_state(record, run_path, exception, state):
    with pytest.raises(type(exception)), record() as recorder, recorder.step(0):
        recorder.log("x", 1)
        raise exception
    status = tt.Reader(run_path).status()
    assert (status.state, status.stored) == (state, 1)
    assert (type(exception).__name__ in repr(status.ranks)) == (state == "crashed")


@pytest.mark.parametrize(("ending", "state"), [("pass", "finished"), ("1 / 0", "crashed")])
def test_exit_closes_a_recorder_that_loaded_no_torch_or_hdf5(run_script, run_path, ending, state):
    result = run_script(f"""
        import sys, numpy
        tt.Recorder(path, config={{"ring.size": "1MiB"}}).log("x", numpy.ones(3), step=0)
        print("torch" in sys.modules, "hdf5" in open("/proc/self/maps").read())
        {ending}
    """)
    assert result.stdout == "False False\n", result.stderr
    status = tt.Reader(run_path).status()
    assert (status.state, status.stored) == (state, 1)


def test_a_forked_child_writes_and_closes_nothing(run_script, run_path):
    result = run_script("""
        import os, sys
        with tt.Recorder(path, config={"ring.size": "1MiB"}) as recorder:
            with recorder.step(0):
                if os.fork() == 0:
                    recorder.log("child", 1)
                    tt.log("child", 1)
                    sys.exit(0)
                assert os.wait()[1] == 0
                recorder.log("parent", 1)
    """)
    assert result.returncode == 0, result.stderr
    run = tt.Reader(run_path)
    assert (run.names(), run.status().state) == (["parent"], "finished")


def test_warnings_are_shown_and_not_raised_when_they_are_errors(run_script):
    result = run_script(
        """
        class Broken(tt.Listener):
            def on_step_begin(self, step):
                raise OSError("no luck")
        with tt.Recorder(path, [Broken("*")], config={"ring.size": "1MiB"}) as recorder:
            with recorder.step(0):
                print("training")
        """,
        "-Werror",
    )
    assert (result.returncode, result.stdout) == (0, "training\n")
    assert "<string>:8: CaptureWarning" in result.stderr
    assert "OSError: no luck" in result.stderr


@pytest.mark.parametrize(("answer", "steps"), [(b"y\n", []), (b"no\n", [0]), (None, [0])])
def test_overwriting_is_asked_at_a_terminal(record, run_path, answer, steps):
    with record() as recorder:
        recorder.log("x", 1, step=0)
    code = "import sys, tensortap; tensortap.Recorder(sys.argv[1], config={'run.if_exists': 'ask'})"
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer or b"")
    stdin = terminal if answer else subprocess.DEVNULL
    command = [sys.executable, "-c", code, run_path]
    result = subprocess.run(command, stdin=stdin, capture_output=True, text=True, timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert (result.returncode == 0) == (answer == b"y\n"), result.stderr
    assert tt.Reader(run_path).steps("x") == steps
