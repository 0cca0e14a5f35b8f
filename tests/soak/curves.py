"""A trainer whose records are compacted, thinned and expired while a follower reads them."""

import collections
import mmap
import os
import signal
import threading
import time
import traceback
import warnings

import numpy as np
import pattern
import torch

import tensortap as tt

STATISTICS = [f"act/{number}" for number in range(8)]
NAMES = [*STATISTICS, "loss", "rate", "weights"]  # in the order of recording
STEP_SECONDS = 0.001  # so that checking keeps up


def value_of(name, step):
    """Exact in float32, and hard to compress."""
    return float(hash((NAMES.index(name), step)) % (1 << 24))


def check_record(record):
    value = value_of(record.name, record.step)
    if record.kind == "stats":
        assert (record.stats.count, record.stats.min, record.stats.max) == (2, -1, value), record
    else:
        assert (record.numpy() == value).all(), record
    assert record.seq == record.step * len(NAMES) + NAMES.index(record.name), record


def follow_to_the_end(follower):
    """The seqs of its records, each of which must be right, and come after the one before."""
    seqs = [-1]
    for record in follower:
        check_record(record)
        assert record.seq > seqs[-1], f"{record} is out of order, or there twice"
        seqs.append(record.seq)
    return seqs[1:]


class Trainer:
    """A forked process, since importing torch takes longer than many kills."""

    def __init__(self, run, config):
        self.run = run
        self.limited = config["store.max_size"] is not None
        self.shared = np.frombuffer(mmap.mmap(-1, 16), np.int64)  # whole steps, and whether to stop
        self.followed = None
        if (pid := os.fork()) == 0:
            try:
                self._train(pattern.SMALL | config)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        self.pid = pid

    def _train(self, config):
        warnings.simplefilter("ignore")
        with tt.Recorder(self.run, tt.StatsListener("act/*"), config=config) as recorder:
            while not self.shared[1]:
                step = int(self.shared[0])
                with recorder.step(step):
                    for name in STATISTICS:
                        tt.tap(name.removeprefix("act/"), torch.tensor([-1, value_of(name, step)]))
                    for name in ("loss", "rate"):
                        recorder.log(name, value_of(name, step))
                    size = 20_000 if step % 64 == 0 else 50  # in fragments, now and then
                    recorder.log("weights", np.full(size, value_of("weights", step)))
                self.shared[0] += 1
                time.sleep(STEP_SECONDS)

    def __enter__(self):
        pattern.wait_until(lambda: self.shared[0] > 0)
        self.follower = threading.Thread(target=self._follow, daemon=True)
        self.follower.start()
        return self

    def _follow(self):
        self.followed = follow_to_the_end(tt.Reader(self.run).follow(from_start=True))

    def __exit__(self, *_):
        if self.pid:
            self.kill()

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        self.pid = None

    def kill_with_writer(self):
        pattern.stop(writer := pattern.writer_of(self.run))
        self.kill()
        pattern.kill(writer)

    def begin_closing(self):
        self.shared[1] = 1

    def finish(self):
        _, status = os.waitpid(self.pid, 0)
        self.pid = None
        assert status == 0

    def check(self):
        """Each record of each whole step is there once, or a gap says that the limit took it."""
        status = pattern.ended(self.run)
        self.follower.join()
        assert self.followed is not None, "the live follower failed"
        reader = tt.Reader(self.run)
        present = follow_to_the_end(reader.follow(from_start=True))
        assert status.dropped == 0 and status.abandoned <= 1
        assert 0 <= status.stored - self.shared[0] * len(NAMES) <= len(NAMES)

        removed = collections.Counter()
        for gap in reader.gaps():
            if gap.reason != "half_written":
                assert self.limited and gap.reason in ("expired", "thinned"), gap
                removed[gap.name] += gap.count
        for place, name in enumerate(NAMES):
            stored = len(range(place, status.stored, len(NAMES)))
            steps = [seq // len(NAMES) for seq in present if seq % len(NAMES) == place]
            assert len(steps) + removed[name] == stored, name
            assert list(reader.steps(name)) == steps, name
        assert not {"loss", "rate"} & set(removed)

        # The live follower may have ended before a recovery, but it skips nothing that is left.
        end = self.followed[-1] if self.followed else -1
        assert {seq for seq in present if seq <= end} <= set(self.followed)
        assert status.state == "crashed" or end == present[-1]
        return status
