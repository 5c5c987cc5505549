"""`metrics.jsonl`: a line of progress a few times a second. Imports no PyTorch."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from card.records import FORMAT, staged

FILE_NAME = "metrics.jsonl"
_TAIL_BYTES = 4096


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

    def read(self, last_bytes: int | None = None) -> list[Progress]:
        if not self.path.exists():
            return []
        with self.path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, 2) - last_bytes) if last_bytes else 0)
            # The last line may be half written, and so may the first after a seek.
            lines = file.read().split(b"\n")[bool(start) : -1]
        return [
            Progress(**{key: value for key, value in json.loads(line).items() if key != "format"}) for line in lines
        ]

    def latest(self) -> Progress | None:
        return next(reversed(self.read(_TAIL_BYTES)), None)

    def drop_after(self, step: int) -> None:
        with staged(self.path) as draft:
            draft.write_text("".join(_line(progress) for progress in self.read() if progress.step <= step))


def _line(progress: Progress) -> str:
    return json.dumps({"format": FORMAT, **asdict(progress)}) + "\n"
