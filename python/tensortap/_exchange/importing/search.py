"""Finds a source's files, and gives each to the format that reads it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tensortap._exchange.importing import activation_dumps, exports, plain_files
from tensortap._exchange.importing.array_files import SUFFIXES, open_arrays
from tensortap._exchange.importing.launches import Launch
from tensortap._exchange.importing.source import (
    ImportOptions,
    NotImportable,
    SourceFile,
    Unreadable,
)
from tensortap._terminal import note

_RUN_MARKER = "tensortap.json"
_A_RUN = "it is a tensortap run, or part of one. To copy records, export them first"
_ATTEMPT = re.compile(r"attempt-\d+|lock")
_LINKS = ("cs_events", "tf_events")  # the Model Zoo's, in a folder for each launch


class _Search:
    def __init__(self, root: Path, run: Path, options: ImportOptions) -> None:
        self._root, self._run, self._options = root, run.resolve(), options
        self._seen: set[str] = set()
        self._launches: set[Launch] = set()
        self._dumps: defaultdict[Path, set[Path]] = defaultdict(set)  # by folder
        self._exports: list[Path] = []
        self._plain: list[plain_files.PlainFile] = []
        self.skipped: list[tuple[Path, Unreadable]] = []

    def visit(self, path: Path) -> None:
        real = os.path.realpath(path)
        try:
            if not path.exists():
                raise Unreadable("it is a link that leads nowhere")
            if launch := Launch.of(path, self._options):
                self._add_launch(launch, path.name in _LINKS)
            elif real not in self._seen and not self._is_of_the_run(Path(real)):
                self._seen.add(real)
                if path.is_dir():
                    self._visit_folder(path)
                else:
                    self._add_file(path)
        except Unreadable as reason:
            self.skipped.append((path, reason))
        except OSError as error:
            self.skipped.append((path, Unreadable(error.strerror)))

    def files(self) -> Iterator[SourceFile]:
        yield from plain_files.plan(self._plain, self._options)
        yield from exports.plan(self._exports)
        launches = sorted(self._launches, key=lambda launch: launch.age)
        dumps: defaultdict[str, list[SourceFile]] = defaultdict(list)
        for folder, paths in sorted(self._dumps.items()):
            writers = activation_dumps.launches_beside(folder, self._options) or launches
            for file in activation_dumps.plan(sorted(paths), writers, self._options):
                dumps[file.history].append(file)
        if len({launch.folder for launch in launches if launch.folder.name != "eval"}) > 1:
            note(
                "warning: several folders hold event files. They are taken for launches of one "
                "job, where a later one takes over. Import different jobs into different runs."
            )
        for launch in launches:
            yield from launch.files()
            yield from dumps.pop(launch.history, ())
        for rest in dumps.values():
            yield from rest

    def _is_of_the_run(self, path: Path) -> bool:
        """The run may be within the source, or be the source's own folder."""
        if self._run != self._root.resolve():
            return path == self._run
        in_rank = path.parent.parent == self._run and _ATTEMPT.fullmatch(path.name)
        return bool(in_rank) or path == self._run / _RUN_MARKER

    def _visit_folder(self, folder: Path) -> None:
        if (folder / _RUN_MARKER).exists() and folder.resolve() != self._run:
            raise NotImportable(_A_RUN)
        # Links last, so that a file that is reached both ways has its own name.
        for path in sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path)):
            self.visit(path)

    def _add_launch(self, launch: Launch, by_link: bool) -> None:
        self._launches.add(launch)
        folder = launch.folder.parent / "act_dumps"
        if by_link and activation_dumps.launches_beside(folder, self._options)[-1:] == [launch]:
            for path in folder.glob("act_dumps*.npz"):
                if activation_dumps.dump_number(path) is not None:
                    self._dumps[folder].add(path)

    def _add_file(self, path: Path) -> None:
        if not path.is_file() or path.suffix.lower() not in SUFFIXES:
            raise NotImportable("it is in no format that import reads")
        if activation_dumps.dump_number(path) is not None:
            self._dumps[path.parent.resolve()].add(path.parent.resolve() / path.name)
            return
        with open_arrays(path, verify=False) as file:
            if "tensortap_format" in file.attributes:
                raise NotImportable(_A_RUN)
            if exports.is_export(file):
                self._exports.append(path)
            else:
                self._plain.append(plain_files.survey(path, self._root, file, self._options))


def find_files(
    source: Path, run: Path, options: ImportOptions
) -> tuple[list[SourceFile], list[tuple[Path, Unreadable]]]:
    """The files to read, in order, and those that are passed over."""
    search = _Search(source if source.is_dir() else source.parent, run, options)
    search.visit(source)
    return list(search.files()), search.skipped
