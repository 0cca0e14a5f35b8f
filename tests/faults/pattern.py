"""Runs pattern_trainer, and checks a run against the trainer's own tally."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np

import tensortap as tt

SIZES = (1, 8, 1, 300, 1, 2500, 40, 20000)
SMALL = {"ring.size": "256KiB", "store.min_free": 0}


def expected(thread, step):
    return (thread << 50) + (step << 20) + np.arange(SIZES[(step + thread) % len(SIZES)])


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)
    return result


def rings_of(run):
    """The run's rings that are still in /dev/shm."""
    attempts = Path(run).glob("rank-*/attempt-*/attempt.json")
    rings = [Path("/dev/shm", json.loads(file.read_text())["ring"]) for file in attempts]
    return [ring for ring in rings if ring.exists()]


def process_state(pid):
    """The letter that the kernel gives, or Z for a process that is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def writer_of(run):
    """The process id of the run's writer, once one is alive."""

    def alive():
        pid = tt.Reader(run).status().ranks[0].writer_pid
        return pid if pid and process_state(pid) != "Z" else None

    return wait_until(alive)


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: process_state(pid) == "T")


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: process_state(pid) == "Z")


def ended(run):
    """The run's status, once it has ended and its writer has gone. The counts must add up."""
    reader = tt.Reader(run)
    wait_until(lambda: reader.status().state != "running")
    pid = reader.status().ranks[0].writer_pid
    wait_until(lambda: not pid or process_state(pid) == "Z")
    status = reader.status()
    assert status.attempted == status.stored + status.dropped + status.abandoned
    return status


def command(*arguments):
    return subprocess.run(["tensortap", *map(str, arguments)], capture_output=True, text=True)


class Trainer:
    def __init__(self, run, threads=3, steps=10**9, config=None, env=None):
        self.run = Path(run)
        self.threads = threads
        tally = self.run.with_suffix(".tally")
        self.tally = np.memmap(tally, np.int64, "w+", shape=(threads, 3))
        settings = json.dumps(SMALL | (config or {}))
        self.process = subprocess.Popen(
            [shutil.which("pattern_trainer"), run, tally, str(threads), str(steps), settings],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | (env or {}),
        )

    def __enter__(self):
        assert self.process.stdout.readline() == "ready\n", self.process.stderr.read()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    begun = property(lambda self: int(self.tally[:, 0].sum()))
    recorded = property(lambda self: int(self.tally[:, 1].sum()))
    dropped = property(lambda self: int(self.tally[:, 2].sum()))

    def record_more(self, count):
        target = self.recorded + count
        wait_until(lambda: self.recorded >= target)

    def drop_more(self, count):
        target = self.dropped + count
        wait_until(lambda: self.dropped >= target)

    def kill_with_writer(self):
        """Kills both, so that neither can clean up after the other."""
        writer = writer_of(self.run)
        stop(writer)
        self.process.kill()
        self.process.wait()
        kill(writer)

    def finish(self):
        """Lets it close its Recorder, and returns its warnings of faults."""
        _, errors = self.process.communicate("", timeout=120)
        assert self.process.returncode == 0, errors
        # It records as fast as it can, so it may well be told that the disk is slower.
        return [line for line in errors.splitlines() if "slower than capture" not in line]

    def check(self, attempt=0):
        """Each record that the trainer was told is recorded is there, once and unchanged."""
        status = ended(self.run)
        reader = tt.Reader(self.run)
        seen = [set() for _ in range(self.threads)]
        for record in reader.follow("thread/*", from_start=True, attempt=attempt):
            thread = int(record.name.removeprefix("thread/"))
            assert record.step not in seen[thread], f"{record} is there twice"
            seen[thread].add(record.step)
            assert np.array_equal(record.numpy(), expected(thread, record.step)), record

        for thread, (begun, recorded, dropped) in enumerate(self.tally.tolist()):
            # A kill may fall between recording and the tally.
            assert len(seen[thread] - {recorded + dropped}) == recorded
            assert len(seen[thread]) <= begun - dropped
            gaps = reader.gaps(f"thread/{thread}")
            missing = np.setdiff1d(np.arange(recorded + dropped), list(seen[thread]))
            for gap in gaps:
                missing = missing[(missing < gap.first_step) | (missing > gap.last_step)]
            assert missing.size == 0, "no gap explains these steps"

        unsure = self.begun - self.recorded - self.dropped
        assert status.stored == sum(map(len, seen))
        assert self.dropped <= status.dropped <= self.dropped + unsure
        assert self.begun - unsure <= status.attempted <= self.begun
        assert status.abandoned <= unsure
        assert sum(gap.count for gap in reader.gaps()) == status.dropped + status.abandoned
        assert rings_of(self.run) == []
        return status
