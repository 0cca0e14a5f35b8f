"""The h5py and pandas recipe in docs/format.md, on a live run and on a finished one."""

import re
from pathlib import Path

import numpy as np
import torch

import tensortap as tt

PAGE = Path(__file__).parents[2] / "docs" / "format.md"


def test_the_recipe_reads_what_was_recorded(record, run_path):
    (recipe,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    recipe = recipe.replace("runs/exp", str(run_path))
    model = torch.nn.ModuleDict({"fc": torch.nn.Linear(2, 300)})
    recorder = record("act/fc", tt.StatsListener("act/fc"))
    recorder.attach(model)
    outputs = []
    for step in range(3):
        with recorder.step(step):
            outputs.append(model["fc"](torch.randn(1000, 2)).detach().numpy())  # in fragments
            recorder.log("loss", step / 2)

    for publish in [recorder.flush, recorder.close]:
        publish()
        result = {}
        exec(recipe, result)
        assert result["curves"]["act/fc"].tolist() == [output.max() for output in outputs]
        assert result["losses"].to_numpy().tolist() == [[0, 0], [1, 0.5], [2, 1]]
        np.testing.assert_array_equal(result["tensor"], outputs[2])
