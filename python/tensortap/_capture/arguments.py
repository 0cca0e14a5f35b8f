"""Checks the Recorder's arguments, and puts them in the form that the extension takes."""

import json
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsIndex, TypeAlias

from tensortap._capture import predicates
from tensortap._errors import BadValueError

AnyPath: TypeAlias = str | os.PathLike[str]
Config: TypeAlias = Mapping[str, Any] | AnyPath | Sequence[Mapping[str, Any] | AnyPath] | None


def wrong_type(argument: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{argument} must be {wanted}, not {type(value).__name__}")


def as_bytes(text: object, argument: str = "name") -> bytes:
    if not isinstance(text, str):
        raise wrong_type(argument, "a str", text)
    return text.encode("utf-8", "surrogatepass")


def as_text(text: object, argument: str) -> str:
    try:
        return as_bytes(text, argument).decode()
    except UnicodeDecodeError:
        raise BadValueError(f"{argument} is {text!r}, which is not valid Unicode.") from None


def as_texts(texts: object, argument: str) -> list[str]:
    if isinstance(texts, str):
        return [as_text(texts, argument)]
    if not isinstance(texts, Iterable) or isinstance(texts, bytes):
        raise wrong_type(argument, "a str or a list of them", texts)
    return [as_text(text, f"each of {argument}") for text in texts]


def as_integer(value: SupportsIndex, argument: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise wrong_type(argument, "an integer", value) from None
    if not -(2**63) <= number < 2**63:
        raise BadValueError(f"{argument} must fit in 64 bits.")
    return number


def as_path(path: object, argument: str) -> bytes:
    if not isinstance(path, str | bytes | os.PathLike):
        raise wrong_type(argument, "a str or a Path", path)
    encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise BadValueError(f"{argument} is {path!r}, which is no path.")
    return encoded


def _plain(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence | set | frozenset) and not isinstance(value, bytes | bytearray):
        return list(value)
    if callable(value):
        return predicates.as_setting(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is no number, text, list or mapping")


def as_json(value: object, argument: str) -> str:
    try:
        text = json.dumps(value, default=_plain, allow_nan=False, ensure_ascii=False)
        text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise BadValueError(f"{argument} cannot be used in settings: {error}.") from None
    return text


def as_layers(config: Config) -> list[str | bytes]:
    """JSON text for each mapping, and bytes for each file's path."""
    if config is None:
        return []
    listed = isinstance(config, Sequence) and not isinstance(config, str | bytes)
    layers: list[str | bytes] = []
    for layer in config if listed and isinstance(config, Iterable) else [config]:
        if isinstance(layer, Mapping):
            layers.append(as_json(layer, "config"))
        elif isinstance(layer, str | bytes | os.PathLike):
            layers.append(as_path(layer, "config"))
        else:
            raise wrong_type("config", "a mapping, a file's path or a list of those", layer)
    return layers
