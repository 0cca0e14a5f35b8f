"""What the records should hold, worked out on the host and without tensortap."""

import math

import numpy as np
import torch


def statistics_of(tensor):
    """In long double, from a synchronous copy."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    wide = tensor.to(torch.complex128).abs() if tensor.is_complex() else tensor.double()
    values = wide.numpy().ravel()
    finite = values[np.isfinite(values)].astype(np.longdouble)
    result = {
        "count": values.size,
        "nan": np.isnan(values).sum(),
        "posinf": np.isposinf(values).sum(),
        "neginf": np.isneginf(values).sum(),
        "zero": (values == 0).sum(),
    }
    for name in ("min", "max", "mean", "std"):
        result[name] = float(getattr(finite, name)()) if finite.size else math.nan
    return result


def assert_statistics(stored, tensor, what):
    assert stored is not None, f"{what} has no statistics"
    expected = statistics_of(tensor)
    largest = max(abs(expected["min"]), abs(expected["max"]))
    # A magnitude is rounded as the device's library likes.
    extremes = 1e-7 * largest if tensor.is_complex() else 0
    # As on the host, 16-bit floats are first added in single precision.
    sums = (3e-6 if tensor.dtype in (torch.bfloat16, torch.float16) else 0) * expected["std"]
    slack = {"min": extremes, "max": extremes, "mean": 1e-10 * largest + extremes + sums}
    slack["std"] = max(1e-7 * expected["std"], sums) + extremes
    for name, value in expected.items():
        actual = getattr(stored, name)
        close = actual == value or abs(actual - value) <= slack.get(name, 0)
        assert close or (math.isnan(actual) and math.isnan(value)), (
            f"the {name} of {what} is {actual}, not {value}"
        )


def assert_same_bits(record, tensor, what):
    def bits(values):
        plain = values.detach().cpu().resolve_conj().resolve_neg()
        return torch.empty(plain.shape, dtype=plain.dtype).copy_(plain).view(-1).view(torch.uint8)

    assert record is not None, f"{what} is missing"
    stored = record.tensor
    assert (stored.dtype, stored.shape) == (tensor.dtype, tensor.shape), f"{what} has another form"
    assert torch.equal(bits(stored), bits(tensor)), f"{what} has other values"
