"""The `tensortap` program, on runs from the real Recorder."""

import dataclasses
import os
import pkgutil
import re
import shutil
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch
from command_line import (
    NASTY_NAME,
    PROGRAM,
    at_terminal,
    environment,
    flip_a_bit,
    open_recorder,
    report,
    strict_json,
    tensortap,
)

import tensortap as tt
from tensortap import _commands

WEIGHTS = np.random.default_rng(0).random((3, 4, 5), np.float32)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    with open_recorder(path, [tt.StatsListener("act/*")]) as recorder:
        for step, weights in zip((0, 10, 20), WEIGHTS, strict=True):
            with recorder.step(step):
                recorder.log("loss", step / 4)
                recorder.log("weights", weights)
                tt.tap("fc", torch.from_numpy(weights))
        with recorder.step(20, mode="validate"):
            recorder.log(NASTY_NAME, np.array([np.nan, np.inf, -np.inf]))
            recorder.log("exact", np.array([2**63 - 1, -3]))
            recorder.log("complex", np.array([1 - 2j], np.complex64))
    return path


def test_ls_lists_each_name_and_kind(run):
    assert [line.split() for line in tensortap("ls", run, "[aw]*").stdout.splitlines()] == [
        ["NAME", "KIND", "DTYPE", "SHAPE", "RECORDS", "STEPS"],
        ["act/fc", "stats", "float32", "[4,", "5]", "3", "0..20"],
        ["weights", "tensor", "float32", "[4,", "5]", "3", "0..20"],
    ]
    assert [row["name"] for row in report("ls", run)] == tt.Reader(run).names()
    assert [row["name"] for row in report("ls", run, "--kind", "stats")] == ["act/fc"]
    assert len(report("ls", run, "--mode", "validate")) == 3


def test_ls_takes_the_kind_of_any_reducer(tmp_path):
    listeners = [tt.StatsListener("*", per=0), tt.FingerprintListener("*")]
    with open_recorder(tmp_path, listeners) as recorder, recorder.step():
        tt.tap("fc", torch.ones(2, 3))
    for kind, name in ("axis_stats", "per/act/fc"), ("fingerprint", "act/fc"):
        assert [row["name"] for row in report("ls", tmp_path, "--kind", kind)] == [name]


def test_sparse_tensors_and_histograms_are_shown(tmp_path):
    listeners = [tt.TensorListener("*"), tt.HistogramListener("*")]
    with open_recorder(tmp_path, listeners) as recorder, recorder.step(0):
        tt.tap("x", torch.tensor([0, 0, 8.0, 0]).to_sparse())
    assert "float32 [4], sparse" in tensortap("show", tmp_path, "act/x").stdout
    lines = tensortap("tail", tmp_path, "--from-start", "--json").stdout.splitlines()
    records = {record["kind"]: record for record in map(strict_json, lines)}
    assert (records["tensor"]["stats"]["mean"], records["tensor"]["stats"]["zero"]) == (2, 3)
    assert sum(records["histogram"]["histogram"]["counts"]) == 4


def test_a_pattern_without_a_match_is_a_finding(run):
    result = tensortap("ls", run, "wieghts*", "--json", status=1)
    assert strict_json(result.stdout) == []
    assert "Nearest: weights" in result.stderr


def test_show_gives_values_and_statistics(run):
    shown = report("show", run, "weights", "010", "--values", 20)
    assert (shown["step"], shown["dtype"], shown["shape"]) == (10, "float32", [4, 5])
    assert shown["values"] == WEIGHTS[1].ravel().tolist()
    assert shown["stats"] == dataclasses.asdict(tt.Reader(run).stats("weights", 10))
    text = tensortap("show", run, "weights").stdout
    assert text.startswith("weights at step 20\n")
    assert f"{WEIGHTS[2, 0, 0]:.5g}" in text
    assert f"{WEIGHTS[2].max():.5g}" in text
    only_stats = report("show", run, "act/fc", "--step", 0)
    assert (only_stats["values"], only_stats["stats"]["max"]) == (None, WEIGHTS[0].max())


def test_show_and_tail_give_what_other_reducers_stored(tmp_path):
    listeners = [tt.StatsListener("*", per=0), tt.FingerprintListener("*")]
    with open_recorder(tmp_path, listeners) as recorder, recorder.step(0):
        tt.tap("x", torch.tensor([[1.0, 3.0], [-7.0, 9.0]]))
    (by_row,) = report("show", tmp_path, "per/act/x")["summaries"]
    assert (by_row["kind"], by_row["mean"], by_row["min"]) == ("axis_stats", [2, 1], [1, -7])
    assert re.search(r"min +1  -7\n", tensortap("show", tmp_path, "per/act/x").stdout)
    hashed = tt.Reader(tmp_path).fingerprint("act/x", 0).hash
    assert f"{hashed:016x}" in tensortap("show", tmp_path, "act/x").stdout
    assert f"l2 {140**0.5:.3g}" in tensortap("tail", tmp_path, "--from-start").stdout


@pytest.mark.filterwarnings("ignore:Training went back")
def test_show_begins_at_the_last_step_that_no_rollback_has_undone(tmp_path):
    with open_recorder(tmp_path) as recorder:
        for value, step in enumerate([0, 1, 2, 3, 1, 2]):
            with recorder.step(step):
                recorder.log("x", value)
    assert [report("show", tmp_path, "x")[key] for key in ("step", "values")] == [2, [5]]
    assert report("show", tmp_path, "x", 3)["values"] == [3]


def test_json_keeps_every_sort_of_number(run):
    shown = report("show", run, NASTY_NAME)
    assert (shown["name"], shown["values"]) == (NASTY_NAME, ["NaN", "Infinity", "-Infinity"])
    assert shown["stats"]["mean"] == "NaN"
    assert report("show", run, "exact")["values"] == [2**63 - 1, -3]
    assert report("show", run, "complex")["values"] == [[1, -2]]


@pytest.mark.parametrize("arguments", [["ls"], ["show", NASTY_NAME], ["tail", "--from-start"]])
def test_a_name_reaches_the_terminal_escaped(run, arguments):
    assert r"red\x1b[31m\n" in tensortap(arguments[0], run, *arguments[1:]).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "RUN", "wieghts"], "no name 'wieghts'. Nearest: weights"),
        (["show", "RUN", "weights", "15"], "no record at step 15. Nearest steps: 10, 20"),
        (["show", "RUN", "weights", "--mode", "test"], "modes: train, validate"),
        (["show", "RUN", "weights", "1e3"], "must be a whole number"),
        (["show", "RUN", "weights", "9" * 20], "must be a whole number"),
        (["show", "RUN", "\x1b[2J"], r"no name '\x1b[2J'"),
        (["show", "RUN"], "NAME is required"),
        (["ls", "RUN", "--rank", "-1"], "--rank is '-1'"),
        (["ls", "RUN", "--kind", "tensors"], "--kind"),
        (["ls", "RUN", "*", "\x1b[2J"], "See `tensortap ls --help`"),
        (["tail", "RUN", "--timeout", "nan"], "--timeout"),
        (["status", "no/such/run"], "no/such/run"),
        (["recover", "no/such/run"], "no/such/run"),
        (["stauts", "RUN"], "Did you mean 'status'?"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(run, arguments, message):
    result = tensortap(*(run if word == "RUN" else word for word in arguments), status=2)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


def test_tail_prints_each_record_at_once_and_ends_with_the_run(tmp_path):
    command = [PROGRAM, "tail", tmp_path, "loss", "--json", "--from-start"]
    with open_recorder(tmp_path) as recorder:
        tail = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        for step in range(3):
            recorder.log("other", 0, step=step)
            recorder.log("loss", step / 2, step=step)
            line = strict_json(tail.stdout.readline())
            assert (line["name"], line["step"], line["value"]) == ("loss", step, step / 2)
        assert tensortap("tail", tmp_path, "--timeout", 0.05).stdout == ""
    assert tail.communicate(timeout=60)[0] == ""
    assert tail.returncode == 0


def test_tail_of_an_ended_run_says_how_to_see_it(run):
    assert "--from-start" in tensortap("tail", run).stderr
    assert tensortap("tail", run, "--from-start", "--count", 2).stdout.count("\n") == 2


def test_a_closed_pipe_ends_quietly_even_while_nothing_is_printed(run, tmp_path):
    unread, pipe = os.pipe()
    os.close(unread)
    with open_recorder(tmp_path / "live"):
        for arguments in (["ls", run], ["tail", tmp_path / "live"], ["export", run, tmp_path]):
            options = {"stdout": pipe, "stderr": subprocess.PIPE, "env": environment()}
            result = subprocess.run([PROGRAM, *arguments], timeout=60, **options)
            assert (result.returncode, result.stderr) == (0, b"")
    os.close(pipe)


def test_output_that_cannot_be_written_is_an_error(run):
    with open("/dev/full", "w") as full:
        result = subprocess.run([PROGRAM, "ls", run], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 2
    assert b"No space left" in result.stderr


def test_ls_gives_the_shape_of_a_name_whose_latest_rows_are_damaged(tmp_path):
    with open_recorder(tmp_path, [tt.StatsListener("act/*")]) as recorder:
        for step in range(8000):
            with recorder.step(step):
                tt.tap("early" if step < 7999 else "late", torch.ones(2, 3))
    (segment,) = tmp_path.rglob("stats-*.h5")
    with h5py.File(segment) as file:
        _, last_chunk = file["records"].id.read_direct_chunk((4096,))
    flip_a_bit(tmp_path, "stats-*.h5", last_chunk)
    assert [(row["dtype"], row["shape"]) for row in report("ls", tmp_path)] == [
        ("float32", [2, 3]),
        (None, None),
    ]
    assert tensortap("ls", tmp_path, "*late").stdout.split()[-4:-2] == ["?", "?"]


def test_status_has_the_readers_fields(run):
    reader = tt.Reader(run)
    (alert,) = map(dataclasses.asdict, reader.alerts())
    lists = {"gaps": [], "alerts": [alert], "triggers": [], "replica_mismatch": None}
    assert report("status", run, status=1) == dataclasses.asdict(reader.status()) | lists
    assert "12 records attempted: 12 stored, 0 dropped" in tensortap("status", run, status=1).stdout


def test_status_says_what_is_missing_why_and_what_to_do(tmp_path):
    config = {"ring.size": "64KiB", "ring.on_full": "drop"}
    with pytest.warns(tt.CaptureWarning), open_recorder(tmp_path, config=config) as recorder:
        recorder.log(NASTY_NAME, np.zeros(100_000), step=7)
    text = tensortap("status", tmp_path, status=1).stdout
    assert "Missing 1 record (too_large)" in text
    assert "ring.size" in text
    assert re.search(r"red\\x1b.* tensor +train +0 +7 +1 +too_large", text)
    gaps = [dataclasses.asdict(gap) for gap in tt.Reader(tmp_path).gaps()]
    assert report("status", tmp_path, status=1)["gaps"] == gaps
    assert "too_large" in tensortap("show", tmp_path, NASTY_NAME, 7, status=2).stderr

    next(tmp_path.rglob("gaps.json")).write_text("[")
    without_gaps = report("status", tmp_path, status=1)
    assert (without_gaps["dropped"], without_gaps["gaps"]) == (1, [])
    said = tensortap("status", tmp_path, status=1)
    assert "gaps.json" in said.stdout + said.stderr


def test_damage_is_a_finding_and_the_rest_is_read(run, tmp_path):
    assert report("verify", run)["records"] == 12
    assert "verifying " in at_terminal("verify", run)
    copy = shutil.copytree(run, tmp_path / "copy")
    damaged = flip_a_bit(copy, "*.h5", WEIGHTS[1].tobytes())
    (damage,) = report("verify", copy, status=1)["damage"]
    assert copy / damage["file"] == damaged
    assert "weights" in tensortap("verify", copy, status=1).stdout
    assert tensortap("tail", copy, "weights", "--from-start", status=1).stdout.count("\n") == 2
    tensortap("show", copy, "weights", 10, status=2)


KILLED_WITH_ITS_WRITER = """
import os, signal, sys
import tensortap as tt
recorder = tt.Recorder(sys.argv[1], config={"ring.size": "1MiB"})
recorder.log("n", 0, step=0)
recorder.flush()
writer = tt.Reader(sys.argv[1]).status().ranks[0].writer_pid
os.kill(writer, signal.SIGSTOP)
while open(f"/proc/{writer}/stat").read().rpartition(")")[2].split()[0] != "T":
    pass
recorder.log("n", 1, step=1)
print(writer, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_recover_stores_what_a_killed_job_left(tmp_path):
    command = [sys.executable, "-c", KILLED_WITH_ITS_WRITER, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as trainer:
        writer = int(trainer.stdout.readline())
    os.kill(writer, signal.SIGKILL)
    run = tt.Reader(tmp_path)
    assert [record.step for record in run.follow(from_start=True)] == [0]
    assert f"tensortap recover {tmp_path}" in tensortap("status", tmp_path, status=1).stdout
    assert report("recover", tmp_path)["recovered"] == 1
    assert run.steps("n") == [0, 1]
    assert "Nothing to recover" in tensortap("recover", tmp_path).stdout
    assert "tensortap recover" not in tensortap("status", tmp_path, status=1).stdout


def test_the_help_lists_the_python_commands_that_exist():
    listed = tensortap("--help").stdout.partition("Commands that use Python")[2]
    modules = (module.name.rstrip("_") for module in pkgutil.iter_modules(_commands.__path__))
    commands = sorted(filter(_commands.is_command, modules))
    assert sorted(re.findall(r"^  (\w+)  ", listed, re.MULTILINE)) == commands
    assert "--from-start" in tensortap("tail", "--help").stdout
    assert "--buffer-steps" in tensortap("export", "--help").stdout
    assert re.fullmatch(r"tensortap \d+\.\d+\.\d+\n", tensortap("--version").stdout)
    assert "demo" in tensortap(status=2).stdout


def test_python_hands_the_other_commands_to_the_program(run):
    output = subprocess.check_output([sys.executable, "-m", "tensortap", "ls", run], text=True)
    assert output == tensortap("ls", run).stdout


def fake_python(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


def test_the_interpreter_is_the_named_one_then_the_neighbour_then_the_one_on_path(tmp_path):
    named = fake_python(tmp_path / "named", 'echo named "$@"')
    fake_python(tmp_path / "bin/python3", 'echo neighbour "$@"')
    fake_python(tmp_path / "path/python3", 'echo path "$@"')
    program = shutil.copy(PROGRAM, tmp_path / "bin")

    def chosen(variable):
        env = environment(TENSORTAP_PYTHON=variable, PATH=str(tmp_path / "path"))
        # A copy no longer finds libraries that lie relative to the program.
        env["LD_LIBRARY_PATH"] = ":".join(map(str, PROGRAM.parents[2].glob("tensortap.libs")))
        return subprocess.check_output([program, "demo", "a b"], env=env, text=True)

    assert re.fullmatch(r"named -c .*main\(\)\) demo a b\n", chosen(named))
    assert chosen("").startswith("neighbour")
    fake_python(tmp_path / "bin/python3", "exit 1")  # it lacks the package
    assert chosen("").startswith("path")


def test_a_missing_interpreter_or_package_is_explained(tmp_path):
    without_package = fake_python(tmp_path / "python", f'exec {sys.executable} -I -S "$@"')
    for python, message in [(without_package, "does not have it"), ("/none", "cannot be run")]:
        stderr = tensortap("demo", status=2, env=environment(TENSORTAP_PYTHON=python)).stderr
        assert f"{python} {message}" in stderr
        assert "set TENSORTAP_PYTHON" in stderr
