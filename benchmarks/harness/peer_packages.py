"""Installs requirements/bench.txt beside the development environment, which stays as it is."""

import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from harness.machine import ROOT

_REQUIREMENTS = ROOT / "requirements" / "bench.txt"
_PREFIX = ROOT / ".dev" / f"peers-{sys.version_info.major}.{sys.version_info.minor}"
_PACKAGES = Path(sysconfig.get_path("purelib", "venv", {"base": str(_PREFIX)}))


def _install() -> None:
    # This pip sees the outer environment's packages, and never removes what lies outside its own.
    venv.create(_PREFIX, clear=True, symlinks=True)
    (_PACKAGES / "outer.pth").write_text(sysconfig.get_path("purelib") + "\n")
    held = _PREFIX / "held.txt"
    held.write_text("".join(f"{name}=={metadata.version(name)}\n" for name in ("torch", "numpy")))
    pip = [_PREFIX / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "--constraint", held, "--requirement", _REQUIREMENTS], check=True)


def make_importable() -> None:
    """Here and in the suites' processes. If it fails, those peers are reported as not run."""
    stamp, wanted = _PREFIX / "installed.txt", _REQUIREMENTS.read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing the peers into {_PREFIX.relative_to(ROOT)}", file=sys.stderr)
        try:
            _install()
        except subprocess.CalledProcessError:
            print("That failed, so the peers that need it will not run.", file=sys.stderr)
            return
        stamp.write_text(wanted)
    sys.path.insert(1, str(_PACKAGES))
