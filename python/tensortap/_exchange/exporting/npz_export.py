"""Writes .npz files, holding one step of one name in memory at a time."""

import re
import zipfile
from pathlib import Path

import numpy as np

from tensortap._errors import BadValueError
from tensortap._exchange import layout
from tensortap._exchange.escaping import Labels, escape
from tensortap._exchange.exporting.contents import Contents, spools_in
from tensortap._exchange.exporting.drafts import Drafts, check_may_replace
from tensortap._exchange.exporting.options import ExportOptions
from tensortap._exchange.exporting.selection import Part, Selection
from tensortap._exchange.exporting.spool import Spooled

# What would make a key ambiguous, or let `unzip` write outside its folder.
_UNSAFE = re.compile(
    r"""[%@\\]
      | ^/ | /\Z | /(?=/)             # an empty part of a path
      | (?<![^/])\.(?=\.?(?:/|\Z))    # a part that is . or ..
      | (?<=^[A-Za-z]):               # a drive
      | \.(?=npy\Z)                   # np.load takes it for the entry's own suffix
    """,
    re.VERBOSE,
)


def key_of(name: str) -> str:
    """`name`, with %XX for the few characters that are unsafe where they stand."""
    return escape(name, _UNSAFE)


def _plan(parts: list[Part], out: Path, steps: int | None) -> dict[Path, tuple[Part, list[int]]]:
    """Each file, with its part and its steps."""
    plan = {}
    labels = Labels()
    for part in parts:
        label = labels.of(part.mode, part.rank)
        size = steps or len(part.steps)
        for number, start in enumerate(range(0, len(part.steps), size)):
            plan[out / f"{label}.{number:06}.npz"] = part, part.steps[start : start + size]
    if out.suffix.lower() != ".npz" or out.is_dir():
        return plan
    if len(plan) > 1:
        raise BadValueError(
            f"this export needs {len(plan)} files, one for each mode, rank and --buffer-steps. "
            f"Give a folder in place of {out}, or narrow it with --mode and --rank."
        )
    return {out: plan.popitem()[1]}


def _earlier_files(out: Path) -> list[Path]:
    if out.is_dir():
        return sorted(path for path in out.iterdir() if layout.NPZ_FILE.fullmatch(path.name))
    if out.exists() and out.suffix.lower() != ".npz":
        raise BadValueError(f"{out} is a file. Give a folder, or a name that ends in .npz.")
    return [out] if out.exists() else []


def _add_entry(archive: zipfile.ZipFile, key: str, array: Spooled) -> None:
    descr = np.lib.format.dtype_to_descr(array.dtype)
    with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
        header = {"descr": descr, "fortran_order": False, "shape": array.shape}
        np.lib.format.write_array_header_1_0(entry, header)
        for block in array.blocks():
            entry.write(block)


def _write_file(path: Path, selection: Selection, part: Part, steps: list[int]) -> None:
    contents = Contents(selection)
    with zipfile.ZipFile(path, "w") as archive:
        for name, kind in part.curves:
            keys = layout.Keys(layout.flat_stem(key_of(name), kind))
            with spools_in(path.parent) as spools:
                for key, array in contents.add(part, (name, kind), keys, spools, steps):
                    _add_entry(archive, key, array)
        with archive.open(f"{layout.METADATA}.npy", "w") as entry:
            np.save(entry, np.array(contents.metadata(part.mode, part.rank)), allow_pickle=False)


def write(selection: Selection, options: ExportOptions) -> list[Path]:
    plan = _plan(selection.parts, options.out, options.buffer_steps)
    earlier = _earlier_files(options.out)
    check_may_replace(earlier, options)
    with Drafts(earlier) as drafts:
        for path, (part, steps) in plan.items():
            _write_file(drafts.add(path), selection, part, steps)
    return list(plan)
