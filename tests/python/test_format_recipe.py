"""The h5py and pandas recipe in docs/internals/format.md, on a live run and on a finished one."""

import re
from pathlib import Path

import h5py
import numpy as np
import torch

import tensortap as tt

PAGE = Path(__file__).parents[2] / "docs" / "internals" / "format.md"


def test_the_recipe_reads_what_was_recorded(record, run_path):
    recipe = "".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL))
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

    (segment,) = run_path.rglob("stats-*.h5")
    ((name, records),) = result["read_curves"](segment)
    assert (name, records["max"].tolist()) == ("act/fc", [output.max() for output in outputs])
    for path in run_path.rglob("*.h5"):
        with h5py.File(path) as file:
            assert b"tensortap.Reader" in file.attrs["how_to_read"]


def test_a_sealed_statistics_record_takes_24_bytes_at_most_with_everything_counted(run_path):
    names, steps = 200, 250
    generator = torch.Generator().manual_seed(0)
    scales = 10 ** (3 * torch.rand(names, 1, generator=generator) - 3)
    with tt.Recorder(run_path, tt.StatsListener("act/*"), config={"ring.size": "4MiB"}) as recorder:
        for step in range(steps):
            with recorder.step(step):
                for layer, values in enumerate(
                    torch.randn(names, 768, generator=generator) * scales
                ):
                    tt.tap(f"model.layers.{layer}.mlp.down_proj", values)
    files = [path for path in run_path.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) <= 24 * names * steps
    assert [path.suffix for path in files].count(".h5") == 1
