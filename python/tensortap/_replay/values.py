"""What is said of a tensor's values, as JSON."""

import math
from typing import Any

import torch
from torch import Tensor

from tensortap._torch import compat
from tensortap._torch.call_format import dtype_name

NAN, PLUS_INF, MINUS_INF = "nan", "posinf", "neginf"


def _real_values(tensor: Tensor) -> Tensor:
    """Dense, and in a type that has every operator."""
    tensor = tensor.detach()
    if tensor.is_nested:
        tensor = torch.cat([row.flatten() for row in tensor.unbind()])
    elif tensor.layout != torch.strided:
        tensor = compat.tensors.sparse_values(tensor) if tensor.is_sparse else tensor.to_dense()
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return tensor if tensor.is_floating_point() and tensor.element_size() > 1 else tensor.float()


def _counts(values: Tensor) -> dict[str, int]:
    found = {NAN: values.isnan(), PLUS_INF: values.isposinf(), MINUS_INF: values.isneginf()}
    return {kind: int(where.sum()) for kind, where in found.items()}


def nonfinite_kinds(tensor: Tensor) -> set[str]:
    if tensor.is_meta or (values := _real_values(tensor)).sum().isfinite():
        return set()
    return {kind for kind, count in _counts(values).items() if count}


def json_number(number: float) -> float | str:
    if isinstance(number, int) or math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def summary(tensor: Tensor) -> dict[str, Any]:
    """`min` and `max` are those of the finite values, and never -0."""
    values = _real_values(tensor)
    finite = values[values.isfinite()]
    return {
        "dtype": dtype_name(tensor.dtype),
        "shape": [tensor.size(0)] if tensor.is_nested else list(tensor.shape),
        **_counts(values),
        "zero": int((values == 0).sum()),
        "min": float(finite.min()) + 0.0 if finite.numel() else None,
        "max": float(finite.max()) + 0.0 if finite.numel() else None,
    }


def example(operands: list[Any], output: Tensor) -> dict[str, Any] | None:
    """An elementwise operator's first bad element, with the operands at that place."""
    tensors = [each for each in (*operands, output) if isinstance(each, Tensor)]
    if any(each.layout != torch.strided or each.is_nested or each.is_complex() for each in tensors):
        return None
    values = _real_values(output)
    bad = values.isnan() if values.isnan().any() else values.isinf()
    index = [int(each) for each in torch.unravel_index(bad.flatten().byte().argmax(), bad.shape)]
    numbers = [
        each.expand(output.shape)[tuple(index)].item() if isinstance(each, Tensor) else each
        for each in (*operands, output)
        if isinstance(each, Tensor) or type(each) in (int, float)
    ]
    *inputs, result = map(json_number, numbers)
    return {"index": index, "inputs": inputs, "output": result}
