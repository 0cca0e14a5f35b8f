"""One damaged small file costs only what it held."""

import shutil
import warnings

import numpy as np
import pytest
from pattern import SMALL, command

import tensortap as tt

ATTEMPT = "rank-0/attempt-0"
CHECKED = ["tensortap.json"] + [
    f"{ATTEMPT}/{name}.json" for name in ("attempt", "status", "meta", "gaps", "alerts", "triggers")
]
DAMAGE = {
    "empty": lambda text: b"",
    "cut": lambda text: text[: len(text.rstrip()) // 2],
    "zeros": lambda text: bytes(len(text)),
    "nested": lambda text: b'{"a":' + b"[" * 200_000 + b"]" * 200_000 + b',"b":1,"c":2}',
    "another shape": lambda text: b"[[1]]",
}


def record(run, steps, **meta):
    config = SMALL | {"ring.on_full": "drop"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tt.CaptureWarning)
        with tt.Recorder(run, tt.WindowListener("*"), config=config, meta=meta) as recorder:
            for step in steps:
                with recorder.step(step):
                    recorder.log("loss", float(step))
                    recorder.log("bad", float("nan"))
                    recorder.log("too large", np.zeros(1 << 16))
                    recorder.trigger("why not")


@pytest.fixture(scope="module")
def whole_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("whole") / "run"
    record(run, range(3), lr=0.1)
    record(run, range(3, 6), seed=1)
    assert command("verify", run).returncode == 0
    return run


@pytest.mark.parametrize("name", CHECKED)
def test_the_rest_is_read_and_the_job_resumes(whole_run, tmp_path, name):
    for kind, damage in DAMAGE.items():
        run = shutil.copytree(whole_run, tmp_path / kind)
        (run / name).write_bytes(damage((run / name).read_bytes()))
        reader = tt.Reader(run)
        assert reader.series("loss")[1].tolist() == list(range(6))
        assert len(list(reader.follow("loss", 20, from_start=True))) == 6
        assert (reader.status().state, reader.status().stored) == ("finished", 12)
        assert reader.meta["seed"] == 1
        for found in reader.gaps(), reader.alerts(), reader.triggers():
            assert found[-1].attempt == 1
        for word in "verify", "status":
            result = command(word, run)
            assert result.returncode == 1 and name in result.stdout, result
        assert tt.diagnose(run).has_finding
        record(run, [6])
        assert reader.steps("loss") == list(range(7))


def test_the_job_resumes_after_its_other_files_were_emptied(whole_run, tmp_path):
    run = shutil.copytree(whole_run, tmp_path / "run")
    for name in "launches/2.json", "params.yaml", "rank-0/lock":
        (run / name).write_bytes(b"")
    with pytest.warns(tt.CaptureWarning, match="goes on at 6"):
        with tt.Recorder(run, config=SMALL) as recorder, recorder.step():
            recorder.log("loss", 6.0)
    assert tt.Reader(run).steps("loss") == list(range(7))
    assert "ring" in (run / "params.yaml").read_text()


def test_an_attempt_that_was_never_set_up_is_passed_over(whole_run, tmp_path):
    run = shutil.copytree(whole_run, tmp_path / "run")
    (run / "rank-0/attempt-2").mkdir()
    assert tt.Reader(run).status().state == "finished"
    record(run, [6])
    assert tt.Reader(run).status().ranks[0].attempt == 3
    assert command("verify", run).returncode == 0


def test_a_file_of_the_users_is_not_taken_for_a_damaged_marker(tmp_path):
    (tmp_path / "tensortap.json").write_text('{"ring": {"size": "1MiB"}}')
    with pytest.raises(tt.DamageError, match="tensortap.json"):
        tt.Recorder(tmp_path)
    assert "1MiB" in (tmp_path / "tensortap.json").read_text()
