"""The suites. Each has `run(bench)`, which yields figures, and runs in a process of its own."""

DEFAULT = {
    "defaults": "one line of tt.watch on Llama, ResNet-18 and the MLP, beside two peers",
    "mlp": "the MLP's step from Python, beside empty hooks",
    "libtorch": "the MLP's step from C++",
    "gpt": "the GPT's step, beside empty hooks and the commonest peers",
    "peers": "the MLP's step with every peer",
    "record": "one small record, in clock reads",
    "kernels": "copies, statistics and histograms, against memcpy and torch.histc",
    "store": "from the ring to the disk, against write and h5py",
    "live": "how soon a record is visible, and what an idle writer costs",
    "series": "a million-step curve, against TensorBoard's loader",
    "read": "opening a run, and loading large tensors against pread",
    "memory": "the writer's and the trainer's memory beyond the ring",
}
BY_NAME = {
    "growth": "ten times the steps, names and size; producer threads; a live reader",
    "ranks": "opening and querying a run of 512 ranks, against one of 64",
    "parquet": "exporting and comparing ten million statistics records, against pyarrow alone",
    "harvest": "one token of a large tensor, and shuffled rows against a memory map",
    "operators": "statistics of op/* on Llama, against a TorchDispatchMode with Torch ops",
    "models": "the default listeners on distilgpt2 and resnet18, eager and compiled",
    "compression": "ratio, speed and error of each format; ZipNN; the disk for a record",
}
ALL = DEFAULT | BY_NAME
NEED_PEER_PACKAGES = {"compression", "defaults", "peers", "series"}
