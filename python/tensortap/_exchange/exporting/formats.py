"""The formats, and the one way into all of them."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from tensortap._errors import BadValueError, Error, NoRunError
from tensortap._exchange.exporting.options import ALL_STATISTICS, ExportOptions
from tensortap._exchange.exporting.selection import Selection
from tensortap._reading import Reader
from tensortap._reading.arguments import KINDS
from tensortap._terminal import Progress, counted, note

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class _Format:
    """Its module is <name>_export.py, with `write(selection, options) -> list[Path]`."""

    suffixes: tuple[str, ...] = ()
    takes: tuple[str, ...] = ()
    """The options that not every format has."""
    lacks: str | None = None
    """A kind that it cannot hold."""
    library: str | None = None
    """What the extra of the format's name installs."""


FORMATS = {
    "npz": _Format((".npz",), ("buffer_steps",)),
    "hdf5": _Format((".h5", ".hdf5"), library="h5py"),
    "safetensors": _Format((".safetensors",)),
    "parquet": _Format((".parquet",), ("stats",), "histogram", "pyarrow"),
    "csv": _Format((".csv",), ("stats",), "histogram"),
    "tensorboard": _Format(takes=("stats", "follow"), library="tensorboard"),
    "wandb": _Format(takes=("stats", "follow"), library="wandb"),
}


@dataclass(frozen=True)
class Exported:
    files: list[Path]
    records: int
    skipped: int
    """For damage, with a warning each."""


def _format_of(out: Path) -> str:
    for name, each in FORMATS.items():
        if out.suffix.lower() in each.suffixes:
            return name
    if out.suffix and not out.is_dir():
        known = ", ".join(suffix for each in FORMATS.values() for suffix in each.suffixes)
        raise BadValueError(
            f"no format has the suffix {out.suffix}. Use one of {known}, or give --format. For a "
            "folder of .npz files, that is --format npz."
        )
    return "npz"


def _check(name: str, options: ExportOptions) -> None:
    for option in ("buffer_steps", "follow", "stats"):
        if getattr(options, option) and option not in FORMATS[name].takes:
            takers = " or ".join(other for other, each in FORMATS.items() if option in each.takes)
            raise BadValueError(f"--{option.replace('_', '-')} is only for --format {takers}.")
    if options.kind and options.kind == FORMATS[name].lacks:
        raise BadValueError(f"{name} holds no {options.kind} records. Use --format hdf5.")
    for statistic in options.stats or ():
        if statistic not in ALL_STATISTICS:
            known = ", ".join(ALL_STATISTICS)
            raise BadValueError(f"{statistic!r} is no statistic. Give all, or some of {known}.")


def _writer(name: str) -> ModuleType:
    try:
        return import_module(f"{__package__}.{name}_export")
    except ImportError as error:
        if not (library := FORMATS[name].library):
            raise
        if error.name == "google_crc32c":
            library = "google-crc32c"
        raise Error(
            f"--format {name} needs {library} ({error}). Run `pip install {library}`, or install "
            f"tensortap with the extra [{name}]."
        ) from error


def _begun(run: str | os.PathLike[str]) -> Reader | None:
    """The run, once it has a record or has ended without one."""
    with suppress(NoRunError):
        reader = Reader(run)
        if reader.modes() or any(rank.state != "running" for rank in reader.status().ranks):
            return reader
    return None


def _wait_for(run: str | os.PathLike[str]) -> Reader:
    if (reader := _begun(run)) is None:
        note(f"waiting for {run} to begin")
    while reader is None:
        time.sleep(_POLL_SECONDS)
        reader = _begun(run)
    return reader


def export_run(run: str | os.PathLike[str], options: ExportOptions) -> Exported:
    """Notes and progress go to the standard error."""
    name = options.format or _format_of(options.out)
    _check(name, options)
    writer, lacks = _writer(name), FORMATS[name].lacks
    kinds = [options.kind] if options.kind else [kind for kind in KINDS.values() if kind != lacks]
    selection = Selection(_wait_for(run) if options.wait else Reader(run), options, kinds)
    if lacks and not options.kind and (left := selection.names(lacks, options.mode, options.rank)):
        note(
            f"{name} holds no {lacks} records, so those of {counted(len(left), 'name')} are left "
            "out. --format hdf5 holds every kind."
        )
    if options.follow:
        files = writer.write(selection, options)
    elif selection.parts:
        with Progress("exporting", sum(p.size for p in selection.parts)) as selection.progress:
            files = writer.write(selection, options)
    else:
        raise BadValueError(
            f"there is nothing to export: {run} has no such records. "
            "`tensortap ls` lists a run's names and steps."
        )
    return Exported(files, selection.read, selection.skipped)
