"""`metrics.jsonl`: a line of progress a few times a second. Imports no PyTorch."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from card.errors import UserError
from card.records import FORMAT, staged

FILE_NAME = "metrics.jsonl"
_TAIL_BYTES, _LINE_BYTES = 1024, 200
Skipping = Callable[[str], None] | None


@dataclass(frozen=True)
class Progress:
    step: int
    steps: int | None
    tokens: int
    seconds: float
    loss: float
    tokens_per_second: float


class MetricsLog:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME

    def append(self, progress: Progress) -> None:
        with self.path.open("a") as file:
            file.write(_line(progress))

    def read(self, last_bytes: int | None = None, skipping: Skipping = None) -> list[Progress]:
        """A damaged line is an error, unless there is `skipping` to tell of it."""
        if not self.path.exists():
            return []
        with self.path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, 2) - last_bytes) if last_bytes else 0)
            # The last line may be half written, and so may the first after a seek.
            return self._parsed(file.read().split(b"\n")[bool(start) : -1], skipping)

    def latest(self, skipping: Skipping = None) -> Progress | None:
        return next(reversed(self.read(_TAIL_BYTES, skipping)), None)

    def sample(self, count: int, skipping: Skipping = None) -> list[Progress]:
        """About `count` evenly spaced lines, the first and the last among them, without reading the rest."""
        if not self.path.exists() or (size := self.path.stat().st_size) < count * _LINE_BYTES:
            return self.read(skipping=skipping)
        with self.path.open("rb", buffering=2 * _LINE_BYTES) as file:
            lines = [file.readline()]
            for offset in range(size // count, size, size // count):
                file.seek(offset)
                file.readline()
                lines.append(file.readline())
        points = self._parsed([line for line in lines if line.endswith(b"\n")], skipping)
        return list(dict.fromkeys([*points, *filter(None, [self.latest(skipping)])]))

    def _parsed(self, lines: list[bytes], skipping: Skipping) -> list[Progress]:
        points = []
        for line in lines:
            try:
                points.append(Progress(**{key: value for key, value in json.loads(line).items() if key != "format"}))
            except (ValueError, TypeError, AttributeError):
                cause = f"A line of {self.path} is damaged."
                if skipping is None:
                    raise UserError(f"{cause} Delete that line.") from None
                skipping(cause)
        return points

    def drop_after(self, step: int) -> None:
        """A line that a crash tore goes too."""
        kept = [progress for progress in self.read(skipping=lambda _: None) if progress.step <= step]
        with staged(self.path) as draft:
            draft.write_text("".join(map(_line, kept)))


def _line(progress: Progress) -> str:
    return json.dumps({"format": FORMAT, **asdict(progress)}) + "\n"
