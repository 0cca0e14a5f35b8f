"""Runs the examples in the README and the manual: each page from top to bottom, in a new folder.

A block's language says what is done with it. One that cannot run here has a comment on the line
before it, `<!-- not run: the reason -->`. docs/concepts.md says what the examples take for granted,
and doc_trainer.py supplies it.
"""

import builtins
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Sized
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from itertools import dropwhile
from pathlib import Path

import doc_trainer
import numpy as np
import pytest
import torch
from command_line import PROGRAM, open_recorder
from manual import ROOT, USER_PAGES, blocks

import tensortap as tt
from tensortap._capture.recording import recordings

PAGES = [*USER_PAGES, "docs/internals/export-formats.md"]

#: What a page's shell commands import. Its Python blocks fail by themselves without a package.
NEEDS = {
    "README.md": ["starlette", "plotly", "uvicorn"],
    "docs/dashboard.md": ["starlette", "plotly", "uvicorn"],
    "docs/files.md": ["tensorboard", "wandb", "h5py", "pyarrow"],
    "docs/internals/export-formats.md": ["h5py", "pyarrow"],
}

#: What must hold of a page's variables at its end, beyond the page's own assertions.
AFTERWARDS = {
    "README.md": "tensor.abs().max() == largest[0] and steps.tolist() == list(range(12))",
    "docs/cerebras.md": "tt.Reader('runs/again').load('hidden', 2).tensor.equal(summary.tensor)",
    "docs/recording.md": (
        "logits[0, -1].argmax() == tokens[0, -2] and all(tt.Reader(f'runs/{name}').names('grad/*')"
        " for name in ['watched', 'marked', 'untouched', 'hf', 'lightning'])"
    ),
    "docs/tutorial.md": (
        "(found.step, found.origin, sorted(found.samples[:3])) == (150, 'data', [3, 8, 11])"
    ),
}

#: The commands whose status of 1 is a finding and no failure.
FINDERS = "status", "diagnose", "replay", "diff"


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    path, job = tmp_path_factory.mktemp("docs") / "exp", doc_trainer.Job()
    listeners = [tt.StatsListener("*"), tt.TensorListener("act/*", every=5)]
    with tt.watch(job.model, job.optimizer, path, listeners, meta={"lr": 1e-3}) as recorder:
        job.train()
        with recorder.step(mode="validate"):
            recorder.log("loss", job.model(**job.loader[0]).loss)
    return path


@contextmanager
def live_run():
    job, begun, stop = doc_trainer.Job(), threading.Event(), threading.Event()
    listeners = [tt.StatsListener("act/*"), tt.WindowListener("act/lm_head")]

    def train():
        while not stop.wait(0.02):
            with recorder.step():
                job.step(job.loader[0])
            begun.set()

    with open_recorder("runs/live", listeners) as recorder:
        recorder.attach(job.model, job.optimizer)
        trainer = threading.Thread(target=train)
        trainer.start()
        try:
            assert begun.wait(60) and recorder.flush()
            yield
        finally:
            stop.set()
            trainer.join()


@pytest.fixture
def no_empty_answers(monkeypatch):
    """An unknown name is no error to a Reader, so a wrong one in an example would pass unseen."""

    def answering(method):
        def ask(*arguments, **options):
            answer = method(*arguments, **options)
            if sys._getframe(1).f_code.co_filename.endswith(".md"):
                first = answer[0] if isinstance(answer, tuple) else answer
                assert first is not None and (not isinstance(first, Sized) or len(first)), arguments
            return answer

        return ask

    for name in "names", "steps", "load", "stats", "histogram", "series", "to_pandas":
        monkeypatch.setattr(tt.Reader, name, answering(getattr(tt.Reader, name)))


def taken_for_granted(text):
    """Made anew for each block, so that each begins at step 0."""
    job = doc_trainer.Job()
    given = {"tt": tt, "np": np, "torch": torch, "train": job.train, **vars(job)}
    given["prompt"] = job.loader[0]["input_ids"]
    if "transformers" in text:
        from transformers import TrainingArguments

        options = {"max_steps": 2, "save_strategy": "no", "report_to": "none", "use_cpu": True}
        given["arguments"] = TrainingArguments("checkpoints", **options)
        given["dataset"] = [{key: rows[0] for key, rows in each.items()} for each in job.loader]
    if "lightning" in text:
        from lightning import LightningModule

        class Module(LightningModule):
            def training_step(self, batch):
                return self.net(**batch).loss

            def configure_optimizers(self):
                return job.optimizer

        given["loader"] = torch.utils.data.DataLoader(job.loader[:2], batch_size=None)
        given["lightning_module"] = Module()
        given["lightning_module"].net = job.model
    return given


def run_python(page, block, variables):
    # As built-ins, the given names yield to any that the page defines.
    variables["__builtins__"] = vars(builtins) | taken_for_granted(block.text)
    try:
        exec(compile("\n" * (block.line - 1) + block.text, ROOT / page, "exec"), variables)
    finally:
        for recording in list(recordings):  # as the interpreter's exit would
            recording.close("")


def run_settings(page, block, variables):
    named = re.match(r"# ([\w.]+\.yaml)", block.text)
    file = Path(named[1] if named else "settings.yaml")
    file.write_text(block.text)
    config = [file, {"ring.size": "1MiB"}]
    with tt.Recorder(f"settings/{block.line}", config=config) as recorder:
        recorder.log("loss", 1.0, step=0)
    assert tt.Reader(f"settings/{block.line}").steps("loss") == [0]


def run_command(line):
    """Only ours, and with no shell, so that an example cannot install anything or reach a host."""
    words = shlex.split(line, comments=True)
    program, subcommand, *_ = *dropwhile(lambda word: "=" in word, words), None
    assert program == "tensortap", f"Mark this block as not run: {line}"
    command = ["env", *words]
    if subcommand == "serve":
        with subprocess.Popen(
            [*command, "--port", "0"], stdout=subprocess.PIPE, text=True
        ) as server:
            said = server.stdout.readline()
            server.terminate()
        assert "http://127.0.0.1" in said
        return said
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    statuses = (0, 1) if subcommand in FINDERS else (0,)
    assert result.returncode in statuses and "Traceback" not in result.stderr, result
    return result.stdout


def run_shell(page, block, variables):
    for line in block.text.replace("\\\n", "").splitlines():
        run_command(line)


def run_transcript(page, block, variables):
    """Each line that is shown must be printed, but for its numbers."""

    def words(text):
        return [
            " ".join(re.sub(r"-?\d([\d.e+-]|, \d)*", "0", line).split())
            for line in text.splitlines()
        ]

    command, shown = block.text.removeprefix("$ ").split("\n", 1)
    printed = run_command(command)
    assert [line for line in words(shown) if line not in ["...", "", *words(printed)]] == [], (
        printed
    )


def find_in_example(page, block, variables):
    """`./dev test torch` builds and runs that project."""
    files = [file for file in (ROOT / "examples" / "libtorch").iterdir() if file.is_file()]
    project = " ".join(" ".join(file.read_text() for file in files).split())
    for excerpt in re.split(r"^ *\.\.\.$", block.text, flags=re.MULTILINE):
        assert " ".join(excerpt.split()) in project


RUNNERS = {
    "python": run_python,
    "yaml": run_settings,
    "sh": run_shell,
    "console": run_transcript,
    "cpp": find_in_example,
    "cmake": find_in_example,
}


def examples(page):
    return [block for block in blocks(page) if block.language != "text" and not block.not_run]


@pytest.fixture
def working_folder(page, tmp_path, monkeypatch, finished_run):
    monkeypatch.chdir(tmp_path)
    if page != "README.md":  # which records its own
        for name in "exp", "baseline":
            shutil.copytree(finished_run, f"runs/{name}")
    shutil.copy(doc_trainer.__file__, "train.py")
    folders = [str(PROGRAM.parent), str(Path(sys.executable).parent), os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    monkeypatch.setenv("TENSORTAP_PYTHON", sys.executable)
    if not any(re.search(r"\bring\b", block.text) for block in examples(page)):
        Path("small.yaml").write_text("ring.size: 8MiB")  # which is quicker to set up
        monkeypatch.setenv("TENSORTAP_CONFIG", str(tmp_path / "small.yaml"))
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for folder in "CACHE", "CONFIG", "DATA":
        monkeypatch.setenv(f"WANDB_{folder}_DIR", str(tmp_path / "home"))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_a_page_runs_from_top_to_bottom(page, working_folder, no_empty_answers, no_stray_warnings):
    if page == "docs/files.md":  # which imports .pt files
        pytest.importorskip("torch", minversion="2.6")
    for package in NEEDS.get(page, []):
        if not find_spec(package):
            raise ModuleNotFoundError(package, name=package)
    torch.compiler.reset()  # each page is a program of its own, which has compiled nothing yet
    variables = {"__name__": "__main__"}
    for block in examples(page):
        print(f"{page}:{block.line}")  # shown if it fails
        warns = "gives a CaptureWarning" in block.text
        with (
            live_run() if "runs/live" in block.text else nullcontext(),
            pytest.warns(tt.CaptureWarning) if warns else nullcontext(),
        ):
            RUNNERS[block.language](page, block, variables)
    if page in AFTERWARDS:
        assert eval(AFTERWARDS[page], variables)


def test_few_blocks_are_not_run():
    every = [(page, block) for page in PAGES for block in blocks(page)]
    marked = [f"{page}: {block.not_run}" for page, block in every if block.not_run]
    assert len(marked) <= len(every) // 8, marked
