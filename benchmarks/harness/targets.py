"""What tensortap aims for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    measure: str
    first: float | None
    """For the first working version."""
    tuned: float
    at_most: bool
    unit: str = "x"

    def allows(self, value: float, bound: float) -> bool:
        return value <= bound if self.at_most else value >= bound


def _at_most(measure: str, first: float | None, tuned: float, unit: str = "x") -> Target:
    return Target(measure, first, tuned, True, unit)


def _at_least(measure: str, first: float | None, tuned: float) -> Target:
    return Target(measure, first, tuned, False)


_ADDED = "time added to the MLP step against the best peer"
_RECORD = "recording 64 bytes from C++"

# Where several figures are held to one target, the worst of them counts.
TARGETS = {
    "mlp_whole": _at_most("MLP step from Python, every tensor whole", 1.45, 1.20),
    "mlp_stats": _at_most("MLP step from Python, statistics", 1.40, 1.20),
    "mlp_cpp": _at_most("MLP step from C++, every tensor whole", 1.25, 1.12),
    "mlp_idle": _at_most("MLP step, attached but nothing due", None, 1.03),
    "gpt_stats": _at_most("GPT step, statistics", None, 1.03),
    "gpt_whole": _at_most("GPT step, every tensor whole", None, 1.10),
    "added_whole": _at_most(f"{_ADDED}, whole", 1 / 4, 1 / 9, "share"),
    "added_stats": _at_most(f"{_ADDED}, statistics", 1 / 4, 1 / 9, "share"),
    "record_median": _at_most(f"{_RECORD}, median", None, 3, "clock reads"),
    "record_tail": _at_most(f"{_RECORD}, p99.9", None, 30, "clock reads"),
    "copy": _at_least("copy into the ring from 256 KiB up, against `memcpy`", 0.8, 1.2),
    "stats_float32": _at_least("float32 statistics, against `memcpy`", 0.7, 1.2),
    "stats_bfloat16": _at_least("bfloat16 statistics, against `memcpy`", 0.7, 1.2),
    "stats_float16": _at_least("float16 statistics, against `memcpy`", 0.7, 1.2),
    "histogram": _at_least("histogram, against `torch.histc`", None, 4),
    "store_large": _at_least("ring to store, 1 MiB tensors, against `write`", 0.6, 0.85),
    "store_small": _at_least("ring to store, 64 bytes, against an h5py dataset each", 30, 150),
    "visible": _at_most("recorded to visible in another process, p99", 50, 15, "ms"),
    "series_speed": _at_least("a million-step series, against TensorBoard's loader", None, 200),
    "series_time": _at_most("a million-step series among 200 names", None, 50, "ms"),
    "open_load": _at_most("open a run and load one tensor, at ten times the records", None, 1.5),
    "read_large": _at_least("reading large tensors, against `pread`", None, 0.8),
    "parquet": _at_most("Parquet export, against pyarrow writing and reading the table", None, 5),
    "diff": _at_most("`diff`, against pyarrow writing and reading the table", None, 5),
    "writer_memory": _at_most("the writer's memory beyond the ring", None, 128, "MiB"),
    "trainer_memory": _at_most("the trainer's memory beyond the ring", None, 32, "MiB"),
    "idle_writer": _at_most("an idle writer's use of a core", None, 1, "%"),
}
