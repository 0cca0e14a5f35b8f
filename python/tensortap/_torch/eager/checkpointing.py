"""Finds the call that a recomputed forward repeats.

Activation checkpointing runs a forward again during backward. Where the gradient reaches the second
run, it must be filed under the `call` of the first. Autograd numbers its nodes as it makes them,
and a checkpoint's node is made just before its forward runs, so the numbers pair the two runs.
"""

from dataclasses import dataclass

from tensortap._torch import compat


@dataclass(slots=True)
class _FirstRun:
    call: int
    next_node: int  # the number that the next autograd node was to get
    in_graph: bool  # ran with grad inside a compiled graph, as opposed to without grad
    claimed_by: int = -1  # a backward pass


class FirstRuns:
    """One pair's calls in this step that may be recomputed."""

    def __init__(self) -> None:
        self._step_token = 0
        self._runs: list[_FirstRun] = []

    def note(self, step_token: int, call: int, *, in_graph: bool = False) -> None:
        if step_token != self._step_token:
            self._step_token, self._runs = step_token, []
        if (next_node := compat.autograd.next_node_number()) >= 0:
            self._runs.append(_FirstRun(call, next_node, in_graph))

    def claim(self, step_token: int) -> int | None:
        """The call that the running autograd node is recomputing, if it was noted."""
        if step_token != self._step_token or (node := compat.autograd.running_node()) is None:
            return None
        number, backward = compat.autograd.node_number(node), compat.autograd.graph_task_id()
        unclaimed = [run for run in self._runs if run.claimed_by != backward]
        # A compiled backward recomputes its last call first, and a reentrant one its first call.
        compiled = [run for run in unclaimed if run.in_graph and run.next_node <= number + 1]
        reentrant = [run for run in unclaimed if not run.in_graph and run.next_node > number]
        if reentrant and not (compiled and compiled[-1].next_node == number + 1):
            run = min(reentrant, key=lambda run: run.next_node)
        elif compiled:
            run = compiled[-1]
        else:
            return None
        run.claimed_by = backward
        return run.call
