"""Stored JSON, read back into the dataclasses that it was written from."""

from functools import cache
from typing import Any, cast


def typed[T](kind: type[T], stored: Any) -> T:
    return _adapter(cast(Any, kind)).validate_python(stored)


def typed_json[T](kind: type[T], text: bytes) -> T:
    return _adapter(cast(Any, kind)).validate_json(text)


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
