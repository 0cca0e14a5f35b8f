"""`replay`: chooses the calls to rerun."""

import difflib
import os
from collections.abc import Iterator
from typing import Any

from torch import nn

from tensortap._capture.arguments import wrong_type
from tensortap._errors import BadValueError, Error
from tensortap._reading.analyses import Report, diagnose
from tensortap._reading.arguments import as_query, as_step, as_text
from tensortap._reading.reader import Reader
from tensortap._replay.kept import Call, KeptStep, without_listener
from tensortap._replay.report import report
from tensortap._replay.rerun import Rerun, rerun
from tensortap._replay.wording import KEEP_ALL, some_of
from tensortap._torch.structure import ROOT, Structure

_CHOOSE = "To replay a call all the same, give its module and step."


def replay(
    run: str | os.PathLike[str] | Reader,
    model: nn.Module,
    *,
    module: str | None = None,
    step: int | None = None,
    call: int | None = None,
    mode: str | None = None,
    rank: int | None = None,
    attempt: int | None = None,
) -> Report:
    """Reruns one module's kept call, and names the operator and line of the first bad value.

    `model` supplies the code: the weights come from the run, and `model` is left as it is. What is
    not given comes from `diagnose`.
    """
    if not isinstance(model, nn.Module):
        raise wrong_type("model", "a torch.nn.Module", model)
    if isinstance(rank, str):
        raise wrong_type("rank", "an integer", rank)
    as_query(mode, rank, call, attempt)
    reader, structure = run if isinstance(run, Reader) else Reader(run), Structure(model, "")
    if module is not None:
        module = as_text("module", module) or ROOT
        _require(module, structure)
    if step is not None:
        step = as_step("step", step)

    if module is not None and step is not None:
        kept = _step_of(reader, module, step, mode, rank, attempt)
        return _first_finding(kept, _numbered(kept, module, call), structure, None)

    stop = None if step is None else step + 1
    found = diagnose(reader, mode=mode, rank=rank, attempt=attempt, start=step, stop=stop)
    if (culprit := found.tensor) is None:
        where = "The run" if step is None else f"Step {step}"
        raise BadValueError(f"{where} has no non-finite value. {_CHOOSE}")
    kept = KeptStep(reader, culprit.step, culprit.mode, culprit.rank, culprit.attempt)
    if module is not None:
        return _first_finding(kept, _numbered(kept, module, call), structure, None)
    if found.module is None:
        raise BadValueError(
            f"The first non-finite tensor, {culprit.name} at step {culprit.step}, comes from no "
            f"module's call. {found.cause[0]} {_CHOOSE}"
        )
    if call is None:
        calls = _suspects(kept, found, structure)
    else:
        calls = _numbered(kept, _require(found.module, structure), call)
    return _first_finding(kept, calls, structure, found.phase, culprit.name)


def _require(module: str, structure: Structure) -> str:
    if module not in structure.modules:
        near = difflib.get_close_matches(module, structure.modules) or list(structure.modules)
        raise BadValueError(
            f"The given model has no module {module!r}, but has {some_of(near)}. Give the whole "
            "model that the run trained, and a path from its named_modules()."
        )
    return module


def _step_of(
    reader: Reader, module: str, step: int, mode: str | None, rank: int | None, attempt: int | None
) -> KeptStep:
    """With the Reader's defaults: training, the lowest rank and the last attempt that have it."""
    modes = sorted(reader.modes(), key=lambda each: each != "train") if mode is None else [mode]
    latest = {each.rank: each.attempt for each in reader.status().ranks}
    choices = (
        KeptStep(reader, step, each_mode, each_rank, each_attempt)
        for each_mode in modes
        for each_rank in (sorted(latest) if rank is None else [rank])
        for each_attempt in (
            range(latest.get(each_rank, 0), -1, -1) if attempt is None else [attempt]
        )
    )
    first = None
    for kept in choices:
        if kept.calls(module):
            return kept
        first = first or kept
    return first or KeptStep(reader, step, "train", 0, 0)


def _not_kept(kept: KeptStep, module: str) -> Error:
    if steps := kept.steps(f"input/{module}"):
        nearest = sorted(sorted(steps, key=lambda step: abs(step - kept.step))[:4])
        advice = f"The nearest steps that have them are {some_of([*map(str, nearest)])}."
    else:
        advice = f"{KEEP_ALL} A window stays only after a trigger, such as an alert."
    return Error(f"The run has not kept the inputs of {module} at step {kept.step}. {advice}")


def _numbered(kept: KeptStep, module: str, number: int | None) -> Iterator[Call]:
    if not (calls := kept.calls(module)):
        raise _not_kept(kept, module)
    if not (chosen := [call for call in calls if number in (None, call.number)]):
        raise BadValueError(
            f"Step {kept.step} has no call {number} of {module}, only "
            f"{some_of([str(call.number) for call in calls])}."
        )
    return iter(chosen)


def _moment(kept: KeptStep, found: Any) -> int | None:
    """The `seq` of a record that the suspect call made in forward."""
    if without_listener(found.tensor.name).startswith("buffer/"):
        return None  # it is taken after all of the calls
    if found.phase == "forward":
        return kept.seq(found.tensor.name, found.tensor.call)
    for fed in found.fed_by:
        if without_listener(fed.name).partition(":")[0] == f"act/{found.module}":
            return kept.seq(fed.name, fed.call)
    return None


def _suspects(kept: KeptStep, found: Any, structure: Structure) -> Iterator[Call]:
    """The call that `diagnose` points to, then those around it, since it cannot tell a module from
    the code next to it. The name of a `tap` is no module, and leads to those around it too."""
    moment, parts = _moment(kept, found), found.module.split(".")
    paths = [".".join(parts[:length]) for length in range(len(parts), 0, -1)]
    if kept.calls(found.module):
        _require(found.module, structure)
    any_kept = False
    for path in dict.fromkeys([*paths, ROOT]):
        for call in kept.calls(path) if path in structure.modules else ():
            if moment is None or call.begin <= moment < call.end:
                any_kept = True
                yield call
    if not any_kept:
        raise _not_kept(kept, found.module)


def _first_finding(
    kept: KeptStep,
    calls: Iterator[Call],
    structure: Structure,
    phase: str | None,
    culprit: str | None = None,
) -> Report:
    """The first rerun in which an operator is at fault, or else the first."""
    reruns: list[Rerun] = []
    for call in calls:
        try:
            reruns.append(latest := rerun(kept, call, structure, phase, culprit))
        except Error as error:
            if not reruns:
                raise
            reruns[0].notes.append(f"{call.module} could not be replayed too. {error}")
            break
        if latest.origin is not None and latest.origin.given is None:
            if reruns[0].call.module != call.module:
                latest.notes.append(
                    f"{reruns[0].call.module} was tried first, and did not make it."
                )
            return report(kept, latest)
    best = next((each for each in reruns if each.origin is not None), reruns[0])
    if best.origin is None and best.missing and (culprit or best.output not in ("same", "close")):
        raise Error(
            f"The replay of {best.call.module} at step {kept.step} made no bad value, but it was "
            f"not the run's own call. Not kept: {' '.join(best.missing)} {KEEP_ALL}"
        )
    if best.origin is None and culprit is not None:
        tried = some_of(list(dict.fromkeys(each.call.module for each in reruns)))
        best.notes.append(
            f"{culprit} is non-finite in the run, but no replay of {tried} led to a bad result. "
            "Look at the code outside, and at what differs here: code, kernels or hardware."
        )
    return report(kept, best)
