"""A run's tensors as a PyTorch data set of rows."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, get_worker_info

from tensortap._errors import BadValueError
from tensortap._reading.reader import Reader
from tensortap._reading.row_layout import RowLayout, read_rows

_Buffers: TypeAlias = dict[str, NDArray[np.uint8]]

_MIB = 2**20
_READING_THREADS = 4


class _Pieces(NamedTuple):
    """Runs of one place's rows, in the order of a pass."""

    place: NDArray[np.int64]
    first: NDArray[np.int64]
    """Its first row in that place."""
    start: NDArray[np.int64]
    """Its first row in the pass. One more entry gives the end of the last."""


def _share(count: int, part: int, parts: int) -> tuple[int, int]:
    return count * part // parts, count * (part + 1) // parts


def _distributed_split() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


class Rows(IterableDataset[dict[str, torch.Tensor]]):
    """Batches of rows, from `Reader.rows`. Give a DataLoader `batch_size=None`.

    To shuffle, it cuts the run into pieces and puts those in a random order. It then reads as many
    as fill half of the buffer, and hands out their rows in a random order while it fills the other
    half. Distributed ranks and their workers each take a stretch of that order.
    """

    def __init__(
        self,
        reader: Reader,
        layout: RowLayout,
        *,
        batch_size: int,
        shuffle: bool,
        seed: int,
        buffer: int,
        split: tuple[int, int] | None,
    ) -> None:
        self._reader = reader
        self._layout = layout
        self._batch_size = batch_size
        self._shuffle = shuffle
        self._seed = seed
        self._half = buffer // 2 if shuffle else min(buffer // 2, 64 * _MIB)
        self._split = split or _distributed_split()
        # Each row also has its number in the shuffled order.
        self._row_size = sum(form.size for form in layout.forms.values()) + 8
        # Shared, so that persistent workers see `set_epoch`.
        self._epoch = torch.zeros((), dtype=torch.int64, device="cpu")
        self._epoch.share_memory_()  # type: ignore[no-untyped-call]

    def set_epoch(self, epoch: int) -> None:
        """Shuffles the passes that follow anew. Give every rank the same number."""
        if epoch < 0:
            raise BadValueError(f"epoch is {epoch}, but must be at least 0.")
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        """How many batches this rank gets in a pass."""
        return self._batch_edges().size - 1

    def __getstate__(self) -> dict[str, Any]:
        # A worker that is spawned is in no process group.
        return {**vars(self), "_split": self._split or _distributed_split()}

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        worker = get_worker_info()
        workers = worker.num_workers if worker else 1
        edges = self._batch_edges()
        first, last = _share(edges.size - 1, worker.id if worker else 0, workers)
        per_fill = max(1, self._half // (workers * self._row_size * self._batch_size))
        fills = [edges[at : min(at + per_fill, last) + 1] for at in range(first, last, per_fill)]
        return self._batches(fills, int(self._epoch))

    def _batch_edges(self) -> NDArray[np.int64]:
        """Where this rank's batches begin and end in the pass."""
        rank, ranks = self._split or _distributed_split() or (0, 1)
        rows = int(self._layout.counts.sum())
        start, stop = _share(rows, rank, ranks)
        edges = np.append(np.arange(start, stop, self._batch_size), stop)
        # Ranks differ by a row at most. One with a batch fewer would leave the others waiting.
        most_batches = -(-rows // (ranks * self._batch_size))
        if 1 < edges.size <= most_batches and self._batch_size > 1:
            edges = np.insert(edges, -1, stop - 1)
        return edges

    def _pieces(self, epoch: int) -> _Pieces:
        # Many to a buffer, so that it mixes well, but a piece costs a whole MiB to read.
        size = max(self._half // 64, min(self._half // 16, _MIB))
        length = max(1, size // self._row_size)
        counts = self._layout.counts
        pieces = -(-counts // length)
        place = np.repeat(np.arange(counts.size), pieces)
        first = (np.arange(place.size) - np.repeat(np.cumsum(pieces) - pieces, pieces)) * length
        if self._shuffle:
            order = np.random.default_rng([self._seed, epoch]).permutation(place.size)
            place, first = place[order], first[order]
        lengths = np.minimum(counts[place] - first, length)
        return _Pieces(place, first, np.append(0, np.cumsum(lengths)))

    def _fill(
        self, pool: ThreadPoolExecutor, pieces: _Pieces, start: int, stop: int, into: _Buffers
    ) -> list[Future[None]]:
        """Begins to read the pass's rows from `start` to before `stop`."""

        def read(numbers: range) -> None:
            for number in numbers:
                begin, end = pieces.start[number : number + 2].tolist()
                low, high = max(begin, start), min(end, stop)
                place = self._layout.places[pieces.place[number]]
                first = int(pieces.first[number]) + low - begin
                for name, buffer in into.items():
                    read_rows(self._reader, name, place, first, buffer[low - start : high - start])

        numbers = range(
            int(np.searchsorted(pieces.start, start, "right")) - 1,
            int(np.searchsorted(pieces.start, stop, "left")),
        )
        at_once = max(1, len(numbers) // 64)
        return [pool.submit(read, numbers[at:][:at_once]) for at in range(0, len(numbers), at_once)]

    def _batches(
        self, fills: list[NDArray[np.int64]], epoch: int
    ) -> Iterator[dict[str, torch.Tensor]]:
        """Each of `fills` has the edges of the batches that are read together."""
        if not fills:
            return
        pieces = self._pieces(epoch)
        rows = max(int(edges[-1] - edges[0]) for edges in fills)
        halves = [
            {
                name: np.empty((rows, form.size), np.uint8)
                for name, form in self._layout.forms.items()
            }
            for _ in fills[:2]
        ]
        pool = ThreadPoolExecutor(_READING_THREADS, "tensortap-rows")

        def begin(number: int) -> list[Future[None]]:
            start, stop = fills[number][[0, -1]].tolist()
            return self._fill(pool, pieces, start, stop, halves[number % 2])

        try:
            reads = begin(0)
            for number, edges in enumerate(fills):
                for read in reads:
                    read.result()
                reads = begin(number + 1) if number + 1 < len(fills) else []
                order = np.arange(edges[-1] - edges[0])
                if self._shuffle:
                    np.random.default_rng([self._seed, epoch, 1, int(edges[0])]).shuffle(order)
                for chosen in np.split(order, edges[1:-1] - edges[0]):
                    yield self._gather(halves[number % 2], chosen)
        finally:
            pool.shutdown(cancel_futures=True)

    def _gather(self, buffers: _Buffers, chosen: NDArray[np.int64]) -> dict[str, torch.Tensor]:
        batch = {}
        for name, form in self._layout.forms.items():
            dtype = getattr(torch, form.dtype)
            batch[name] = torch.empty((chosen.size, *form.shape), dtype=dtype, device="cpu")
            if form.size:
                out = batch[name].view(chosen.size, -1).view(torch.uint8).numpy()
                # Under its default mode, NumPy would copy twice.
                buffers[name].take(chosen, axis=0, out=out, mode="clip")
        return batch
