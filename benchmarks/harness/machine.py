"""The two cores that the benchmarks use, and what the report says of the machine."""

import os
import platform
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

_CORES = "TENSORTAP_BENCH_CORES"  # processes that start pinned could not choose for themselves
_PACKAGES = ("torch", "numpy", "transformers", "timm", "h5py", "safetensors", "pyarrow")


def choose_cores() -> None:
    """Takes two that are not threads of one physical core, if there are such."""
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < 2:
        raise SystemExit("The benchmarks need two cores: the trainer's and the writer's.")

    def siblings(core: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        return path.read_text() if path.exists() else str(core)

    trainer = allowed[-1]
    apart = [core for core in allowed if siblings(core) != siblings(trainer)]
    os.environ[_CORES] = f"{trainer},{(apart or allowed[:-1])[-1]}"


def _core(index: int) -> set[int]:
    return {int(os.environ[_CORES].split(",")[index])}


def use_trainer_core(pid: int = 0) -> None:
    os.sched_setaffinity(pid, _core(0))


@contextmanager
def on_cores(cores: set[int], pid: int) -> Iterator[None]:
    before = os.sched_getaffinity(pid)
    os.sched_setaffinity(pid, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(pid, before)


def other_core(pid: int = 0):
    """Moves a process's main thread there for a while. What it starts meanwhile stays there."""
    return on_cores(_core(1), pid)


def both_cores(pid: int = 0):
    return on_cores(_core(0) | _core(1), pid)


def busy_share() -> float:
    """How much of the machine is in use, from 0 to 1."""

    def ticks() -> tuple[int, int]:
        counts = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
        return sum(counts), counts[3] + counts[4]

    total, idle = ticks()
    time.sleep(0.25)
    later_total, later_idle = ticks()
    return 1 - (later_idle - idle) / max(later_total - total, 1)


def _output(*command: str | Path) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def describe(scratch: Path) -> dict[str, str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    file_system = _output("df", "--output=fstype", scratch).split()[-1]
    installed = {each.name.lower() for each in metadata.distributions()}
    versions = [f"{name} {metadata.version(name)}" for name in _PACKAGES if name in installed]
    return {
        "hardware": f"{(models or [platform.machine()])[0]}, {os.cpu_count()} cores, "
        f"{memory:.0f} GiB, {file_system}, Linux {platform.release().partition('-')[0]}",
        "software": ", ".join([f"Python {platform.python_version()}", *versions]),
        "commit": _output("git", "-C", ROOT, "rev-parse", "--short", "HEAD"),
    }
