"""Runs the examples in the docs."""

import re
import subprocess
from pathlib import Path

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
