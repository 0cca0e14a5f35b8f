"""`tensortap demo`."""

import shlex
import sys

from command_line import open_recorder, tensortap

import tensortap as tt
from tensortap._commands import run_command


def test_the_demo_learns_and_its_suggestions_work(tmp_path):
    (tmp_path / "runs/demo").mkdir(parents=True)
    (tmp_path / "tensortap").mkdir()  # must not hide the package
    lines = [line.strip() for line in tensortap("demo", cwd=tmp_path).stdout.splitlines()]

    run = tt.Reader(tmp_path / "runs/demo-2")
    status = run.status()
    assert (status.state, status.stored) == ("finished", status.attempted)
    _, accuracy = run.series("accuracy")
    assert accuracy[0] < 0.6 < 0.9 < accuracy[-1]
    assert any(line.startswith("accuracy") and f"{accuracy[-1]:.3f}" in line for line in lines)
    assert run.load("act/fc2", 300).shape == (128, 64)
    suggestions = [line for line in lines if line.startswith("tensortap ") and "demo-2" in line]
    assert len(suggestions) == 3
    for suggestion in suggestions:
        assert tensortap(*shlex.split(suggestion)[1:], cwd=tmp_path).stdout


def test_without_pytorch_it_says_so_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert run_command("demo", [str(tmp_path / "run")]) == 2
    assert "pip install torch" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_it_leaves_a_real_run_alone(tmp_path):
    with open_recorder(tmp_path) as recorder:
        recorder.log("loss", 1, step=0)
    assert "holds another run" in tensortap("demo", tmp_path, status=2).stderr
    assert tt.Reader(tmp_path).status().ranks[0].attempt == 0


def test_the_diverging_demo_finds_its_planted_bug(tmp_path, monkeypatch, capsys):
    text = tensortap("demo", "--diverge", cwd=tmp_path).stdout
    found = tt.diagnose(tmp_path / "runs/demo")
    assert (found.first_nonfinite.name, found.phase) == ("act/attn.scores", "forward")
    assert str(found) in text
    assert "overflow" in str(found)
    assert 60 < found.alerts[0].step < found.first_nonfinite.step
    assert found.alerts[0].message in text
    (shown,) = [line for line in text.splitlines() if line.startswith("$ tensortap replay")]
    assert "--model" in tensortap("replay", "--help").stdout
    monkeypatch.chdir(tmp_path)  # in this process, which has PyTorch loaded
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "argv", ["tensortap"])
    assert run_command("replay", shlex.split(shown)[3:]) == 1
    replayed = capsys.readouterr().out
    assert replayed.startswith("First bad value: aten::_to_copy in attn.scores")
    assert ".half()" in replayed
    assert replayed in text
    suggestions = [line for line in text.splitlines() if line.startswith("  tensortap ")]
    assert len(suggestions) == 2
    for suggestion in suggestions:
        words = shlex.split(suggestion)[1:]
        assert tensortap(*words, cwd=tmp_path, status=int(words[0] == "status")).stdout


def test_the_spiking_demo_finds_its_bad_samples(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run_command("demo", ["--spike"]) == 0
    text = capsys.readouterr().out
    found = tt.diagnose("runs/demo")
    assert (found.step, found.origin, sorted(found.samples)) == (200, "data", [2, 7, 13])
    assert str(found) in text
    assert text.count("  -> ") == 3
    for suggestion in [line for line in text.splitlines() if line.startswith("  tensortap ")]:
        words = shlex.split(suggestion)[1:]
        assert tensortap(*words, cwd=tmp_path, status=int(words[0] == "status")).stdout
