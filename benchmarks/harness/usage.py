"""The memory and processor time of a running process."""

import ctypes
import os
import time
from pathlib import Path

import tensortap as tt
from harness.bench import MIB


def writer_pid(run: Path) -> int:
    return tt.Reader(run).status().ranks[0].writer_pid


def cpu_seconds(pid: int) -> float:
    """Of all its threads, and finer than the ticks in /proc."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def _status_mib(pid: int, key: str) -> float:
    text = Path(f"/proc/{pid}/status").read_text()
    return int(text.split(f"{key}:")[1].split()[0]) * 1024 / MIB


def resident_mib(pid: int) -> float:
    return _status_mib(pid, "VmRSS")


def forget_peak(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def ring_mib(pid: int) -> float:
    """The resident part of the process's largest shared mapping."""
    mappings, shared = [], False
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        key, value, *_ = line.split()
        if not key.endswith(":"):
            shared = "/dev/shm/" in line
        elif shared and key == "Rss:":
            mappings.append(int(value))
    return max(mappings) * 1024 / MIB


def peak_mib_beyond_ring(pid: int) -> float:
    """The kernel's high-water mark, which is exact if the ring was resident from before it."""
    return _status_mib(pid, "VmHWM") - ring_mib(pid)
