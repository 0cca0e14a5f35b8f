"""Reduces a tensor on its own device, to rows of `detail::Summary`, without reading a value."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from tensortap._capture import host

#: Bounds the temporaries, and keeps a count exact in float32.
LARGEST_PIECE = 1 << 24
_NARROW_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_kernel_works = True


def summarise(tensor: Tensor, fused: bool) -> Tensor:
    global _kernel_works
    if fused and _kernel_works and tensor.dtype in _NARROW_FLOATS:
        try:
            from tensortap._torch.gpu import summary_kernel

            return summary_kernel.summarise(tensor)
        except torch.OutOfMemoryError:
            pass  # Torch ops work piece by piece
        except Exception as error:  # Triton is missing, or cannot compile for this machine
            _kernel_works = False
            cause = f"{type(error).__name__}: {error}".strip().splitlines()[-1]
            host.warn(f"gpu.fused_stats is on, but Torch ops stand in for Triton here. {cause}")
    return torch.stack([_summary(piece) for piece in _pieces(tensor)])


def _pieces(tensor: Tensor) -> Iterator[Tensor]:
    if tensor.numel() <= LARGEST_PIECE:
        yield tensor
        return
    longest = tensor.shape.index(max(tensor.shape))
    for part in tensor.chunk(-(-tensor.numel() // LARGEST_PIECE), longest):
        yield from _pieces(part)


def _as_floats(piece: Tensor) -> Tensor:
    if piece.is_complex():
        return piece.to(torch.complex128).abs()
    return piece.resolve_neg() if piece.dtype in _NARROW_FLOATS else piece.double()


def _count_special(values: Tensor) -> Tensor:
    # Summing booleans would first widen each to eight bytes.
    marks = values.new_empty([4, *values.shape])
    torch.ne(values, values, out=marks[0])
    for row, special in enumerate((math.inf, -math.inf, 0), start=1):
        torch.eq(values, special, out=marks[row])
    wide = values.dtype == torch.float64
    return marks.view(4, -1).sum(1, dtype=torch.float64 if wide else torch.float32).double()


def _summary(piece: Tensor) -> Tensor:
    values = _as_floats(piece)
    counts = _count_special(values)
    # Selecting the finite values would wait for their number. So the largest of them stands in
    # for the others, and the host takes it out of the mean and the deviation again.
    lowered = values.nan_to_num(-math.inf, -math.inf, -math.inf)
    filled = torch.where(lowered == -math.inf, lowered.max(), lowered)
    extremes = torch.stack(torch.aminmax(filled)).double()
    high = extremes[1:]  # with a dimension, so that subtracting it gives float64
    if values.dtype == torch.float64:  # whose squares could overflow or vanish
        unit = extremes.abs().max().clamp(min=torch.finfo(torch.float64).tiny)
        filled, high = filled.div_(unit), high / unit
    else:
        unit = extremes.new_ones([])
    std, mean = torch.std_mean(filled - high, correction=0)
    count = extremes.new_full([], values.numel())
    return torch.cat([counts, extremes, torch.stack([unit, mean, std, count, count])])
