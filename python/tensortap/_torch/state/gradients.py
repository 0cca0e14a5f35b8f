"""Takes `grad/*` when it is complete, and before anything can unscale, clip or clear it.

No hook knows which backward pass is a step's last. Where more may follow, the take waits for the
first use of `.grad`. Every take is provisional, and a later one replaces it until the update.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer

from tensortap._recorder_ext import WANT_WEIGHTS, StateRow, take_rows
from tensortap._torch import compat, tensors
from tensortap._torch.sites import Sites
from tensortap._torch.state import scaling, tripwire
from tensortap._torch.state.gradient_hooks import GradientHooks
from tensortap._torch.state.layout import Held, Layout

_CLEARED = "it was cleared before the backward pass had ended"
_CHANGED_IN_GRAPH = "its CUDA graph clips, unscales or clears it after the backward pass"
_SWAPPED = (
    "its parameter was swapped, as by torch.utils.swap_tensors, which costs one step. To avoid "
    "this, convert or load the model before its first step"
)
_MAYBE_CLIPPED = (
    "it was changed in place before capture could tell that it was complete, so it may be clipped. "
    "final_grad/* has it as the optimizer receives it"
)


@dataclass(slots=True)
class StepGradients:
    mode: str
    passes: int = 0
    #: Not yet taken, in the order of backward. The value is None if no hook has seen a gradient.
    pending: dict[str, Tensor | None] = field(default_factory=dict)
    #: Those of them that only `.grad` leads to.
    covered: set[str] = field(default_factory=set)
    taken: set[str] = field(default_factory=set)
    #: Those whose last update of this step has probably come.
    fixed: set[str] = field(default_factory=set)
    #: The versions in which a later pass has left them.
    versions: dict[str, int] = field(default_factory=dict)
    #: By the first parameter of each.
    updates: Counter[str] = field(default_factory=Counter)


class Gradients:
    def __init__(self, sites: Sites, optimizers: list[Optimizer], layout: Layout) -> None:
        self.scaler: GradScaler | None = None
        #: The innermost open step's.
        self.step: StepGradients | None = None
        self._sites, self._session = sites, sites.session
        self._optimizers, self._layout = optimizers, layout
        self._hooks = GradientHooks()
        self._rows: dict[str, StateRow] = {}
        self._classes: set[type] = set()
        self._on_first_use = partial(self._session.shield, self.take_pending)
        self._unfinished = 0
        # What the steps before suggest of this one.
        self._passes_before: dict[str, int] = {}  # by mode
        self._updates_before: Counter[str] = Counter()

    def select(self, layout: Layout) -> None:
        self.take_pending()
        self._layout, self._rows = layout, {}
        for name, held in layout.held.items() if self._session.prefix_is_due(b"grad/") else ():
            site = self._sites.get(f"grad/{name}")
            if due := site.due_outputs():
                self._rows[name] = StateRow(
                    site, held.gradient.read, held.place(held.gradient.span)
                )
            if due & WANT_WEIGHTS and (weights := _weights_for_mask(held)) is not None:
                tensors.give_weights(site, weights)
        # Among several ranks, a pass may complete the gradients of parameters that it did not use.
        names = layout.held if self._rows and compat.distributed.is_initialized() else self._rows
        watched = [(name, layout.held[name]) for name in names]
        self._hooks.hook({name: held.parameter for name, held in watched if held.by_autograd})
        self._classes = {type(layout.held[name].parameter) for name in self._rows}

    def detach(self) -> None:
        tripwire.disarm(self._on_first_use)
        self._hooks.hook({})

    def end_step(self) -> None:
        self.take_pending()
        if (step := self.step) is None or not self._rows:
            return
        self._updates_before = step.updates or self._updates_before
        if step.passes:
            self._passes_before[step.mode] = step.passes

    def follow_swaps(self, had_backward: bool) -> None:
        """Counts the gradients that this step has missed because their parameters were swapped."""
        step = self.step
        if step is None or (step.passes and (step.updates or len(step.taken) >= len(self._rows))):
            return
        for name in self._hooks.follow_swaps():
            missed = name in self._rows and name not in step.taken and name not in step.fixed
            if had_backward and missed and self._layout.held[name].parameter.requires_grad:
                self._sites.get(f"grad/{name}").skip(_SWAPPED, 0, True)

    # For adapters

    def reached(self, names: Iterable[str]) -> None:
        """These are complete now, or at the end of the backward pass that is under way."""
        self._hooks.reached.update(dict.fromkeys(names))
        if compat.autograd.graph_task_id() == -1:
            self.backward_ended()

    @contextmanager
    def unfinished(self) -> Iterator[None]:
        """Around a framework's work on the gradients, which it will say are `reached`."""
        tripwire.disarm(self._on_first_use)
        self._unfinished += 1
        try:
            yield
        finally:
            self._unfinished -= 1

    def take_scaled(self, names: Iterable[str], scale: float | Tensor) -> None:
        """These are complete now, and a framework has multiplied the loss by `scale`."""
        if self.step is not None and self._rows:
            self._take(self.step, [name for name in names if name in self._rows], scale)

    def replayed(self, intact: dict[str, bool]) -> None:
        """A CUDA graph has made these, and has changed those that are not intact."""
        if self.step is None or not self._rows or not intact:
            return
        if all(intact.values()):
            self.reached(intact)
            return
        for name in filter(self._rows.__contains__, intact):  # all are taken, or none
            self.step.taken.add(name)
            self._sites.get(f"grad/{name}").skip(_CHANGED_IN_GRAPH, 0, True)

    # Passes and updates

    def backward_ended(self) -> None:
        step, reached = self.step, self._hooks.reached
        if step is not None and reached and self._rows:
            step.passes += 1
            step.pending.update(reached)
        reached.clear()
        if step is None or not step.pending or self._unfinished:
            return
        expects_more = step.passes > 1 or self._passes_before.get(step.mode) != 1
        if expects_more and self._can_wait(step):
            tripwire.arm(self._on_first_use, self._classes)
        else:
            self.take_pending()

    def take_pending(self) -> None:
        if (step := self.step) is None or not step.pending:
            return
        tripwire.disarm(self._on_first_use)
        pending, step.pending = step.pending, {}
        step.covered.clear()
        if pending.keys() != self._rows.keys():
            names = [*pending, *self._companions(pending)]
            pending = {name: pending.get(name) for name in names if name in self._rows}
        for name in step.fixed.intersection(pending):
            step.taken.discard(name)
            del pending[name]
            if (gradient := self._layout.held[name].master.grad) is not None:
                step.versions[name] = compat.autograd.version(gradient)
        for name in self._take(step, list(pending)):
            if pending[name] is not None:
                self._sites.get(f"grad/{name}").skip(_CLEARED, 0, True)
        if step.passes == self._passes_before.get(step.mode):  # the job may die before the update
            self._session.flush_pending_gradients()

    def fix(self, optimizer: object, names: list[str]) -> None:
        """For the update of these parameters. What later passes add is not part of it."""
        if (step := self.step) is None or not self._rows or not names:
            return
        self.take_pending()
        if not step.taken.issuperset(names):
            for name in names:
                if name not in step.taken and name in self._rows:
                    self._take_unforeseen(step, optimizer, name)
        step.updates[names[0]] += 1
        if step.updates[names[0]] >= self._updates_before[names[0]]:
            step.fixed.update(names)
        if step.fixed >= step.taken:
            self._session.flush_pending_gradients()

    def _can_wait(self, step: StepGradients) -> bool:
        """All that a take would read must be safe, and not only what this pass has reached."""
        if step.covered.issuperset(step.pending):
            return True
        for name in self._rows.keys() - step.covered:
            held = self._layout.held[name]
            if held.gradient.span is not None or held.master is not held.parameter:
                return False
            if not tripwire.covers(held.parameter):
                return False
        step.covered.update(step.pending)
        return True

    def _companions(self, reached: dict[str, Tensor | None]) -> Iterator[str]:
        """Those that will be updated together with these. Another rank may have used them, or
        they still hold an earlier gradient, and they will be clipped like the others."""
        held = self._layout.held
        groups = [self._layout.names_in(each.param_groups) for each in self._optimizers]
        if not any(groups) and compat.distributed.is_initialized():
            groups = [list(held)]
        for group in groups:
            if not reached.keys().isdisjoint(group):
                yield from (name for name in group if held[name].by_autograd)

    def _take(
        self, step: StepGradients, names: list[str], scale: float | Tensor = 1.0
    ) -> list[str]:
        """Returns those that have no gradient."""
        factor = None if self.scaler is None else scaling.unscaler(self.scaler)
        if factor is None and not isinstance(scale, Tensor) and scale == 1:
            absent = [names[i] for i in take_rows([self._rows[name] for name in names], True)]
        else:  # one at a time, since each is a copy
            absent = [name for name in names if not self._take_unscaled(name, factor, scale)]
        step.taken.update(names)
        step.taken.difference_update(absent)
        return absent

    def _take_unscaled(
        self, name: str, factor: float | Tensor | None, scale: float | Tensor
    ) -> bool:
        held = self._layout.held[name]
        if (gradient := held.gradient.read()) is None:
            return False
        if factor is not None:
            gradient = scaling.unscaled(gradient, factor)
        if isinstance(scale, Tensor) or scale != 1:
            gradient = scaling.divided(gradient, scale)
        self._sites.get(f"grad/{name}").take_at(held.place(held.gradient.span), gradient, 0, True)
        return True

    def _take_unforeseen(self, step: StepGradients, optimizer: object, name: str) -> None:
        """A gradient that was assigned by hand, or one for an update that was not expected."""
        held, site = self._layout.held[name], self._sites.get(f"grad/{name}")
        if (gradient := held.master.grad) is None:
            return
        step.taken.add(name)
        unchanged = compat.autograd.version(gradient) == step.versions.get(name, 0)
        if unchanged or compat.autograd.graph_task_id() != -1:
            values, place = held.own_part(gradient)
            site.take_at(place, scaling.as_used_by(optimizer, values), 0, True)
        else:
            site.skip(_MAYBE_CLIPPED, 0, True)


def _weights_for_mask(held: Held) -> Tensor | None:
    same_elements = held.place(held.value.span) == held.place(held.gradient.span)
    return held.value.read() if same_elements and held.shape is not None else None
