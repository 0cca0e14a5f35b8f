"""Measures how often alerts, `diagnose` and `diff` are right. Run it from benchmarks/."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch

import tensortap as tt
from findings import faults, ports, training


def lies_in(module: str | None, expected: str | None) -> bool:
    return expected is None or f"{module}.".startswith(f"{expected}.")


def try_faults(folder: Path, seeds: range) -> bool:
    all_right = True
    for seed in seeds:
        for name, run, first in faults.train_with_each(folder, seed):
            fault, found = faults.FAULTS[name], tt.diagnose(run)
            if found.first_spike is not None and found.first_spike.step < faults.COMMON_STEPS:
                print(f"seed {seed} has a spike of its own, at step {found.first_spike.step}")
                found = tt.diagnose(run, start=faults.COMMON_STEPS)
            if found.first_spike is None or found.arose_at_step is None:
                right, text = False, str(found).splitlines()[0]
            else:
                late = found.arose_at_step - first
                right = (
                    found.origin == fault.origin
                    and late in fault.lateness
                    and lies_in(found.module, fault.module)
                    and (fault.origin != "data" or sorted(found.samples) == faults.GARBAGE_ROWS)
                )
                text = (
                    f"alert at {found.first_spike.step - first:+}, began at {late:+} in the "
                    f"{found.origin}, module {found.module}, samples {found.samples}"
                )
            print(f"{'right' if right else 'WRONG'}  {name:16} seed {seed}: {text}", flush=True)
            all_right &= right
    return all_right


def count_false_alarms(folder: Path, seeds: range, model: str, steps: int) -> bool:
    alerts = []
    for seed in seeds:
        run = folder / f"healthy-{model}-{seed}"
        getattr(training, model)(seed).train(run, range(steps), steps)
        alerts += tt.Reader(run).alerts()
    for alert in alerts:
        print(f"  step {alert.step}: {alert.message}")
    print(f"{model}: {len(alerts)} alerts in {len(seeds)} runs of {steps} steps")
    return len(alerts) <= len(seeds) * steps / 10_000


def try_ports(folder: Path, seeds: range) -> bool:
    right = Counter[str]()
    total = Counter[str]()
    for seed in seeds:
        for name, how, found in ports.compare_each(folder, seed):
            expected = ports.PORTS[name].module
            total[name] += 1
            if lies_in(found.module, expected) and (found.suspect is None) == (expected is None):
                right[name] += 1
            else:
                print(f"WRONG  {name}, {how}, seed {seed}: {found.suspicion}", flush=True)
    for name, count in total.items():
        print(f"{name:18} right in {right[name]} of {count}")
    return right == total


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m findings", description=__doc__)
    parser.add_argument("trial", choices=["faults", "diff", "llama", "distilgpt2", "resnet18"])
    parser.add_argument("--seeds", type=int, default=5, help="how many (default: 5)")
    parser.add_argument("--first-seed", type=int, default=45, help="earlier ones tuned the limits")
    parser.add_argument("--steps", type=int, default=2000, help="of a healthy run (default: 2000)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the runs there")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        if arguments.trial == "faults":
            met = try_faults(folder, seeds)
        elif arguments.trial == "diff":
            met = try_ports(folder, seeds)
        else:
            met = count_false_alarms(folder, seeds, arguments.trial, arguments.steps)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
