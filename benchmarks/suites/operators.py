"""Statistics of every operator of Llama's forward, beside a TorchDispatchMode with Torch ops."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from statistics import median
from typing import Any

import torch
from harness import checks, workloads
from harness.bench import Bench
from harness.figures import Figure
from harness.pairing import alternate, timed
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from ways.torch_statistics import SixOps

import tensortap as tt


class _Peer(TorchDispatchMode):
    """It leaves out views, which tensortap takes too, and stores nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[list[float]] = []
        self._reduce = SixOps().reduce

    def __torch_dispatch__(
        self, operator: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        result = operator(*args, **kwargs or {})
        for each in () if operator.is_view else tree_leaves(result):
            if torch.is_tensor(each) and each.is_floating_point() and each.numel():
                self.rows.append([number.item() for number in self._reduce(each)])
        return result

    def around(self, forward: Callable[..., object], *args: object) -> object:
        self.rows.clear()
        with self:
            return forward(*args)


def _sampler(step: Callable[[int], None]) -> Callable[[], float]:
    numbers = count()
    return lambda: timed(step, next(numbers))


def run(bench: Bench) -> Iterator[Figure]:
    plain, ours, theirs = (workloads.llama(*bench.size((4, 128), (1, 8))) for _ in range(3))
    peer, rounds = _Peer(), bench.rounds(21)
    theirs.model.forward = partial(peer.around, theirs.model.forward)
    with bench.folder() as folder:
        with tt.Recorder(folder / "run", tt.StatsListener("op/*")) as recorder:
            recorder.attach(ours.model)

            def recorded(number: int) -> None:
                with recorder.step(number):
                    ours.step(number)
                recorder.flush()

            contenders = {"ours": _sampler(recorded), "theirs": _sampler(theirs.step)}
            pairs = alternate(_sampler(plain.step), contenders, rounds)
            logits = ours.model(ours.batch(rounds + 1)[0]).logits
            recorded(rounds + 1)
        reader = tt.Reader(folder / "run")
        checks.check_stored_statistics(reader, "op/lm_head:linear", rounds + 1, logits)
        checks.check_complete(folder / "run")
        taken = reader.status().stored // (rounds + 2)
    added = {key: [ratio - 1 for ratio in each.time_ratios] for key, each in pairs.items()}
    yield Figure(
        "measures",
        "Llama",
        samples=[each / median(added["theirs"]) for each in added["ours"]],
        target="operators",
        note=f"{median(added['ours']):.0%} of a step for {taken} tensors, against "
        f"{median(added['theirs']):.0%} for {len(peer.rows)}",
    )
