"""The names of served models: which are allowed, and which spellings are the same name."""

import unicodedata
from collections.abc import Mapping
from typing import TypeVar

MAX_LENGTH = 64
_MAX_SPELLING = 4 * MAX_LENGTH  # A character decomposes into four at most.

_T = TypeVar("_T")


def is_model_name(text: str) -> bool:
    """Letters, digits, combining marks and "_.-", in any script."""
    return (
        0 < len(text) <= _MAX_SPELLING
        and all(c.isalnum() or c in "_.-" or unicodedata.category(c)[0] == "M" for c in text)
        and min(len(text), len(_composed(text))) <= MAX_LENGTH
    )


def find_model(models: Mapping[str, _T], name: str) -> _T | None:
    """The model of that name, whether either is composed or decomposed. An exact match wins."""
    if name in models:
        return models[name]
    if len(name) > _MAX_SPELLING:  # Normalising takes quadratic time at worst.
        return None
    wanted = _composed(name)
    return next((model for each, model in models.items() if _composed(each) == wanted), None)


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
