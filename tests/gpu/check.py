"""Checks capture on a GPU against synchronous copies, and then times it: ./dev gpu-check"""

import argparse
import faulthandler
import importlib.util
import os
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


def main():
    began = time.monotonic()
    parser = argparse.ArgumentParser(prog="./dev gpu-check", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, at a small size")
    parser.add_argument("--only", default="", metavar="TEXT", help="the checks with it in the name")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    faulthandler.dump_traceback_later(LIMIT, exit=True)
    if arguments.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
        sys.path.append(str(Path(__file__).parents[2] / ".dev" / "triton"))

    import gpus
    import torch

    if not arguments.rehearse and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU, so nothing was checked. --rehearse runs on the CPU.")
    if importlib.util.find_spec("triton") is None:
        parser.error("Triton is missing. ./dev gpu-check --rehearse installs it.")
    gpu = gpus.SimulatedGpu() if arguments.rehearse else gpus.RealGpu()
    print(f"PyTorch {torch.__version__} on {gpu.name}")

    import correctness
    import overhead

    results = []
    with tempfile.TemporaryDirectory() as folder:
        checks = {}
        for index, (check, settings) in enumerate(correctness.CHECKS):
            trial = correctness.Trial(gpu, Path(folder, str(index)), settings)
            checks[f"{check.__name__}: {', '.join(settings) or 'defaults'}"] = partial(check, trial)
        # Before anything is compiled, after which hooks take a slower route.
        timing = partial(overhead.measure, gpu, Path(folder), began + LIMIT - 120)
        last = checks.popitem()
        for label, check in [*checks.items(), ("overhead", timing), last]:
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
