"""Peers that log histograms: TensorBoard, and Weights & Biases offline."""

import json
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from harness import checks, machine
from torch import Tensor

from ways.way import HookedWay, Tensors, Way

# Set before wandb is imported, so that it never uses the network.
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")


class TensorBoard(HookedWay):
    """With 64 bins, as wandb has, and not its default 1,549."""

    label = "TensorBoard `add_histogram`"
    packages = ("torch.utils.tensorboard",)

    def start(self) -> None:
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        from torch.utils.tensorboard import SummaryWriter

        super().start()
        with machine.other_core():
            self._writer = SummaryWriter(self.folder, max_queue=1000)
        self._events = EventAccumulator(str(self.folder), {"histograms": 0})

    def take(self, name: str, tensor: Tensor) -> None:
        self._writer.add_histogram(name, tensor.detach().numpy(), self._number, bins=64)

    def step(self, number: int) -> None:
        self._number = number
        self.trainer.step(number)

    def flush(self) -> None:
        self._writer.flush()

    def check(self, number: int, expected: Tensors) -> None:
        self._events.Reload()
        for name, tensor in expected.items():
            stored = self._events.Histograms(name)[number].histogram_value
            summary = {"min": stored.min, "max": stored.max, "count": sum(stored.bucket)}
            checks.check_statistics(name, summary, tensor)

    def close(self) -> None:
        self._writer.close()


def _wandb_records(path: Path) -> Iterator[bytes]:
    """After 7 bytes of its own, the file is a LevelDB log: records in pieces, in blocks."""
    header, block = struct.Struct("<IHB"), 32768
    data, offset, record = path.read_bytes(), 7, b""
    while offset + header.size <= len(data):
        if (left := block - offset % block) < header.size:
            offset += left
            continue
        _, size, piece = header.unpack_from(data, offset)
        offset += header.size + size
        record += data[offset - size : offset]
        if piece in (1, 4):  # the whole, or the last
            yield record
            record = b""


class WandbWatch(Way):
    """It has no flush but its end, which is left out of its time."""

    label = "`wandb.watch`, offline"
    packages = ("wandb",)

    def names(self) -> list[str]:
        return self.trainer.parameter_names()

    def start(self) -> None:
        import wandb

        for kind in ("CACHE", "CONFIG", "DATA"):
            os.environ[f"WANDB_{kind}_DIR"] = str(self.folder)
        # Its system monitor, which is turned off here, knows the address of a metadata server.
        settings = wandb.Settings(
            x_disable_stats=True,
            x_disable_meta=True,
            x_disable_machine_info=True,
            x_stats_coreweave_metadata_base_url="http://unused.invalid",
            x_stats_coreweave_metadata_endpoint="",
            disable_git=True,
            console="off",
            silent=True,
        )
        with machine.other_core():
            self._run = wandb.init(mode="offline", dir=self.folder, settings=settings)
        self._run.watch(self.trainer.model, log="all", log_freq=1)
        self._expected: dict[int, Tensors] = {}

    def step(self, number: int) -> None:
        self.trainer.step(number)
        self._run.log({"step": number})

    def check(self, number: int, expected: Tensors) -> None:
        self._expected[number] = expected

    def check_all(self) -> None:
        from wandb.proto.wandb_internal_pb2 import Record

        self._run.finish()
        [path] = self.folder.glob("wandb/offline-run-*/*.wandb")
        records = map(Record.FromString, _wandb_records(path))
        rows = [record.history for record in records if record.HasField("history")]
        checks.require(len(rows) == max(self._expected) + 1, "wandb lost steps")
        for number, expected in self._expected.items():
            row = {(i.key, *i.nested_key)[not i.key :]: i.value_json for i in rows[number].item}
            for name, tensor in expected.items():
                key = name.replace("param/", "parameters/").replace("grad/", "gradients/")
                bins, counts = json.loads(row[key, "bins"]), json.loads(row[key, "values"])
                summary = {"min": bins[0], "max": bins[-1], "count": sum(counts)}
                checks.check_statistics(name, summary, tensor)

    def close(self) -> None:
        import wandb

        wandb.teardown()
