"""Holds what was stored against a reference. A benchmark whose data is wrong gives no figure."""

import math
import subprocess
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

import tensortap as tt


class CheckError(Exception):
    pass


def require(condition: object, fault: str) -> None:
    if not condition:
        raise CheckError(fault)


def check_complete(run: Path, records: int | None = None) -> None:
    """Nothing was lost, and every checksum holds."""
    status = tt.Reader(run).status()
    require(status.stored == status.attempted > 0, f"records were lost: {status}")
    require(records in (None, status.stored), f"{records} records were made, but {status}")
    verdict = subprocess.run(["tensortap", "verify", run], capture_output=True, text=True)
    require(verdict.returncode == 0, verdict.stdout + verdict.stderr)


def check_tensors(stored: Mapping[str, object], expected: Mapping[str, torch.Tensor]) -> None:
    require(set(stored) == set(expected), f"names differ: {set(stored) ^ set(expected)}")
    for name, tensor in expected.items():
        require(torch.equal(torch.as_tensor(stored[name]), tensor), f"{name} differs")


def check_statistics(
    name: str, stored: Mapping[str, float], tensor: torch.Tensor, tolerance: float = 1e-3
) -> None:
    """`stored` has any of min, max, mean, std, l2 and count. The peers sum in single precision,
    where the norm of half a million values is already off by 1e-4."""
    values = tensor.detach().double()
    std, mean = torch.std_mean(values, correction=0)
    expected = {"min": values.min(), "max": values.max(), "mean": mean, "std": std}
    expected |= {"l2": values.norm(), "count": values.numel()}
    slack = tolerance / 100 * float(values.abs().max())
    for key, value in stored.items():
        close = math.isclose(value, float(expected[key]), rel_tol=tolerance, abs_tol=slack)
        require(close, f"{key} of {name} is {value}, not {float(expected[key])}")


def check_stored_statistics(run: tt.Reader, name: str, step: int, tensor: torch.Tensor) -> None:
    stats = run.stats(name, step)
    require(stats is not None, f"{name} has no statistics at step {step}")
    keys = ("min", "max", "mean", "std", "l2", "count")
    check_statistics(name, {key: getattr(stats, key) for key in keys}, tensor, 1e-6)


def check_stored_histogram(run: tt.Reader, name: str, step: int, tensor: torch.Tensor) -> None:
    histogram = run.histogram(name, step)
    require(histogram is not None, f"{name} has no histogram at step {step}")
    counts, _ = np.histogram(tensor.double().numpy(), histogram.edges)
    whole = counts.sum() == tensor.numel()
    require(whole and np.array_equal(counts, histogram.counts), f"the histogram of {name} differs")
