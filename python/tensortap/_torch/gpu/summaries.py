"""Statistics by Torch ops, for a GPU on which the kernels cannot run. Nothing waits for it."""

import ctypes
import math
from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from tensortap._torch import compat

#: Bounds the temporaries, and keeps a count exact in float32.
LARGEST_PIECE = 1 << 24
_NARROW_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
# Where `detail::TorchOpsRow` has its count, and its two flags after that.
_COUNT, _ARRIVED, _WIDTH = 9, 10, 12
_ROWS_AT_ONCE = 256
#: The one that has been lent for longest is first.
_rows: deque[Tensor] = deque()


def start(tensor: Tensor) -> list[int]:
    """The addresses of the rows to which its pieces' statistics are on their way."""
    with compat.tensors.unobserved(), compat.tensors.without_autocast():
        summaries = [summarise(piece) for piece in _pieces(tensor.detach())]
        rows = [_free_row() for _ in summaries]
        for row, summary in zip(rows, summaries, strict=True):
            row[:_ARRIVED].copy_(summary, non_blocking=True)
            row[_ARRIVED].copy_(summary[_COUNT], non_blocking=True)
        return [row.data_ptr() for row in rows]


def _pinned(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float64, device="cpu", pin_memory=True)


def _free_row() -> Tensor:
    if not _rows or not all(_rows[0][_ARRIVED:].tolist()):
        with torch.inference_mode(False):
            more = _pinned(_ROWS_AT_ONCE, _WIDTH).fill_(1)
            # After a CUDA error, to free it would abort the process before the user's traceback.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(more))
            _rows.rotate(-1)
            _rows.extendleft(more)
    _rows.rotate(-1)
    return _rows[-1].zero_()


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


def summarise(piece: Tensor) -> Tensor:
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
    return torch.cat([counts, extremes, torch.stack([unit, mean, std, count])])
