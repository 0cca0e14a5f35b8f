"""The long tests, outside CI: ./dev soak [kills] [large] [long] [--kills N] [--steps N]"""

import argparse
import collections
import os
import random
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import tensortap as tt

sys.path.insert(0, str(Path(__file__).parents[1] / "faults"))
import curves
import pattern


class ThreadedTrainer(pattern.Trainer):
    """Records as fast as it can from several threads, through a ring that fills."""

    def kill(self):
        self.process.kill()
        self.process.wait()

    def begin_closing(self):
        self.process.stdin.write("\n")
        self.process.stdin.flush()


def start_trainer(run, chance):
    """A trainer, and how many of its writers to kill. Small segments are compacted often."""
    config = {"ring.block_timeout": "100s", "writer.memory_limit": "1MiB"}
    if chance.random() < 0.5:
        config["ring.size"] = chance.choice(["64KiB", "256KiB", "4MiB"])
        config["ring.on_full"] = chance.choice(["block", "block", "drop"])
        return ThreadedTrainer(run, chance.randint(1, 4), config=config), chance.randint(0, 3)
    config["store.max_size"] = chance.choice([None, "200KiB", "300KiB", "1MiB"])
    return curves.Trainer(run, config), chance.randint(0, 100)


def kill_writer(writer, counts):
    try:
        # Only compaction and the sync of a sealed segment have threads of their own.
        busy = len(os.listdir(f"/proc/{writer}/task")) > 1
        pattern.kill(writer)
    except (FileNotFoundError, ProcessLookupError):
        return
    counts.update(writer=1, writer_while_compacting_or_syncing=busy)


def wait_for_progress(run):
    reader = tt.Reader(run)
    before = reader.status().stored
    pattern.wait_until(lambda: reader.status().stored > before)


def kills(folder, arguments):
    """Kills writers, trainers and both at random moments, and checks every record."""
    chance = random.Random(arguments.seed)
    counts = collections.Counter()
    run = folder / "run"
    while (left := arguments.kills - counts["writer"] - counts["trainer"] - counts["both"]) > 0:
        ending = chance.choice(["trainer", "trainer", "both", "close"])
        trainer, writer_kills = start_trainer(run, chance)
        with trainer:
            for _ in range(min(writer_kills, left)):
                writer = pattern.writer_of(run)
                # Writers that keep dying before they store anything are restarted ever more slowly.
                if chance.random() < 0.7:
                    wait_for_progress(run)
                time.sleep(chance.uniform(0, 0.015))
                kill_writer(writer, counts)
            time.sleep(chance.uniform(0, 0.02))
            if ending == "both":
                trainer.kill_with_writer()
            elif ending == "trainer":
                trainer.kill()
            else:
                # So that some kills fall inside the last compaction and the clean-up.
                writer = pattern.writer_of(run)
                trainer.begin_closing()
                time.sleep(chance.uniform(0, 0.01))
                kill_writer(writer, counts)
                trainer.finish()
        counts[ending] += 1
        if ending != "close":
            # A trainer that died between two writers has left its ring too.
            pattern.ended(run)
            if pattern.rings_of(run):
                counts["recovered"] += 1
                assert pattern.command("recover", run).returncode == 0
        status = trainer.check()
        assert status.state == ("finished" if ending == "close" else "crashed")
        assert pattern.command("verify", run).returncode == 0
        counts.update(stored=status.stored, dropped=status.dropped, abandoned=status.abandoned)
        for gap in tt.Reader(run).gaps():
            counts[gap.reason] += gap.count if gap.reason in ("expired", "thinned") else 0
        shutil.rmtree(run)
    return f"nothing lost or doubled: {dict(+counts)}"


def large(folder, _):
    """One tensor above 4 GiB, through the default ring."""
    tensor = np.arange((4 << 30) // 8 + 12_345_678, dtype=np.int64)
    with tt.Recorder(folder / "run") as recorder:
        recorder.log("large", tensor, step=0)
    stored = tt.Reader(folder / "run").load("large", 0).numpy()
    chunks = zip(np.array_split(stored, 64), np.array_split(tensor, 64), strict=True)
    assert all(np.array_equal(*pair) for pair in chunks)
    return f"{tensor.nbytes / (1 << 30):.2f} GiB came back equal"


def usage(pid):
    """Memory beyond the ring and mapped files, in MiB, and open files."""
    kibibytes = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(kibibytes) / 1024, len(os.listdir(f"/proc/{pid}/fd"))


def long(folder, arguments):
    """Many steps, each with a number, statistics and now and then a tensor."""
    run, samples = folder / "run", []
    listeners = [tt.StatsListener("act/x"), tt.TensorListener("act/x", every=10)]
    tensor = torch.ones(16)
    with tt.Recorder(run, listeners) as recorder:
        writer = pattern.writer_of(run)
        for step in range(arguments.steps):
            with recorder.step(step):
                tt.tap("x", tensor)
                recorder.log("loss", step)
            if (step + 1) % (arguments.steps // 100) == 0:
                samples.append((*usage(os.getpid()), *usage(writer)))
    status = pattern.ended(run)
    assert status.stored == status.attempted == 2 * arguments.steps + (arguments.steps + 9) // 10
    assert np.array_equal(tt.Reader(run).series("loss")[1], np.arange(arguments.steps))

    early, late = np.max(samples[:25], axis=0), np.max(samples[75:], axis=0)
    report = (
        f"{arguments.steps:,} steps. Highest in the first quarter and in the last: "
        "trainer {:.1f} and {:.1f} MiB, {:.0f} and {:.0f} files; "
        "writer {:.1f} and {:.1f} MiB, {:.0f} and {:.0f} files"
    ).format(*np.stack([early, late], axis=1).flat)
    assert late[0] < early[0] + 4 and late[2] < min(2 * early[2], 128), report
    assert late[1] == early[1] and late[3] < 32, report
    return report


def main():
    parts = {part.__name__: part for part in (kills, large, long)}
    parser = argparse.ArgumentParser(prog="./dev soak")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=10_000_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    for name in arguments.parts or parts:
        began = time.monotonic()
        folder = Path(tempfile.mkdtemp(prefix="tensortap-soak-"))
        print(f"{name}: running in {folder}, which stays if it fails", flush=True)
        report = parts[name](folder, arguments)
        shutil.rmtree(folder)
        print(f"{name}: {report} ({time.monotonic() - began:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
