"""Measures an optimizer's update: `update/*`, `final_grad/*` and `staleness/*`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from tensortap._recorder_ext import Site
from tensortap._torch import compat
from tensortap._torch.gpu import devices
from tensortap._torch.sites import Sites
from tensortap._torch.state import scaling
from tensortap._torch.state.layout import Held, Layout

MEASURES = ("update/", "final_grad/", "staleness/")

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Updates:
    """`update/*` spans a whole update, with whatever a wrapper such as Lookahead does. The other
    two are taken at the innermost optimizer's step."""

    def __init__(self, sites: Sites, optimizers: list[Optimizer], layout: Layout) -> None:
        self._sites, self._session = sites, sites.session
        self._optimizers, self._layout = optimizers, layout
        self._updates: dict[str, Site] = {}
        self._final: dict[str, Site] = {}
        self._staleness: dict[str, Site] = {}
        self._before: dict[str, Tensor] = {}
        self._handles: dict[int, list[RemovableHandle]] = {}  # by the optimizer's id

    def select(self, layout: Layout) -> None:
        self._layout = layout
        self._updates, self._final, self._staleness = map(self._due, MEASURES)
        self.hook_optimizers()

    def hook_optimizers(self) -> None:
        for optimizer in self._optimizers if self._final or self._staleness else ():
            if id(optimizer) not in self._handles:
                self._handles[id(optimizer)] = [
                    optimizer.register_step_pre_hook(self._hook(self._before_step)),
                    optimizer.register_step_post_hook(self._hook(self._after_step)),
                ]

    def unhook(self, optimizer: Optimizer) -> None:
        for handle in self._handles.pop(id(optimizer), ()):
            handle.remove()

    def detach(self) -> None:
        for optimizer in self._optimizers:
            self.unhook(optimizer)

    def end_step(self) -> None:
        self._before.clear()  # of an update that has failed

    def before_update(self, names: list[str]) -> None:
        for name, held, site in self._chosen(self._updates, names):
            with _counted(site):
                self._before[name] = _own_values(held, held.master)[0].clone()

    def after_update(self) -> None:
        norms: list[tuple[Site, int, Tensor]] = []
        for name, held, site in self._chosen(self._updates, list(self._before)):
            with _counted(site):
                before, (after, place) = self._before.pop(name), _own_values(held, held.master)
                update, call = scaling.widened(after) - before, site.next_call()
                site.take_at(place, update, call, False)
                norms.append((site, call, torch.stack([_norm(update), _norm(before)])))
        for site, call, pair in norms:  # last, so that only the first waits for a GPU
            site.take_summary("norm_ratio", pair.tolist(), call)

    def _due(self, prefix: str) -> dict[str, Site]:
        names = self._layout.held if self._session.prefix_is_due(prefix.encode()) else ()
        sites = {name: self._sites.get(prefix + name) for name in names}
        return {name: site for name, site in sites.items() if site.due_outputs()}

    def _chosen(self, due: dict[str, Site], names: list[str]) -> Iterator[tuple[str, Held, Site]]:
        for name in filter(due.__contains__, names if due else ()):
            held = self._layout.held[name]
            in_graph = devices.holds(held.master) and devices.capturing()
            if held.parameter.requires_grad and not in_graph:
                yield name, held, due[name]

    def _hook(self, action: Callable[..., object]) -> Callable[..., Any]:
        run = partial(self._session.shield, action)
        outside_graph = torch.compiler.disable(lambda *given: run(*given))  # type: ignore[no-untyped-call]

        def hook(*given: object) -> object:
            return outside_graph(*given) if is_dynamo_compiling() else run(*given)

        compat.compiler.never_compile_alone(hook.__code__)
        return hook

    def _before_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Arguments | None:
        if not self._final or not self._session.any_due():
            return None
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            self._take_final(optimizer)
            return None
        take = [self._hook(self._take_final)]

        @wraps(closure, updated=())
        def and_take(*given: object, **named: object) -> object:
            loss = closure(*given, **named)
            if take:  # later evaluations, as by L-BFGS, are of weights that have moved
                take.pop()(optimizer)
            return loss

        if len(args) > 1:
            return (args[0], and_take, *args[2:]), kwargs
        return args, kwargs | {"closure": and_take}

    def _take_final(self, optimizer: Optimizer) -> None:
        for _, held, site in self._chosen(
            self._final, self._layout.names_in(optimizer.param_groups)
        ):
            if (gradient := _received(held)) is not None:
                values, place = held.own_part(gradient)
                site.take_at(place, scaling.as_used_by(optimizer, values), site.next_call(), False)

    def _after_step(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        if not self._staleness or not self._session.any_due():
            return
        for group in optimizer.param_groups:
            for _, held, site in self._chosen(self._staleness, self._layout.names_in([group])):
                if (gradient := _received(held)) is not None:
                    self._take_staleness(site, held, gradient, group, optimizer)

    def _take_staleness(
        self, site: Site, held: Held, gradient: Tensor, group: dict[str, Any], optimizer: Optimizer
    ) -> None:
        state = optimizer.state.get(held.master, {})
        second, count = state.get("exp_avg_sq"), state.get("step", group.get("step"))
        is_adam = "betas" in group and "eps" in group
        if is_adam and held.has_no_elements():
            second, count = gradient, 1
        if not is_adam or second is None or second.shape != gradient.shape or count is None:
            self._session.warn_once(
                "staleness",
                f"{type(optimizer).__name__} keeps no second moment as Adam does, for some or all "
                "of its parameters, so those have no staleness/*.",
            )
            return
        with _counted(site):
            values, place = _own_values(held, gradient)
            ratio = _staleness(values, _own_values(held, second)[0], count, group)
            site.take_at(place, ratio, site.next_call(), False)


def _received(held: Held) -> Tensor | None:
    if held.has_no_elements():
        return held.master.detach()
    return held.master.grad


def _own_values(held: Held, like_master: Tensor) -> tuple[Tensor, str]:
    values, place = held.own_part(like_master)
    if values.is_meta or compat.tensors.overrides_dispatch(values):
        raise RuntimeError(f"the values of a {type(values).__name__} are not in its memory")
    return values.detach().to_dense(), place


@contextmanager
def _counted(site: Site) -> Iterator[None]:
    """Around Torch ops that may fail, as for lack of memory."""
    try:
        with compat.tensors.unobserved():
            yield
    except RuntimeError as error:
        reason = "it could not be computed: " + str(error).partition("\n")[0].partition(". ")[0]
        site.skip(reason, site.next_call(), False)


def _as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _norm(tensor: Tensor) -> Tensor:
    # The CPU adds up squares one after another, which is too coarse in float32.
    tensor = scaling.widened(_as_real(tensor))
    norm: Tensor = torch.linalg.vector_norm(tensor, dtype=torch.float64 if tensor.is_cpu else None)
    return norm


def _staleness(gradient: Tensor, second: Tensor, count: Any, group: dict[str, Any]) -> Tensor:
    """Adam treats a complex number's two parts as two weights."""
    beta, eps = group["betas"][1], float(group["eps"])
    if isinstance(count, Tensor):
        count = count.item() if count.is_cpu else count.double()
    corrected = scaling.widened(_as_real(second)) / (1 - beta**count)
    ratio = torch.div(_as_real(gradient), corrected.sqrt_().clamp_(min=eps), out=corrected)
    return torch.view_as_complex(ratio) if gradient.is_complex() else ratio
