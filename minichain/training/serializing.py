"""Helpers for the ``serialize`` methods of a Trainer's parts."""

import json
from typing import Any


def serialize_json(serializer: Any, key: str, value: Any) -> Any:
    """Save or load lists, dicts and numbers as one string. If it is absent, keep ``value``."""
    text = json.dumps(value, default=plain_number)
    stored = serializer.rebind(key, text, optional=True)
    return value if stored in (None, text) else json.loads(stored)


def serialize_part(serializer: Any, part: Any) -> None:
    """Serialize a trigger, an extension or an iterator, unless it is a plain callable."""
    if hasattr(part, "serialize"):
        part.serialize(serializer)


def plain_number(value: Any) -> Any:
    """Turn a NumPy number, a 0-d array or a scalar Variable into a Python number."""
    if getattr(value, "size", None) != 1:
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
    return value.item()
