"""Telling onnxruntime's arguments of `InferenceSession` from ours, where the two share a position."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any

from onnxruntime import RunOptions as RunOptions
from onnxruntime import SessionOptions as SessionOptions

from ..._cpython import warn_user
from ..._errors import ValidationError, brief, suggestion

_IGNORED_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_OWN_KEYWORDS = (
    "context",
    "free_dimension_overrides",
    "free_dimension_bounds",
    "preferred_output_location",
    "fallback",
)
_KEYWORDS = (
    *_OWN_KEYWORDS,
    *_IGNORED_KEYWORDS,
    "model",
    "path_or_bytes",
    "sess_options",
    "providers",
    "provider_options",
)


def one_of(what: str, first_name: str, first: Any, second_name: str, second: Any) -> Any:
    """The value of an argument that can be given in two ways."""
    if first is not None and second is not None:
        raise ValidationError(f"{what}: give {first_name} or {second_name}, not both")
    return second if first is None else first


def split_positions(second: Any, third: Any, fourth: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The context, overrides and bounds; and the session options, providers and provider options."""
    has_options = isinstance(second, SessionOptions)
    has_providers = _names_providers(third) or (has_options and not isinstance(third, Mapping | None))
    has_provider_options = isinstance(fourth, list | tuple) and all(isinstance(x, Mapping) for x in fourth)
    given = (second, has_options), (third, has_providers), (fourth, has_provider_options)
    return (
        tuple(None if is_theirs else value for value, is_theirs in given),
        tuple(value if is_theirs else None for value, is_theirs in given),
    )


def check_keywords(given: Iterable[str]) -> None:
    """Refuse a misspelling of one of our own arguments, and warn of any other unknown one.

    onnxruntime ignores an argument that it does not know, so there are working programs that pass one.
    """
    for name in given:
        if name in _IGNORED_KEYWORDS:
            continue
        hint = suggestion(name, _KEYWORDS)
        if hint and hint == suggestion(name, _OWN_KEYWORDS):
            raise ValidationError(f"InferenceSession: there is no argument {brief(name)}{hint}")
        warn_user(f"InferenceSession: the unknown argument {brief(name)}{hint} is ignored")


def as_names(output_names: Any) -> Any:
    """onnxruntime also takes the keys of a dictionary, or a generator."""
    return list(output_names) if isinstance(output_names, KeysView | ValuesView | Iterator) else output_names


def _names_providers(value: object) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    names = [item[0] if isinstance(item, list | tuple) and item else item for item in items]
    return not names or any(isinstance(name, str) and name.endswith("Provider") for name in names)
