"""Progress bars for runs that train elsewhere, read from their metrics."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tqdm import tqdm

from card.training.metrics_log import Progress
from flows.workspace.runs import Run

_POLL_SECONDS = 0.25
# A log file gets a line now and then, where a terminal gets a moving bar.
_LOG_SECONDS = 10


@contextmanager
def progress_bars(runs: Sequence[Run]) -> Iterator[None]:
    done = threading.Event()

    def follow_each() -> None:
        for run in runs:
            _follow(run, done)

    thread = threading.Thread(target=follow_each, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _follow(run: Run, done: threading.Event) -> None:
    interval = _POLL_SECONDS if sys.stderr.isatty() else _LOG_SECONDS
    layout = "{desc} {percentage:3.0f}%|{bar:16}| {postfix[0]}"
    text = ["starting; a long run first compiles, for a minute or two"]
    with tqdm(desc=run.name, total=1.0, bar_format=layout, postfix=text, mininterval=interval, miniters=0) as bar:
        while True:
            over = done.wait(_POLL_SECONDS) or run.result is not None
            if progress := run.metrics.latest():
                left = _seconds_left(progress, run.plan.settings.train.max_seconds or 0)
                rate, clock = progress.tokens / progress.seconds, tqdm.format_interval(left)
                state = f"{clock} left" if progress.step != progress.steps else "done" if over else "scoring"
                text[0] = f"step {progress.step}, loss {progress.loss:.3f}, {rate:,.0f} tokens/s, {state}"
                bar.n = progress.seconds / (progress.seconds + left)
                bar.update(0)
            if over:
                return


def _seconds_left(progress: Progress, max_seconds: float) -> float:
    if progress.steps is None:
        return max(0, max_seconds - progress.seconds)
    return progress.seconds * (progress.steps - progress.step) / progress.step
