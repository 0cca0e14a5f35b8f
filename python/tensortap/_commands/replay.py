"""Reruns one module's kept call, and names the operator and line that made the first bad value."""

import importlib
import importlib.util
import json
import os
import sys
from contextlib import redirect_stdout
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tensortap as tt
from tensortap._terminal import DONE, FINDING, Parser, whole_number

if TYPE_CHECKING:
    from torch.nn import Module

_FORM = "Give FILE.py:NAME or MODULE:NAME, as in train.py:build_model."


def _load(source: str) -> object:
    """As `python` would find it, but not as `__main__`, which would start the training."""
    if not source.endswith(".py"):
        sys.path.insert(0, os.getcwd())
        return importlib.import_module(source)
    file = Path(source).absolute()
    sys.path.insert(0, str(file.parent))
    # Under its own name, the classes of kept arguments are found again.
    name = "__model__" if file.stem in sys.modules else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    loaded = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


def _model(where: str) -> "Module":
    from torch.nn import Module

    source, _, name = where.rpartition(":")
    if not source or not name:
        raise tt.BadValueError(f"--model is {where!r}. {_FORM}")
    if source.endswith(".py") and not Path(source).is_file():
        raise tt.BadValueError(f"There is no file {source}. {_FORM}")
    sys.argv = [source]  # the file may parse them
    try:
        found: Any = reduce(getattr, name.split("."), _load(source))
        model = found() if callable(found) and not isinstance(found, Module) else found
    except (Exception, SystemExit) as error:
        raise tt.Error(
            f"--model {where} raised {type(error).__name__}: {error}. NAME must be a model, or a "
            "class or function that makes one without arguments."
        ) from error
    if not isinstance(model, Module):
        raise tt.BadValueError(f"--model {where} is a {type(model).__name__}, and no nn.Module.")
    return model


def main(argv: list[str]) -> int:
    parser = Parser("replay", __doc__)
    parser.epilog = "What is not given comes from `tensortap diagnose`."
    parser.add_argument("run", metavar="RUN", type=Path)
    parser.add_argument(
        "--model",
        metavar="FILE.py:NAME",
        required=True,
        help="the model, or a class or function that makes it; MODULE:NAME works too. The file is "
        "imported, and the weights come from the run",
    )
    parser.add_argument("--module", help="a path from named_modules(), or __root__")
    parser.add_argument("--step", type=whole_number())
    parser.add_argument("--call", type=whole_number(0), help="which of the step's calls, from 0")
    parser.add_argument("--mode")
    parser.add_argument("--rank", type=whole_number(0))
    parser.add_argument("--attempt", type=whole_number(0))
    parser.add_argument("--json", action="store_true", help="report in JSON")
    options = vars(parser.parse_args(argv))
    reader, as_json = tt.Reader(options.pop("run")), options.pop("json")
    if importlib.util.find_spec("torch") is None:
        raise tt.Error(f"replay needs PyTorch, which {sys.executable} lacks. Use the trainer's.")
    with redirect_stdout(sys.stderr):  # the user's code may print
        found = tt.replay(reader, _model(options.pop("model")), **options)
    print(json.dumps(found) if as_json else found)
    return FINDING if found.has_finding else DONE
