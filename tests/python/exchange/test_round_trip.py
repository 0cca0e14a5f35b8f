"""Each export of whole records imports back to an equal run."""

import json

import numpy as np
import pytest
import torch
from export_runs import META, awkward_run, export

import tensortap as tt
from tensortap._exchange.importing import ImportOptions, import_files
from tensortap._exchange.importing.destination import Destination
from tensortap._exchange.importing.source import Item, as_bytes

every_format = pytest.mark.parametrize("name", ["folder", "x.h5", "x.safetensors"])


def contents(path):
    """Every record, by mode and rank in the order of execution."""

    def values(record):
        if record.kind == "tensor":
            sparse = record._sparse and (record._sparse[0], record._sparse[1].tolist())
            return record.numpy().tobytes(), sparse, record.mask is None or record.mask.tobytes()
        bins = record.histogram
        return (
            (bins.edges.tobytes(), bins.counts.tobytes(), bins.nan) if bins else repr(record.stats)
        )

    records = tt.Reader(path).follow(from_start=True)
    return [
        (
            r.name,
            r.kind,
            r.mode,
            r.rank,
            r.step,
            r.call,
            r.ns_since_epoch,
            r.dtype,
            r.shape,
            r.lossy,
            values(r),
        )
        for r in sorted(records, key=lambda r: (r.mode, r.rank, r.step, r.attempt, r.seq))
        if r.name != "attempt"  # the one name that a restart took over
    ]


@every_format
def test_every_kind_dtype_name_mode_and_rank_comes_back(tmp_path, name):
    assert export(awkward_run(), tmp_path / name) == 0
    done = import_files(tmp_path / name, tmp_path / "copy", ImportOptions())
    assert (done.skipped, tt.Reader(tmp_path / "copy").meta) == (0, META)
    assert contents(tmp_path / "copy") == contents(awkward_run())
    assert tt.Reader(tmp_path / "copy").series("attempt")[1].tolist() == [0, 1]
    again = import_files(tmp_path / name, tmp_path / "copy", ImportOptions())
    assert (again.imported, again.already_present) == (0, done.imported)


@every_format
def test_shards_keep_their_places(tmp_path, name):
    whole = np.arange(12, dtype=np.float32).reshape(3, 4)
    with Destination(tmp_path / "run") as run:
        for rank in range(2):
            mesh = {"mesh": [2], "ranks": [[0, 2, 1]], "coordinate": [rank]}
            slices = [[[0, 3]], [[2 * rank, 2 * rank + 2]]]
            shard = {"shape": [3, 4], "placements": ["shard(1)"], "slices": slices, **mesh}
            data = as_bytes(whole[:, 2 * rank : 2 * rank + 2])
            place = json.dumps({"shard": shard})
            run.add(
                Item("param/w", "train", rank, 5, "float32", (3, 2), data, attributes=place), ""
            )
    assert export(tmp_path / "run", tmp_path / name) == 0
    import_files(tmp_path / name, tmp_path / "copy", ImportOptions())
    joined = tt.Reader(tmp_path / "copy").load("param/w", 5, rank="all")
    assert torch.equal(joined.tensor, torch.from_numpy(whole))


def test_an_npz_of_the_first_release_is_read(tmp_path):
    row = [("step", "i8"), ("call", "u4"), ("type", "u4"), ("seq", "u8"), ("ns_since_epoch", "i8")]
    types = [{"dtype": "bfloat16", "shape": [2]}]
    metadata = {"format": "tensortap", "version": 1, "mode": "test", "rank": 1, "types": types}
    arrays = {"a%40b": np.float32([[1, 2]]), "a%40b@records": np.array([(7, 0, 0, 0, 99)], row)}
    np.savez(tmp_path / "old.npz", __metadata__=json.dumps(metadata), **arrays)
    import_files(tmp_path / "old.npz", tmp_path / "run", ImportOptions())
    record = tt.Reader(tmp_path / "run").load("a@b", 7, mode="test", rank=1)
    assert (record.dtype, record.tensor.tolist(), record.ns_since_epoch) == ("bfloat16", [1, 2], 99)
