"""The ways in which a Python trainer ends, and its children."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest
from pattern import SMALL, ended, rings_of

import tensortap as tt


def start(run, body):
    script = f"""
import os, signal, sys, time
import tensortap as tt
recorder = tt.Recorder({str(run)!r}, config={SMALL!r})
for step in range(100):
    recorder.log("x", step, step=step)
"""
    return subprocess.Popen(
        [sys.executable, "-c", script + textwrap.dedent(body)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def check_whole(run, state):
    status = ended(run)
    assert (status.state, status.attempted, status.stored) == (state, 100, 100)
    assert tt.Reader(run).series("x")[1].tolist() == list(range(100))
    assert rings_of(run) == []
    return status


@pytest.mark.parametrize(
    ("ending", "exit_status", "state", "cause"),
    [
        ("", 0, "finished", ""),
        ("with recorder: sys.exit(0)", 0, "finished", ""),
        ("with recorder: sys.exit(3)", 3, "crashed", "SystemExit"),
        ("raise RuntimeError('diverged')", 1, "crashed", "diverged"),
        ("with recorder, recorder.step(0): 1 / 0", 1, "crashed", "ZeroDivisionError"),
        ("os._exit(0)", 0, "crashed", "without closing"),
        ("os.execv('/bin/true', ['true'])", 0, "crashed", "without closing"),
    ],
)
def test_the_state_tells_how_the_trainer_ended(tmp_path, ending, exit_status, state, cause):
    trainer = start(tmp_path, ending)
    trainer.communicate(timeout=120)
    assert trainer.returncode == exit_status
    assert cause in (check_whole(tmp_path, state).ranks[0].cause or "")


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSEGV", "SIGTERM"])
def test_the_cause_names_the_signal(tmp_path, name):
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    trainer = start(tmp_path, f"{no_core}; os.kill(os.getpid(), signal.{name})")
    trainer.stdout.read()  # and not `wait`, after which only a recent kernel can tell
    assert name in check_whole(tmp_path, "crashed").ranks[0].cause
    trainer.communicate()


def test_a_trainer_that_waits_for_all_its_children_finds_none_of_ours(tmp_path):
    trainer = start(
        tmp_path, "try: os.waitpid(-1, os.WNOHANG)\nexcept ChildProcessError: print('none')"
    )
    assert trainer.communicate(timeout=120)[0] == "none\n"
    check_whole(tmp_path, "finished")


def test_a_run_that_is_deleted_under_its_trainer_leaves_no_ring(tmp_path):
    run = tmp_path / "run"
    recorder = tt.Recorder(run, config=SMALL)
    assert recorder.flush()
    (ring,) = rings_of(run)
    shutil.rmtree(run)
    with pytest.warns(tt.CaptureWarning, match="Storing has paused"):
        recorder.log("x", 1, step=0)
        assert not recorder.flush()
        recorder.close()
    assert not ring.exists()


def test_ctrl_c_reaches_the_whole_group_and_loses_nothing(tmp_path):
    trainer = start(
        tmp_path,
        """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(flush=True)
        while True:
            time.sleep(0.01)
        """,
    )
    trainer.stdout.readline()
    os.killpg(trainer.pid, signal.SIGINT)
    trainer.communicate(timeout=120)
    assert "KeyboardInterrupt" in check_whole(tmp_path, "crashed").ranks[0].cause


def test_a_forked_child_records_nothing_and_closes_nothing(tmp_path):
    trainer = start(
        tmp_path,
        f"""
        if os.fork() == 0:
            with recorder, recorder.step(5), recorder.scoped({{"ring.on_full": "drop"}}):
                recorder.log("child", 1)
                recorder.flush()
            sys.exit(0)
        assert os.wait()[1] == 0
        assert tt.Reader({str(tmp_path)!r}).status().state == "running"
        """,
    )
    errors = trainer.communicate(timeout=120)[1]
    assert trainer.returncode == 0, errors
    check_whole(tmp_path, "finished")


def test_a_child_that_outlives_a_killed_trainer_holds_nothing(tmp_path):
    trainer = start(
        tmp_path,
        """
        if child := os.fork():
            print(child, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(300)
        """,
    )
    child = int(trainer.stdout.readline())
    try:
        check_whole(tmp_path, "crashed")
        tt.Recorder(tmp_path, config=SMALL).close()
    finally:
        os.kill(child, signal.SIGKILL)
        trainer.communicate()


def test_a_trainer_that_ignores_sigchld_still_closes(tmp_path):
    trainer = start(tmp_path, "signal.signal(signal.SIGCHLD, signal.SIG_IGN); recorder.close()")
    assert trainer.communicate(timeout=120)[1] == ""
    check_whole(tmp_path, "finished")
