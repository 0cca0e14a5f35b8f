"""A rerun as JSON and as text."""

import json
import os
from typing import Any

from tensortap._reading.analyses import Report
from tensortap._replay.kept import KeptStep
from tensortap._replay.rerun import Rerun
from tensortap._replay.trace import Line, Site
from tensortap._terminal import counted, printable

_OUTPUT = {
    "same": "Its output equals the one that the run kept.",
    "close": "Its output is within rounding of the one that the run kept.",
    "different": "Its output DIFFERS from the one that the run kept, so this is not the same call.",
    "nonfinite": "Like the run's, its output has no finite value, so it is a weak check.",
    None: "The run kept no output to check it against.",
}


def _site_fields(site: Site, rerun: Rerun) -> dict[str, Any]:
    """`source` is the user's innermost line. For one of PyTorch's own modules, that is its call."""
    caller = rerun.call.state and rerun.call.state.caller
    stack = [Line(*caller), *site.stack] if caller else site.stack
    lines = [line for line in stack if line.is_users] or stack
    return {
        "operator": site.operator,
        "module": site.module or rerun.call.module,
        "source": lines[-1]._asdict() if lines else None,
        "stack": [line._asdict() for line in stack],
    }


def _fields(kept: KeptStep, rerun: Rerun) -> dict[str, Any]:
    origin, first_bad, already_bad, notes = rerun.origin, None, None, [*rerun.notes]
    if origin is not None and origin.site is not None:
        node, inner = origin.backward or (None, None)
        first_bad = _site_fields(origin.site, rerun) | {
            "phase": "forward" if node is None else "backward",
            "backward": node and {"node": node, "operator": inner},
            "inputs": origin.inputs,
            "output": origin.output,
            "example": origin.example,
            "then_nan": origin.then_nan and _site_fields(origin.then_nan, rerun),
        }
    elif origin is not None:
        already_bad = {"name": origin.given, **origin.output}
    if rerun.discarded is not None and rerun.discarded.site is not None:
        site = _site_fields(rerun.discarded.site, rerun)
        notes.append(f"{_operator_at(site)} made a non-finite value that reached no result.")
    return {
        "first_bad": first_bad,
        "already_bad": already_bad,
        "replayed": {
            "module": rerun.call.module,
            "step": kept.step,
            "call": rerun.call.number,
            "mode": kept.mode,
            "rank": kept.rank,
            "attempt": kept.attempt,
            "backward": rerun.ran_backward,
            "operators": rerun.operators,
            "output": rerun.output,
        },
        "not_kept": rerun.missing,
        "notes": notes,
        "has_finding": origin is not None,
    }


def _line_text(line: dict[str, Any]) -> str:
    return f"{line['file'].removeprefix(f'{os.getcwd()}/')}:{line['line']}"


def _operator_at(site: dict[str, Any]) -> str:
    source = site["source"]
    return f"{site['operator']} at {_line_text(source)}" if source else str(site["operator"])


def _tensor_text(tensor: dict[str, Any]) -> str:
    parts = [] if tensor["min"] is None else [f"from {tensor['min']:.5g} to {tensor['max']:.5g}"]
    if tensor["zero"]:
        parts.append(counted(tensor["zero"], "zero"))
    words = {"nan": "NaN", "posinf": "+inf", "neginf": "-inf"}
    parts += [f"{tensor[kind]} {word}" for kind, word in words.items() if tensor[kind]]
    return f"{tensor['dtype']} {tensor['shape']}  {', '.join(parts)}".rstrip()


def _number_text(number: float | str) -> str:
    return f"{float(number):.6g}".replace("nan", "NaN")


def _first_bad_lines(bad: dict[str, Any]) -> list[str]:
    backward, example, source = bad["backward"], bad["example"], bad["source"]
    lines = [f"First bad value: {bad['operator']} in {bad['module']}, in the {bad['phase']} pass"]
    if source:
        lines.append(f"  {_line_text(source)}, in {source['function']}")
        lines += [f"    {source['code']}"] if source["code"] else []
    lines += [
        "",
        f"In {backward['node']}, {backward['operator']}:" if backward else "The operator:",
    ]
    lines += [f"  took  {_tensor_text(tensor)}" for tensor in bad["inputs"]]
    lines.append(f"  gave  {_tensor_text(bad['output'])}")
    if example:
        took = " and ".join(map(_number_text, example["inputs"]))
        lines.append(f"  At {example['index']}, {took} gave {_number_text(example['output'])}.")
    if bad["then_nan"]:
        lines.append(f"  That became NaN in {_operator_at(bad['then_nan'])}.")
    return lines


def _text(fields: dict[str, Any]) -> str:
    if fields["first_bad"]:
        lines = _first_bad_lines(fields["first_bad"])
    elif given := fields["already_bad"]:
        lines = [f"No operator is at fault: {given['name']} was bad before the call."]
        lines.append(f"  {_tensor_text(given)}")
    else:
        lines = ["No bad value."]
    call = fields["replayed"]
    place = f"step {call['step']}" + ("" if call["mode"] == "train" else f" of {call['mode']}")
    place += "".join(f", {key} {call[key]}" for key in ("call", "rank", "attempt") if call[key])
    passes = "forward and backward" if call["backward"] else "forward"
    lines += ["", f"Replayed {call['module']} at {place}:"]
    lines.append(f"  {counted(call['operators'], 'operator')}, {passes}. {_OUTPUT[call['output']]}")
    for title, sentences in (("Not kept:", fields["not_kept"]), ("Also:", fields["notes"])):
        if sentences:
            lines += ["", title, *(f"  {sentence}" for sentence in sentences)]
    return "\n".join(map(printable, lines))


def report(kept: KeptStep, rerun: Rerun) -> Report:
    fields = _fields(kept, rerun)
    return Report(_text(fields), json.dumps(fields))
