"""A trainer without PyTorch: `Job` in this process, or `Puppet` in one of its own.

Each step offers `act/a`, `act/b` and `one`, whose values tell their step.
"""

import json
import os
import select
import subprocess
import sys
import time

import numpy as np

import tensortap as tt
from tensortap import _recorder_ext

SETTINGS = {"ring.size": "1MiB", "store.min_free": 0, "ring.block_timeout": "100s"}
NAMES = ("act/a", "act/b", "one")


def expected(name, step, size=100):
    return np.float32(step) + np.arange({"act/a": size, "act/b": 7, "one": 1}[name], dtype="f4")


def window(steps, patterns="*", **fields):
    return {"type": "window", "patterns": patterns, "steps": steps, **fields}


def check_tensors(run, size=100, **query):
    """Every stored tensor is there once, and unchanged. Returns the steps of `act/a`."""
    reader = tt.Reader(run)
    for name in NAMES:
        for step in reader.steps(name, kind="tensor", **query):
            (record,) = reader.load(name, step, latest_only=False, **query)
            assert np.array_equal(record.numpy(), expected(name, step, size)), record
    return reader.steps("act/a", kind="tensor", **query)


class Job:
    def __init__(self, run, listeners=None, config=None, size=100):
        self.recorder = tt.Recorder(run, listeners, config=SETTINGS | (config or {}))
        self.size, self.step = size, 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.recorder.__exit__(*exception)

    def offer(self, name, values):
        """What the PyTorch hooks do with a tensor."""
        site = self.recorder._session.site(name.encode())
        memory = (values.ctypes.data, values.dtype.name, values.shape, [1])
        site.take_memory(values, memory, site.next_call(), False, _recorder_ext.WANT_ALL)

    def train(self, steps, then=None):
        """`then` runs at the end of each step, inside it."""
        for _ in range(steps):
            self.step += 1
            with self.recorder.step(self.step - 1):
                for name in NAMES:
                    self.offer(name, expected(name, self.step - 1, self.size))
                if then:
                    then()


class Puppet:
    """Runs a Job that evaluates each line that it is told. With `pause`, it trains in between."""

    def __init__(self, run, config=None, size=100, pause=None, rank=0, world_size=1):
        self.process = subprocess.Popen(
            [sys.executable, __file__, run, json.dumps([config, size, pause])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"RANK": str(rank), "WORLD_SIZE": str(world_size)},
        )

    def __enter__(self):
        self.tell("None")
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def tell(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def finish(self):
        self.process.stdin.close()
        assert self.process.wait(120) == 0
        self.process.stdin = None


def serve(run, config, size, pause):
    with Job(run, config=config, size=size) as job:
        while True:
            while pause is not None and not select.select([sys.stdin], [], [], 0)[0]:
                job.train(1)
                time.sleep(pause)
            if not (line := sys.stdin.readline()):
                return
            print(json.dumps(eval(line, {"job": job, "rec": job.recorder})), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], *json.loads(sys.argv[2]))
