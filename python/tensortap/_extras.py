"""The optional packages."""

from importlib.util import find_spec

from tensortap._errors import Error

# pyproject.toml has the same extras.
_EXTRAS = {
    "dashboard": ("starlette", "uvicorn", "plotly"),
    "notebook": ("pandas", "matplotlib"),
    "dask": ("dask", "pandas", "pyarrow"),
}


def require(user: str, extra: str, *packages: str) -> None:
    """Raises unless `packages`, or by default all those of `extra`, are installed."""
    missing = [package for package in packages or _EXTRAS[extra] if find_spec(package) is None]
    if missing:
        raise Error(
            f"{user} needs {' and '.join(missing)}. Run: pip install 'tensortap[{extra}]'"
        ) from ModuleNotFoundError(name=missing[0])
