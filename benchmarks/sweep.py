"""`card sweep` against plain Ray Tune with Optuna, what the platform adds to a trial, and a noisy neighbour."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from subprocess import PIPE, STDOUT

from benchmarks.tables import header, row, spread
from flows import cluster
from flows.config import load_config
from flows.prepare import prepare
from flows.train import plan_for
from flows.workspace import Workspace
from flows.workspace.runs import Run
from flows.workspace.studies import Study
from sweeps import selection
from sweeps.trial import DECODING, TRAINING

# The fixed reference point: a uniform guess at a demo-sized vocabulary is near 4 bits/byte, and no speed at all.
WORST_BITS_PER_BYTE = 4.0
# When a trial ended, its bits per byte, and its bytes per second.
Point = tuple[float, float, float]


def hypervolume(points: list[Point]) -> float:
    area, fastest = 0.0, 0.0
    for _, quality, speed in sorted(points, key=lambda point: point[1]):
        area += max(0, WORST_BITS_PER_BYTE - quality) * max(0, speed - fastest)
        fastest = max(fastest, speed)
    return area


def time_to_reach(points: list[Point], area: float) -> float | None:
    return next(
        (ended for ended, *_ in sorted(points) if hypervolume([p for p in points if p[0] <= ended]) >= area), None
    )


def card_sweep(workspace: Workspace, name: str, *words: object, until: str | None = None) -> Study:
    """With `until`, the study is killed when it says that."""
    command = [sys.executable, "-m", "flows.cli", "sweep", *map(str, words), "--name", name, "--preset", "demo"]
    with subprocess.Popen([*command, "--workspace", str(workspace.root)], stdout=PIPE, stderr=STDOUT, text=True) as run:
        for line in run.stdout or []:
            print(line, end="", file=sys.stderr)
            if until and until in line:
                run.kill()
    return Study(workspace, name)


def first_points(study: Study) -> list[Point]:
    """Each decoding trial as it was measured when it ended, before any finalist was timed again."""
    lines = [json.loads(line) for line in (study.folder / "trials.jsonl").read_text().splitlines()]
    first = {line["trial"]["number"]: line["trial"]["outcome"] for line in lines if "trial" in line}
    return [
        (
            t.ended,
            t.decoded.bits_per_byte,
            first[t.number]["timing"]["raw_tokens_per_second"] * t.decoded.samples.bytes_per_token,
        )
        for t in selection.decoded(study.trials())
    ]


def added_seconds(study: Study, stage: str) -> float:
    """The median time between two trials' ends, less the second one's own training, scoring and timing."""
    trials = [trial for trial in study.trials() if trial.stage == stage]
    return median(second.ended - first.ended - second.seconds for first, second in pairwise(trials))


def race(args: argparse.Namespace) -> None:
    """Both start from a prepared corpus and a compiled decoder, with no finished run to reuse."""
    header(
        "Seed",
        "Plain, s",
        "Ours to 95%, s",
        "Share",
        "Our final hypervolume",
        "Our whole search, s",
        "Shortest training, s",
        "Added to a training, s",
        "To a decoding trial, s",
    )
    for seed in range(args.seeds):
        overrides = [f"train.steps={args.steps}", f"train.seed={seed}"]
        with tempfile.TemporaryDirectory() as folder:
            workspace, config = Workspace(Path(folder)), load_config("demo", None, overrides)
            corpus = prepare(workspace, [args.text] * bool(args.text), config)
            started = time.time()
            # The baseline and the finalists' second timing come after the search, and add nothing to its front.
            study = card_sweep(
                workspace, "ours", corpus.label, *overrides, until="Training the autoregressive baseline"
            )
            ours, whole = (
                [(ended - started, bits, speed) for ended, bits, speed in first_points(study)],
                time.time() - started,
            )
            started = time.time()
            with cluster.connected():
                from benchmarks.plain_sweep import plain_sweep

                plain = plain_sweep(
                    Study(workspace, "plain"), plan_for(workspace, config.settings, corpus), args.trials, seed
                )
            print(
                "The plain trials:", *(f"{q:.3f} bits/byte at {s:,.0f} bytes/s" for _, q, s in plain), file=sys.stderr
            )
            seconds, reached = max(plain)[0] - started, time_to_reach(ours, 0.95 * hypervolume(plain))
            trainings = [
                run.finished_result["train_seconds"]
                for run in Run.all(workspace)
                if not run.plan.study and not run.plan.base
            ]
            outcome = (f"{reached:.0f}", f"{reached / seconds:.2f}") if reached else ("never", "")
            added = (f"{added_seconds(study, stage):.2f}" for stage in (TRAINING, DECODING))
            row(
                seed,
                f"{seconds:.0f}",
                *outcome,
                f"{hypervolume(ours) / hypervolume(plain):.2f}×",
                f"{whole:.0f}",
                f"{min(trainings):.0f}",
                *added,
            )


def neighbour(args: argparse.Namespace) -> None:
    header("Beside", "Reference, tokens/s", "Promoted", "Tied with it", "Speed-up of K 32, 8 steps", "Its bits/byte")
    with tempfile.TemporaryDirectory() as folder:
        for name in "nothing", "a-busy-process":
            # It streams memory, so it takes a core and also the cache that the decoder's weights live in.
            script = "import numpy\nx = numpy.ones(2**24)\nwhile True: x += 1" if name != "nothing" else ""
            process = subprocess.Popen([sys.executable, "-c", script])
            try:
                trials = card_sweep(
                    Workspace(Path(folder)), name, *[args.text] * bool(args.text), "--model", args.model
                ).trials()
            finally:
                process.kill()
            rule, forced = selection.Rule(), next(t.decoded for t in trials if t.label.endswith("K 32 steps 8"))
            rates = [trial.decoded.timing.reference_tokens_per_second for trial in trials]
            ties = ", ".join(trial.label for trial in rule.ties(trials))
            quality = f"{forced.bits_per_byte / rule.choose(trials).decoded.bits_per_byte - 1:+.0%}"
            row(name, spread(rates, ",.0f"), rule.choose(trials).label, ties, f"{forced.timing.speedup:.2f}×", quality)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["race", "neighbour"])
    parser.add_argument("--text", help="default: the default text")
    parser.add_argument("--model", type=Path, help="for `neighbour`: a model's folder")
    parser.add_argument("--steps", type=int, default=180, help="for `race`: enough for a training to take 30 s")
    parser.add_argument("--trials", type=int, default=8, help="for `race`: of the plain set-up")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    {"race": race, "neighbour": neighbour}[args.measure](args)
