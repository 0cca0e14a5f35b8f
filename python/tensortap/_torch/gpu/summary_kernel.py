"""The Triton kernel behind `gpu.fused_stats`: one launch, and one read of each value."""

from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

#: Sixteen bytes of a 16-bit type for each of a program's threads.
BLOCK, WARPS = 2048, 8
#: Each program gives a row, which the host has to merge, so it gets several blocks.
LEAST_BLOCKS = 8
_FIELDS = 11  # of detail::Summary


@triton.jit  # type: ignore[untyped-decorator]
def kernel(values, size, rows, block: tl.constexpr):  # type: ignore[no-untyped-def]
    # Each lane sums in float64, relative to its first finite value, so that nothing cancels.
    origin = tl.zeros([block], tl.float32)
    total = tl.zeros([block], tl.float64)
    squares = tl.zeros([block], tl.float64)
    low = tl.full([block], float("inf"), tl.float32)
    high = tl.full([block], float("-inf"), tl.float32)
    finite = tl.zeros([block], tl.int32)
    nan = tl.zeros([block], tl.int32)
    posinf = tl.zeros([block], tl.int32)
    neginf = tl.zeros([block], tl.int32)
    zero = tl.zeros([block], tl.int32)

    start = tl.program_id(0).to(tl.int64) * block
    places = start + tl.arange(0, block)
    loaded = tl.load(values + places, mask=places < size, other=0.0)
    while start < size:
        x = loaded.to(tl.float32)
        inside = start + tl.arange(0, block) < size
        # The next block is on its way while this one is added up.
        start += tl.num_programs(0) * block
        places = start + tl.arange(0, block)
        loaded = tl.load(values + places, mask=places < size, other=0.0)

        good = inside & (tl.abs(x) < float("inf"))
        origin = tl.where(good & (finite == 0), x, origin)
        offset = tl.where(good, x, origin).to(tl.float64) - origin.to(tl.float64)
        total += offset
        squares += offset * offset
        low = tl.where(good & (x < low), x, low)
        high = tl.where(good & (x > high), x, high)
        finite += good.to(tl.int32)
        nan += (x != x).to(tl.int32)
        posinf += (x == float("inf")).to(tl.int32)
        neginf += (x == float("-inf")).to(tl.int32)
        zero += (inside & (x == 0)).to(tl.int32)

    weight = finite.to(tl.float64)
    shift = total / tl.maximum(weight, 1.0)
    lane_mean = origin.to(tl.float64) + shift
    averaged = tl.sum(weight, 0)
    mean = tl.sum(weight * lane_mean, 0) / tl.maximum(averaged, 1.0)
    gap = lane_mean - mean
    spread = tl.sum(squares - total * shift + weight * gap * gap, 0)

    row = rows + tl.program_id(0) * 11
    nan_count = tl.sum(nan.to(tl.float64), 0)
    posinf_count = tl.sum(posinf.to(tl.float64), 0)
    neginf_count = tl.sum(neginf.to(tl.float64), 0)
    tl.store(row, nan_count)
    tl.store(row + 1, posinf_count)
    tl.store(row + 2, neginf_count)
    tl.store(row + 3, tl.sum(zero.to(tl.float64), 0))
    tl.store(row + 4, tl.min(low, 0).to(tl.float64))
    largest = tl.max(high, 0).to(tl.float64)
    tl.store(row + 5, largest)
    tl.store(row + 6, 1.0)
    tl.store(row + 7, mean - largest)
    tl.store(row + 8, tl.sqrt(tl.maximum(spread, 0.0) / tl.maximum(averaged, 1.0)))
    tl.store(row + 9, averaged)
    tl.store(row + 10, averaged + nan_count + posinf_count + neginf_count)


def _without_gaps(tensor: Tensor) -> Tensor:
    """The order of the values does not matter, so a transposed tensor needs no copy."""
    if tensor.is_contiguous():
        return tensor
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).contiguous()


@cache
def _most_programs(device: torch.device) -> int:
    """A program's registers fill a multiprocessor."""
    if device.type == "cpu":  # Triton's interpreter
        return 2
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


def summarise(tensor: Tensor) -> Tensor:
    """For float32, bfloat16 and float16, with at least one element."""
    values = _without_gaps(tensor.resolve_neg())
    size = values.numel()
    programs = min(-(-size // (LEAST_BLOCKS * BLOCK)), _most_programs(values.device))
    rows = values.new_empty([programs, _FIELDS], dtype=torch.float64)
    # Triton launches on the current device.
    with torch.cuda.device_of(values):  # type: ignore[no-untyped-call]
        kernel[(programs,)](values, size, rows, block=BLOCK, num_warps=WARPS, enable_fp_fusion=True)
    return rows
