"""Runs the examples in the docs."""

import re
import subprocess
from collections import OrderedDict
from pathlib import Path

import torch

import tensortap as tt

ROOT = Path(__file__).parents[2]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_model_zoo_page_runs_from_top_to_bottom(tmp_path, monkeypatch, no_stray_warnings):
    monkeypatch.chdir(tmp_path)
    program = {}
    for language, text in blocks("docs/cerebras.md"):
        if language == "python":
            exec(text, program)
        elif language == "yaml":
            Path(re.match(r"# ([\w.]+)", text)[1]).write_text(text)
        else:
            subprocess.run(["sh", "-ec", text], check=True)
    assert tt.Reader("runs/again").load("hidden", 2).tensor.equal(program["summary"].tensor)


def test_the_readme_trains_and_reads(tmp_path, monkeypatch, no_stray_warnings):
    monkeypatch.chdir(tmp_path)
    model = torch.nn.Sequential(OrderedDict(fc1=torch.nn.Linear(3, 2)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    loader = torch.randn(101, 4, 3)
    program = {"model": model, "optimizer": optimizer, "loader": loader}
    for language, text in blocks("README.md"):
        if language == "python":
            exec(text, program)
    assert program["tensor"].equal(model(loader[100]))
    assert program["largest"].tolist() == [model(batch).abs().max().item() for batch in loader]


def test_the_tutorial_finds_its_bad_samples(tmp_path, monkeypatch, no_stray_warnings):
    monkeypatch.chdir(tmp_path)
    program = {}
    for language, text in blocks("docs/tutorial.md"):
        if language == "python":
            exec(text, program)
    found = program["found"]
    assert (found.step, found.origin, sorted(found.samples)) == (150, "data", [3, 8, 11])
