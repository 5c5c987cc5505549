"""`card prepare` on large texts, beside the `tokenizers` library alone on the same text and cores."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil
import pyarrow
import pyarrow.csv
import pyarrow.parquet
import tokenizers

from benchmarks.tables import header, row
from card.data.pools import batched

_BATCH_BYTES, _RAW_BATCHES = 2**23, 6


def documents(lines: list[str], lines_each: int) -> Iterator[str]:
    """The text as it stands and then, without end, its lines in another order. No two documents are the same."""
    chance = random.Random(0)
    while True:
        for start in range(0, len(lines), lines_each):
            yield f"{chance.getrandbits(32):x} " + "".join(lines[start : start + lines_each])
        chance.shuffle(lines)


def write(path: Path, batches: Iterator[list[str]]) -> int:
    """Returns the bytes of text."""
    size, schema = 0, pyarrow.schema({"text": pyarrow.string()})
    writers = {".csv": pyarrow.csv.CSVWriter, ".parquet": pyarrow.parquet.ParquetWriter}
    with writers[path.suffix](path, schema) if path.suffix in writers else path.open("w") as file:
        for batch in batches:
            size += sum(len(text.encode()) for text in batch)
            if path.suffix in writers:
                file.write(pyarrow.table({"text": batch}))
            else:
                file.writelines(
                    batch if path.suffix == ".txt" else (json.dumps({"text": text}) + "\n" for text in batch)
                )
    return size


def prepared(path: Path, preset: str) -> tuple[float, int, Path]:
    """The command's seconds, the most memory that all its processes held at once, and the corpus."""
    command = [sys.executable, "-m", "flows.cli", "prepare", path, "--preset", preset, "--workspace", path.parent]
    started, most = time.perf_counter(), 0
    with psutil.Popen([*command, "--json"], stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                most = max(most, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            time.sleep(0.1)
        return time.perf_counter() - started, most, Path(json.load(process.stdout)["path"])


def raw_rates(corpus: Path, batches: Iterator[list[str]]) -> list[float]:
    """Bytes a second of its fastest call, on text that is in memory. The tokens are not even fetched."""
    tokenizer, rates = tokenizers.Tokenizer.from_file(str(corpus / "tokenizer.json")), []
    for batch in islice(batches, _RAW_BATCHES + 1):
        started = time.perf_counter()
        tokenizer.encode_batch_fast(batch, add_special_tokens=False)
        rates.append(sum(len(text.encode()) for text in batch) / (time.perf_counter() - started))
    return sorted(rates[1:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a text file; past its end, its lines are used again")
    parser.add_argument("cases", nargs="+", help="suffix:megabytes:lines a document, such as jsonl:1000:8")
    parser.add_argument("--preset", default="base")
    args = parser.parse_args()
    lines = args.text.read_text().splitlines(keepends=True)

    def text_in_batches(lines_each: int) -> Iterator[list[str]]:
        return batched(documents(lines.copy(), lines_each), len, _BATCH_BYTES)

    header("Form", "MB", "Seconds", "MB/s", "`tokenizers` alone, MB/s", "Share", "Peak memory, MB", "Again, seconds")
    for case in args.cases:
        suffix, megabytes, lines_each = case.split(":")
        batches = text_in_batches(int(lines_each))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"text.{suffix}")
            size = write(path, islice(batches, round(int(megabytes) * 1e6 / _BATCH_BYTES)))
            # A file that has only just changed is always read again.
            time.sleep(2)
            seconds, memory, corpus = prepared(path, args.preset)
            again, rates = prepared(path, args.preset)[0], raw_rates(corpus, text_in_batches(int(lines_each)))
        raw, rate = rates[len(rates) // 2], size / seconds
        alone = f"{raw / 1e6:.1f} ({rates[0] / 1e6:.1f}–{rates[-1] / 1e6:.1f})"
        cells = f"{size / 1e6:,.0f}", f"{seconds:.1f}", f"{rate / 1e6:.1f}", alone, f"{rate / raw:.0%}"
        row(f"{suffix}, {lines_each} line(s) a document", *cells, f"{memory / 1e6:,.0f}", f"{again:.1f}")
