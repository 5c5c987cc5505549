"""Parquet, as records."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from card.data.reading.fields import Record, folded
from card.data.reading.text_files import is_packed, opened
from card.errors import UserError, first_line
from card.settings import DataSettings

_BATCH_BYTES, _MOST_ROWS = 2**22, 4096


def records(path: Path, settings: DataSettings) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    with ExitStack() as stack:
        source = stack.enter_context(opened(path))
        if is_packed(path):
            # Its index is at its end, and a packed stream cannot be read backwards.
            shutil.copyfileobj(source, source := stack.enter_context(tempfile.TemporaryFile()))
        try:
            file = pyarrow.parquet.ParquetFile(source, buffer_size=_BATCH_BYTES, pre_buffer=False)
            asked = [folded(name) for name in (settings.field, settings.group_field) if name]
            raw = [column.name for column in file.schema_arrow if str(column.type).endswith("binary")]
            # Vectors are most of some files, and are never the text. Plain bytes may be.
            columns = [
                column.name
                for column in file.schema_arrow
                if "string" in str(column.type)
                or column.name in raw
                or any(name.startswith(folded(column.name)) for name in asked)
            ]
            unread = dict.fromkeys(file.schema_arrow.names, 0)
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
            row_bytes = max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=0)
            batches = file.iter_batches(min(_MOST_ROWS, 1 + _BATCH_BYTES // (1 + row_bytes)), columns=columns)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield "row", number, unread | row | {name: _text_if_any(row[name]) for name in raw}
        except (pyarrow.ArrowException, UnicodeDecodeError) as error:
            raise UserError(f"{path} is not whole Parquet: {first_line(error).rstrip('.')}. Copy it again.") from None


def _text_if_any(value: bytes | None) -> str | bytes | None:
    """Hive and Impala store text as plain bytes."""
    try:
        return None if value is None else value.decode()
    except UnicodeDecodeError:
        return value
