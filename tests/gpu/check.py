"""Checks capture on a GPU against plain PyTorch, and then times it: ./dev gpu-check"""

import argparse
import faulthandler
import sys
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path

LIMIT = 290  # seconds


def passes(label, check):
    began = time.monotonic()
    try:
        check()
    except Exception:
        traceback.print_exc(file=sys.stdout)
        print(f"FAILED {label}")
        return False
    print(f"ok     {label} ({time.monotonic() - began:.1f}s)")
    return True


def all_checks(gpu, folder, deadline):
    """By label, in the order in which they must run."""
    import correctness
    import graphs
    import overhead

    def on_trial(*checks, **settings):
        for check in checks:
            label = check.__name__ + (", by Torch ops" if settings else "")
            yield label, partial(check, correctness.Trial(gpu, folder / label, settings))

    timed = partial(overhead.of_training, gpu, folder, deadline=deadline)
    yield from on_trial(*correctness.CHECKS, *graphs.CHECKS)
    yield from on_trial(*correctness.OF_THE_FALLBACK, **{"gpu.fused_stats": False})
    if not gpu.is_real:
        yield from on_trial(correctness.launches_and_bytes)
    yield "host time", partial(overhead.host_time, gpu, folder)
    yield "bandwidth", partial(overhead.bandwidth, gpu, folder)
    yield "overhead", partial(timed, ["eager", "under a CUDA graph"])
    # Once anything has been compiled, hooks take a slower route.
    yield from on_trial(graphs.compiled_with_cuda_graphs)
    yield "overhead, compiled", partial(timed, ["compiled"])
    yield from on_trial(correctness.a_device_side_assert)  # after which the device is of no use


def main():
    began = time.monotonic()
    parser = argparse.ArgumentParser(prog="./dev gpu-check", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, at a small size")
    parser.add_argument("--only", default="", metavar="TEXT", help="the checks with it in the name")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    faulthandler.dump_traceback_later(LIMIT, exit=True)

    import gpus
    import torch

    if not arguments.rehearse and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU, so nothing was checked. --rehearse runs on the CPU.")
    gpu = gpus.SimulatedGpu() if arguments.rehearse else gpus.RealGpu()
    print(f"PyTorch {torch.__version__} on {gpu.name}")

    results = []
    with tempfile.TemporaryDirectory() as folder:
        for label, check in all_checks(gpu, Path(folder), began + LIMIT - 60):
            if arguments.only in label:
                results.append(passes(label, check))
    if not results:
        parser.error(f"no check has {arguments.only!r} in its name.")
    where = "the CPU: no GPU was checked" if arguments.rehearse else gpu.name
    print(
        f"\n{sum(results)} of {len(results)} passed in {time.monotonic() - began:.0f}s, on {where}."
    )
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
