"""A run as a data set: slices, rows and ragged arrays, against the arrays that were recorded."""

import os

import numpy as np
import pytest
import torch
from command_line import open_recorder
from torch.utils.data import DataLoader

import tensortap as tt

WIDTH = 24
NAMES = ["ids", "hidden"]


def hidden_of(ids):
    return (ids[..., None] * WIDTH + torch.arange(WIDTH)).float()


@pytest.fixture(scope="module")
def harvest(tmp_path_factory):
    """Two ranks, two calls a step and batches of many lengths. The ids count up from 0."""
    path, count = tmp_path_factory.mktemp("harvest"), 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORLD_SIZE", "2")
        for rank in range(2):
            patch.setenv("RANK", str(rank))
            with open_recorder(path) as recorder:
                for step in range(20):
                    for call in range(2):
                        length = (step + call + rank) % 7
                        ids = count + torch.arange(3 * length).view(3, length)
                        count += ids.numel()
                        recorder.log("ids", ids, step=step)
                        recorder.log("hidden", hidden_of(ids), step=step)
    return tt.Reader(path), count


def ids_in(batches):
    found = []
    for batch in batches:
        assert batch["hidden"].equal(hidden_of(batch["ids"]))
        found += batch["ids"].tolist()
    return found


@pytest.mark.parametrize("buffer", [1, "20KiB", "1GiB"])
def test_a_pass_gives_each_row_once_beside_its_id(harvest, buffer):
    run, count = harvest
    in_order = ids_in(run.rows(NAMES, batch_size=16, buffer=buffer, rank=0))
    assert in_order == list(range(len(in_order)))
    rows = run.rows(NAMES, batch_size=16, shuffle=True, buffer=buffer)
    batches = list(rows)
    assert sorted(ids_in(batches)) == list(range(count))
    assert [len(each["ids"]) for each in batches[:-1]] == [16] * (len(rows) - 1)


def test_a_small_buffer_shuffles_across_the_run_and_repeats_by_seed_and_epoch(harvest):
    run, count = harvest

    def order(seed, epoch):
        rows = run.rows(NAMES, batch_size=32, shuffle=True, seed=seed, buffer="16KiB")
        rows.set_epoch(epoch)
        return ids_in(rows)

    first = order(0, 0)
    assert np.ptp(first[:32]) > count / 2
    assert abs(np.corrcoef(first, np.arange(count))[0, 1]) < 0.25
    assert order(0, 0) == first
    assert first not in (order(1, 0), order(0, 1))


def test_ranks_get_equally_many_batches_and_workers_share_them(harvest):
    run, count = harvest
    size = count // 8
    assert count % 8 > 0  # so that some ranks have one row more than a batch
    parts = [
        list(run.rows(NAMES, batch_size=size, shuffle=True, split=(rank, 8))) for rank in range(8)
    ]
    assert {len(part) for part in parts} == {2}
    assert sorted(each for part in parts for each in ids_in(part)) == list(range(count))

    rows = run.rows(NAMES, batch_size=50, shuffle=True, buffer="32KiB")
    loader = DataLoader(rows, batch_size=None, num_workers=2, persistent_workers=True)
    first = ids_in(loader)
    rows.set_epoch(1)
    second = ids_in(loader)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(count))


def test_a_process_group_splits_the_rows(harvest):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    run, _ = harvest
    rows = run.rows(NAMES, batch_size=64)
    torch.distributed.init_process_group("fake", rank=1, world_size=3, store=FakeStore())
    try:
        assert ids_in(rows) == ids_in(run.rows(NAMES, batch_size=64, split=(1, 3)))
    finally:
        torch.distributed.destroy_process_group()


def test_a_live_run_gives_what_is_there_and_a_gap_names_its_step(record, run_path):
    recorder, ids = record(), torch.arange(4)
    recorder.log("ids", ids, step=0)
    recorder.log("hidden", hidden_of(ids), step=0)
    recorder.log("ids", ids, step=1)
    recorder.flush()
    run = tt.Reader(run_path)
    assert ids_in(run.rows(NAMES, batch_size=3)) == [0, 1, 2, 3]
    recorder.log("ids", ids, step=2)
    recorder.log("hidden", hidden_of(ids[:3]), step=2)
    recorder.close()
    with pytest.raises(tt.Error, match="'hidden' has no tensor at step 1"):
        run.rows(NAMES, batch_size=3)
    with pytest.raises(
        tt.BadValueError, match=r"at step 2 .*'ids' is \[4\] and 'hidden' is \[3, 24\]"
    ):
        run.rows(NAMES, batch_size=3, start=2)
    with pytest.raises(tt.BadValueError, match="'idz' has no stored tensor"):
        run.rows("idz", batch_size=3)
    with pytest.raises(tt.BadValueError, match="buffer is 'much'"):
        run.rows("ids", batch_size=3, buffer="much")


def test_dask_joins_ragged_batches_as_rows(harvest):
    run, count = harvest
    steps, hidden = run.to_dask_array("hidden", rank="all")
    id_steps, ids = run.to_dask_array("ids", rank="all")
    assert (hidden.shape, steps.tolist()) == ((count, WIDTH), id_steps.tolist())
    ids = torch.from_numpy(ids.compute(scheduler="sync"))
    np.testing.assert_array_equal(hidden.compute(scheduler="sync"), hidden_of(ids))
    assert ids[steps == 5][0] == run.load("ids", 5, call=0).tensor[0, 0]


def random_index(random, shape):
    def item(extent):
        bounds = [
            int(each) if random.random() < 0.6 else None
            for each in random.integers(-extent - 1, extent + 2, 2)
        ]
        step = random.choice([None, None, 1, 2, 7, -1, -3])
        return (
            int(random.integers(-extent, extent)) if random.random() < 0.4 else slice(*bounds, step)
        )

    items = [item(extent) for extent in shape]
    start, stop = sorted(random.integers(0, len(shape) + 1, 2))
    return (*items[:start], *[None] * int(random.integers(2)), ..., *items[stop:])


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_slice_is_numpys_and_reads_only_its_pieces(record, run_path, compression):
    random = np.random.default_rng(0)
    arrays = {
        "large": random.integers(0, 99, (5, 301, 777), np.int32),
        "small": random.random((3, 4)),
    }
    config = {"ring.size": "16MiB"} | (
        {"compression": [{"format": compression, "param_filter": "*"}]} if compression else {}
    )
    with record("act/*", **config) as recorder, recorder.step(0):
        for name, array in arrays.items():
            tt.tap(name, torch.from_numpy(array))
    run = tt.Reader(run_path)
    for name, array in [*arrays.items()] * 20:
        index = random_index(random, array.shape)
        found = run.load(f"act/{name}", 0, index=index).numpy()
        np.testing.assert_array_equal(found, array[index], str(index), strict=True)
    with pytest.raises(tt.BadValueError, match="act/large at step 0.*no index 5 in dimension 0"):
        run.load("act/large", 0, index=5)
    with pytest.raises(TypeError, match="basic slice"):
        run.load("act/large", 0, index=[0, 1])

    segment = max(run_path.rglob("tensors-*.h5"), key=os.path.getsize)
    with open(segment, "r+b") as file:
        file.seek(-1000, os.SEEK_END)
        file.write(b"damage")
    np.testing.assert_array_equal(
        run.load("act/large", 0, index=np.s_[0, 17]).numpy(), arrays["large"][0, 17]
    )
    for index in np.s_[-1, -1], None:
        with pytest.raises(tt.DamageError):
            run.load("act/large", 0, index=index)
