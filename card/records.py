"""Stored records: versioned JSON, in files and folders that appear by atomic rename."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from card.errors import UserError
from card.file_locks import opened

FORMAT = 1


@contextmanager
def staged(target: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden path beside `target`; the file or folder made there replaces it on success.

    One that is `durable` reaches the disk first, so that a power cut leaves the old or the new, whole.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield draft
        for path in (draft, *draft.rglob("*")) if durable else ():
            with opened(path) as descriptor:
                os.fsync(descriptor)
        os.replace(draft, target)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink(missing_ok=True)


def record_text(record: Mapping[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **record}, indent=1, allow_nan=False) + "\n"


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    with staged(path, durable=True) as draft:
        draft.write_text(record_text(record))


def read_record(path: Path) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = int(record.pop("format"))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged or is not cardlab's. Restore it, or move it away.") from None
    if version > FORMAT:
        raise UserError(f"{path} has format {version}, and this cardlab reads {FORMAT}. Upgrade cardlab.")
    return record
