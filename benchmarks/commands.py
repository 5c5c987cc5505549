"""Every command that trains nothing, from its start to its end, in a workspace that `card run` made."""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from benchmarks.servers import CARD, running
from benchmarks.synthetic import write_runs, write_study
from benchmarks.tables import header, row, spread
from flows.workspace import Workspace
from flows.workspace.registry import BEST, Registry
from flows.workspace.studies import Study

_REPEATS, _LARGER = 3, 10


def seconds(command: list[str], until_it_prints: bool = False) -> float:
    started = perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        process.stdout.read(1)
        printed = perf_counter()
        process.stdout.read()
    if process.returncode:
        sys.exit(f"{shlex.join(command)} failed.")
    return (printed if until_it_prints else perf_counter()) - started


def cells(command: list[str], until_it_prints: bool = False) -> list[str]:
    first, *again = (seconds(command, until_it_prints) for _ in range(1 + _REPEATS))
    return [f"{first:.2f}", spread(again, ".2f")]


def enlarged(source: Workspace, folder: Path, trials: int) -> Workspace:
    """A copy with a study `big` of so many trials, and a run for every fifty of them."""
    workspace = Workspace(shutil.copytree(source.root, folder, ignore=shutil.ignore_patterns(".venv")))
    write_runs(workspace, max(8, trials // 50), 1000)
    write_study(workspace, "big", trials)
    for model in workspace.runs.glob("run-?/model"):
        shutil.copytree(Registry(source).resolve(BEST), model, dirs_exist_ok=True)
    return workspace


def main(source: Workspace, text: Path, scratch: Path) -> None:
    small, large = (enlarged(source, scratch / str(trials), trials) for trials in (1000, 1000 * _LARGER))
    header("Command", "Input", "First, s", "Again, s", "Ten times the input: first, s", "Again, s")

    def both(name: str, size: str, first: list[str], second: list[str], until_it_prints: bool = False) -> None:
        commands = ([*CARD, *words, "--workspace", str(each.root)] for words, each in ((first, small), (second, large)))
        row(f"`{name}`", size, *(cell for command in commands for cell in cells(command, until_it_prints)))

    html = ["--html", str(scratch / "page.html")]
    for words in ["list"], ["show", "big"], ["promote", "big", "--alias", "other"], ["clean", "--dry-run"]:
        both(words[0], "1,000 trials, 20 runs", words, words)
    both("show --html", "1,000 trials", ["show", "big", *html], ["show", "big", *html])
    for name in "show", "promote":
        words = [name, Study.all(source)[0].name]
        both(name, "The demo's own study", words, words)
    texts = [scratch / f"{size}.txt" for size in (100_000, 100_000 * _LARGER)]
    for path in texts:
        path.write_bytes(text.read_bytes()[: int(path.stem)].rpartition(b"\n")[0])
    for words in ["prepare"], ["train", "--dry-run"], ["eval", BEST]:
        both(" ".join(words[:2]), "100 KB", [*words, str(texts[0])], [*words, str(texts[1])])
    words = ["generate", BEST, "--prompt", "def ", "decode.seed=1", "--max-tokens"]
    both("generate", "20 tokens, until it prints", [*words, "20"], [*words, "200"], until_it_prints=True)
    for name, health in ("serve", "/health"), ("dashboard", "/_stcore/health"):
        times = []
        for workspace in small, small, large, large:
            started = perf_counter()
            with running([*CARD, name, "--workspace", str(workspace.root)], health):
                times.append(f"{perf_counter() - started:.1f}")
        row(f"`{name}`", "1,000 trials, until it answers", *times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("text", type=Path, help="a text file of 1 MB or more")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(Workspace.at(args.workspace), args.text, Path(folder))
