"""Python runs this as it starts, because `tensortap run` has put its folder on PYTHONPATH.

So does every other Python that the command starts, of any version and perhaps without tensortap.
It therefore uses little, and does nothing until the process imports PyTorch by itself.
"""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def _note(message: str) -> None:
    if sys.stderr is not None:
        print("tensortap: " + message, file=sys.stderr)


class _TorchFinder:
    """Leaves the finding to the other finders, and starts the search once PyTorch has loaded."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._asking = False  # another finder may be one that asks the others, too

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._asking:
            return None
        from importlib.util import find_spec

        self._asking = True
        try:
            spec = find_spec(name)
        finally:
            self._asking = False
        loader: Any = spec and spec.loader
        if hasattr(loader, "exec_module"):
            execute = loader.exec_module

            def execute_and_start(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self.start()

            loader.exec_module = execute_and_start
        return spec

    def start(self) -> None:
        try:
            from tensortap._script.search import Search

            Search(self._job)
        except Exception as error:
            _note(
                f"{sys.executable} cannot load tensortap ({error}), so this process is not "
                "captured. Install tensortap for that interpreter."
            )


def _attempts(out: str) -> set[tuple[str, float]]:
    import glob

    files = glob.glob(os.path.join(glob.escape(out), "rank-*", "attempt-*", "attempt.json"))
    try:
        return {(file, os.path.getmtime(file)) for file in files}
    except OSError:  # another rank is overwriting them
        return set()


def _report_an_empty_run(job: dict[str, Any]) -> None:
    """Only the outermost Python speaks, and so also for its children."""
    pid, before = os.getpid(), _attempts(job["out"])

    def at_exit() -> None:
        # A shell wrapper may also run Python for chores.
        is_trainer = pid == job["pid"] or "torch" in sys.modules
        failed = hasattr(sys, "last_value")  # the traceback has said why
        if os.getpid() == pid and is_trainer and not failed and _attempts(job["out"]) <= before:
            _note(
                f"{sys.argv[0]} recorded nothing in {job['out']}. Capture begins when a module is "
                "called whose parameters a torch.optim optimizer holds. For inference, add "
                "tensortap.watch(model, None, path) to the script."
            )

    atexit.register(at_exit)


def _prepare() -> None:
    import json

    job = json.loads(os.environ["TENSORTAP_RUN"])
    if not job.get("inside_python"):
        os.environ["TENSORTAP_RUN"] = json.dumps({**job, "inside_python": True})
        _report_an_empty_run(job)
    finder = _TorchFinder(job)
    if "torch" in sys.modules:
        finder.start()
    else:
        sys.meta_path.insert(0, finder)


def _run_the_hidden_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)  # the import under way expects to find one


if __name__ == "sitecustomize":
    if "TENSORTAP_RUN" in os.environ:
        _prepare()
    _run_the_hidden_sitecustomize()
