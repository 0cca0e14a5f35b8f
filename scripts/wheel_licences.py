"""Copies a wheel, adding the licence of each conda package that has code in it."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

# No file in the wheel gives these away. GCC's runtime exception asks for no notice.
COMPILED_IN = {
    "cli11",
    "fmt",
    "libboost-headers",
    "libhwy",
    "nanobind",
    "nlohmann_json",
    "yaml-cpp-static",
}
DLPACK = Path(__file__).parents[1] / "python/bindings/third_party/dlpack"


def bundled_packages(unpacked: Path, packages: dict[str, Any]) -> set[str]:
    """The packages of the libraries that auditwheel copied in, with a hash added to each name."""
    owners = {file: name for name, package in packages.items() for file in package["files"]}
    libraries = {
        re.sub(r"-[0-9a-f]{8}(?=\.)", "", file.name) for file in unpacked.glob("*.libs/*.so*")
    }
    return {owners[f"lib/{library}"] for library in libraries}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()

    records = [json.loads(f.read_text()) for f in args.environment.glob("conda-meta/*.json")]
    packages = {record["name"]: record for record in records}
    tool = [sys.executable, "-m", "wheel"]
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([*tool, "unpack", "--dest", scratch, args.wheel], check=True)
        (unpacked,) = Path(scratch).iterdir()
        (metadata,) = unpacked.glob("*.dist-info")
        for name in sorted(COMPILED_IN | bundled_packages(unpacked, packages)):
            source = Path(packages[name]["extracted_package_dir"], "info", "licenses")
            if not source.is_dir():
                sys.exit(f"The licence of {name} is not in {source}. Remove {args.environment}.")
            shutil.copytree(source, metadata / "licenses" / f"{name}-{packages[name]['version']}")
        shutil.copytree(
            DLPACK, metadata / "licenses" / "dlpack", ignore=shutil.ignore_patterns("*.h")
        )
        args.out.mkdir(exist_ok=True)
        subprocess.run([*tool, "pack", "--dest-dir", args.out, unpacked], check=True)


if __name__ == "__main__":
    main()
