"""`tensortap run` as a process: what passes through, what is refused and who records."""

import os
import signal
import subprocess
import sys

import pytest
import torch
from command_line import PROGRAM, environment

import tensortap as tt
from tensortap._commands import run_command

TRAIN = """
import os, sys, torch
import torch.distributed as dist

if "RANK" in os.environ:
    dist.init_process_group("gloo", "file://" + os.path.abspath("rendezvous"), rank=0, world_size=1)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Tanh())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
wrapped = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
here, outputs = os.getcwd(), []
os.chdir("/")
for batch in torch.utils.data.DataLoader(
    torch.randn(4, 2), num_workers=1, multiprocessing_context="fork"
):
    outputs.append(wrapped(batch))
    outputs[-1].sum().backward()
    optimizer.step()
torch.save([output.detach() for output in outputs], here + "/outputs.pt")
print("trained", sys.argv[1:])
if "fail" in sys.argv:
    raise ValueError("on purpose")
"""


@pytest.fixture
def run(tmp_path):
    def start(*command, options=(), **more):
        words = [PROGRAM, "run", "--out", "run", "--set", "ring.size=1MiB", *options, "--"]
        more = {"env": environment(), "cwd": tmp_path, "timeout": 240, **more}
        return subprocess.run([*words, *command], capture_output=True, text=True, **more)

    (tmp_path / "train.py").write_text(TRAIN)
    return start


def test_a_module_under_a_shell_wrapper_is_captured(run, tmp_path, run_path, stored, same):
    (tmp_path / "capture.yaml").write_text("listeners: {type: stats, patterns: grad/*}")
    options = ["--tensor", "act/*", "--every", "2", "--exclude", "*0", "--config", "capture.yaml"]
    shell = f"{sys.executable} -c pass; {sys.executable} -m train -- fail; exit 7"
    result = run("sh", "-c", shell, options=options)
    assert (result.returncode, result.stdout) == (7, "trained ['--', 'fail']\n")
    assert result.stderr.endswith("ValueError: on purpose\n")
    assert "tensortap" not in result.stderr

    outputs, reader = torch.load(tmp_path / "outputs.pt"), tt.Reader(run_path)
    assert reader.names() == ["act/1", "act/__root__", "grad/0.bias", "grad/0.weight"]
    assert (reader.steps("act/1"), reader.steps("grad/0.bias")) == ([0, 2], [0, 1, 2, 3])
    same(stored("act/1", 0) + stored("act/1", 2), outputs[::2])
    assert reader.status().state == "crashed"
    assert len(list(run_path.glob("rank-*/attempt-*"))) == 1


def test_under_torchrun_only_the_worker_records(run, tmp_path, run_path, stored, same):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    result = run(
        sys.executable, *torchrun, "train.py", options=["--tensor", "act/1", "--first-step", "5"]
    )
    printed = [line for line in result.stdout.splitlines() if not line.startswith("[Gloo]")]
    assert (result.returncode, printed) == (0, ["trained []"]), result.stderr
    assert "tensortap" not in result.stderr
    same([stored("act/1", step)[0] for step in range(5, 9)], torch.load(tmp_path / "outputs.pt"))
    assert tt.Reader(run_path).status().state == "finished"
    assert len(list(run_path.glob("rank-*/attempt-*"))) == 1


def test_a_script_that_never_trains_is_untouched_and_told(run, tmp_path, run_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("OWNER = 'user'")
    path = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    code = (
        "import importlib.util, sitecustomize, sys; importlib.util.find_spec('torch');"
        "print(sitecustomize.OWNER, {'torch', 'tensortap'} & set(sys.modules), sys.path, input());"
        "sys.exit(3)"
    )
    options = {"env": environment(PYTHONPATH=path), "input": "typed"}
    result = run(sys.executable, "-c", code, **options)
    plain = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path, **options
    )
    assert plain.stdout.startswith("user set()")
    assert (result.returncode, result.stdout) == (3, plain.stdout)
    assert f"recorded nothing in {run_path}" in result.stderr
    assert not run_path.exists()


def test_the_command_takes_over_the_process_with_its_signals_as_they_were(run):
    shell = "echo $PPID; grep -E '^Sig(Ign|Blk)' /proc/self/status; kill -TERM $$"
    plain = subprocess.run(["sh", "-c", shell], capture_output=True, text=True)
    result = run("sh", "-c", shell)
    assert (result.returncode, result.stdout) == (-signal.SIGTERM, plain.stdout)


def test_an_interpreter_without_tensortap_says_so_and_goes_on(run, tmp_path):
    (tmp_path / "torch.py").write_text("")
    code = "import sys; sys.modules['tensortap'] = None; import torch; print('went on')"
    result = run(sys.executable, "-c", code)
    assert (result.returncode, result.stdout) == (0, "went on\n")
    assert "cannot load tensortap" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-- python", "--out"),
        ("--out run python train.py", "after two dashes"),
        ("--out run --tensors x -- python", "unrecognized arguments: --tensors"),
        ("--out run --stats x --every 0 -- python", "no whole number from 1"),
        ("--out run --every 2 --stats x -- python", "listener before it"),
        ("--out run --set ring.size -- python", "KEY=VALUE"),
        ("--out run --set ring.size=big -- python", "ring.size"),
        ("--out run --config bad.yaml -- python", "bad.yaml:1: ring.on_ful is not a setting"),
        ("--out run --config none.yaml -- python", "none.yaml"),
        ("--out run --config . -- python", "no regular file"),
        ("--out bad.yaml/run -- python", "no folder that you can write to"),
        ("--out old --set run.if_exists=error -- python", "already holds a run"),
        ("--out run -- python3 -X dev -uI train.py", "option -I"),
    ],
)
def test_a_mistake_is_refused_before_the_script_starts(
    tmp_path, monkeypatch, capsys, words, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execvpe", lambda *_: pytest.fail("the script was started"))
    (tmp_path / "bad.yaml").write_text("ring.on_ful: drop")
    (tmp_path / "old" / "rank-0" / "attempt-0").mkdir(parents=True)
    assert run_command("run", ["--set", "ring.size=1MiB", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_command_that_does_not_exist_is_an_error(run):
    result = run("train.py")
    assert result.returncode == 2
    assert "-- python train.py" in result.stderr
