"""What tensortap aims for. The terminal holds figures against these, and the docs do not."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    measure: str
    bound: float
    at_most: bool

    def allows(self, value: float) -> bool:
        return value <= self.bound if self.at_most else value >= self.bound


def _at_most(measure: str, bound: float) -> Target:
    return Target(measure, bound, True)


def _at_least(measure: str, bound: float) -> Target:
    return Target(measure, bound, False)


_PYARROW = "against pyarrow writing and reading the table"

# A bound is in its figures' unit. Where several figures are held to one, the worst of them counts.
TARGETS = {
    "defaults_mlp": _at_most("defaults, MLP", 1.28),
    "defaults_llama": _at_most("defaults, Llama", 1.05),
    "defaults_threads": _at_most("defaults, two threads", 1.08),
    "defaults_accumulation": _at_most("defaults, Llama with accumulation", 1.10),
    "mlp_whole": _at_most("MLP step, whole tensors", 1.20),
    "mlp_stats": _at_most("MLP step, statistics", 1.15),
    "mlp_cpp": _at_most("MLP step from C++, whole tensors", 1.12),
    "mlp_idle": _at_most("MLP step, nothing due", 1.02),
    "gpt_stats": _at_most("GPT step, statistics", 1.03),
    "gpt_whole": _at_most("GPT step, whole tensors", 1.10),
    "operators": _at_most("time that `op/*` adds, against a `TorchDispatchMode`", 0.25),
    "record_median": _at_most("recording 64 bytes from C++, median", 3),
    "record_tail": _at_most("recording 64 bytes from C++, p99.9", 30),
    "copy": _at_least("copy into the ring, against `memcpy`", 1.2),
    "stats_float32": _at_least("float32 statistics, against `memcpy`", 1.2),
    "stats_bfloat16": _at_least("bfloat16 statistics, against `memcpy`", 1.2),
    "stats_float16": _at_least("float16 statistics, against `memcpy`", 1.2),
    "histogram": _at_least("histogram, against `torch.histc`", 4),
    "reducers": _at_least("the other reducers, against plain statistics", 0.6),
    "store_large": _at_least("speed of storing 1 MiB tensors, against `write`", 0.85),
    "store_small": _at_least("speed of storing 64 bytes, against an h5py dataset each", 150),
    "disk_per_record": _at_most("disk for a sealed statistics record", 24),
    "zipnn_ratio": _at_least("lossless ratio on bfloat16 weights, against ZipNN", 1),
    "zipnn_speed": _at_least("lossless speed on bfloat16 weights, against ZipNN", 1),
    "visible": _at_most("recorded to visible in another process, p99", 15),
    "idle_writer": _at_most("an idle writer's use of a core", 1),
    "series_speed": _at_least("speed of a million-step series, against TensorBoard's loader", 200),
    "series_time": _at_most("a million-step series among 200 names", 50),
    "open_load": _at_most("time to open a run and load one tensor, at ten times the records", 1.5),
    "read_large": _at_least("reading large tensors, against `pread`", 0.8),
    "read_token": _at_least("speed of reading one token, against loading the whole tensor", 30),
    "rows_cached": _at_least("speed of shuffled rows, against a NumPy memory map", 0.4),
    "rows_cold": _at_least("speed of shuffled rows from a cold disk, against file order", 0.7),
    "to_pandas": _at_most(f"time of `to_pandas`, {_PYARROW}", 5),
    "parquet": _at_most(f"time of a Parquet export, {_PYARROW}", 5),
    "diff": _at_most(f"time of `diff`, {_PYARROW}", 5),
    "writer_memory": _at_most("the writer's memory beyond the ring", 128),
    "trainer_memory": _at_most("the trainer's memory beyond the ring", 32),
}
