"""Runs clang-tidy on source files, several at a time. A header is checked where it is included."""

import argparse
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def compiler_includes(compiler: str) -> list[str]:
    """Where the compiler looks by itself. CMake leaves these out, and clang does not know."""
    report = subprocess.run(
        [compiler, "-xc++", "-E", "-v", "/dev/null"], capture_output=True, text=True, check=True
    ).stderr
    listed = report.split("#include <...> search starts here:")[1].split("End of search list.")[0]
    folders = [Path(line.strip()).resolve() for line in listed.strip().splitlines()]
    # GCC's own intrinsics mean nothing to clang, which brings its own after the C++ library's.
    return [
        f"-isystem{folder}" if "c++" in folder.parts else f"-idirafter{folder}"
        for folder in folders
        if not (folder / "stdatomic.h").exists() or "c++" in folder.parts
    ]


def unity_files(commands: list[dict[str, str]]) -> dict[Path, Path]:
    """For each source that CMake compiles as a part of one larger file, that file."""
    units = [Path(command["file"]) for command in commands if "/Unity/" in command["file"]]
    return {
        Path(source): unit
        for unit in units
        for source in re.findall(r'#include "(.*)"', unit.read_text())
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("tree", type=Path, help="a build tree with compile_commands.json")
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()

    commands = json.loads((args.tree / "compile_commands.json").read_text())
    compiler = shlex.split(commands[0]["command"])[0]
    extra = ["-nostdlibinc", *compiler_includes(compiler), "-Wno-unknown-warning-option"]
    tidy = ["clang-tidy", "--quiet", "-p", str(args.tree), *(f"--extra-arg={a}" for a in extra)]

    def check(source: Path) -> bool:
        result = subprocess.run([*tidy, str(source)], capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout or result.stderr, end="", flush=True)
        return result.returncode == 0

    units = unity_files(commands)
    files = [file.resolve() for file in args.files if file.suffix == ".cpp"]
    sources = list(dict.fromkeys(units.get(file, file) for file in files))
    with ThreadPoolExecutor(args.jobs) as pool:
        passed = sum(pool.map(check, sources))
    print(f"clang-tidy found faults in {len(sources) - passed} of {len(sources)} files")
    return 0 if passed == len(sources) else 1


if __name__ == "__main__":
    sys.exit(main())
