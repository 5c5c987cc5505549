"""A workspace of made-up records, in the real formats, for timing the dashboard. Its figures mean nothing."""

import json
import math
import random
import shutil
from dataclasses import asdict, replace

from card.records import FORMAT
from card.settings import Settings
from card.training.metrics_log import Progress
from flows.config import Config
from flows.sweeping.spaces import read_space, study_space
from flows.workspace import Workspace
from flows.workspace.jobs import Plan
from flows.workspace.runs import Run
from flows.workspace.studies import Study
from sweeps.trial import DECODING, TRAINING, Decoded, Params, Quality, Samples, Scores, Timing, Trained, Trial

_PLAN = Plan(Settings().with_budget(steps=1), "corpora/synthetic/000000000000", "0")
_PASSAGES, _ROUNDS, _CHECKPOINTS, _DISTINCT_CURVES = 18, 16, 8, 4


def write_study(workspace: Workspace, name: str, trials: int) -> Study:
    """A fifth of its trials are short trainings."""
    chance, study = random.Random(0), Study(workspace, name)
    space = study_space(read_space("all"), Config(_PLAN.settings, {}), "card", trains=True)
    trainings = [_training(number, chance) for number in range(trials // 5)]
    kept = [trial.params for trial in trainings[:_CHECKPOINTS]]
    decodings = [_decoding(number, number - len(trainings), kept, chance) for number in range(len(trainings), trials)]
    with study.claimed(replace(_PLAN, space=asdict(space)), "synthetic"):
        lines = (json.dumps({"format": FORMAT, "trial": asdict(trial)}) + "\n" for trial in (*trainings, *decodings))
        (study.folder / "trials.jsonl").write_text("".join(lines))
        study.finish({})
    return study


def write_runs(workspace: Workspace, count: int, steps: int) -> None:
    """With a line of metrics for every step."""
    chance, runs = random.Random(0), [Run(workspace, f"run-{number}") for number in range(count)]
    for number, run in enumerate(runs):
        with run.claimed(replace(_PLAN, settings=Settings().changed({"train.steps": steps, "train.seed": number}))):
            if number < _DISTINCT_CURVES:
                for step in range(1, steps + 1):
                    loss = 2 + number / 10 + 5 / step**0.3 + chance.gauss(0, 0.03)
                    run.metrics.append(Progress(step, steps, 2048 * step, step / 4, loss, chance.gauss(8192, 200)))
            else:
                shutil.copyfile(runs[number % _DISTINCT_CURVES].metrics.path, run.metrics.path)
            run.model.mkdir()
            run.finish({"steps": steps, "bits_per_byte": 1.5 + chance.random() / 10})


def _quality(bits: float, chance: random.Random) -> Quality:
    nats = [round(2000 * math.log(2) * bits * chance.gauss(1, 0.01), 4) for _ in range(_PASSAGES)]
    return Quality(nats, [2000] * _PASSAGES)


def _training(number: int, chance: random.Random) -> Trial:
    window, decay, smoothing = 8 ** chance.random(), chance.uniform(0.05, 0.95), 10 ** chance.uniform(-1, 1)
    params: Params = {"objective.recipe": "paper", "objective.tail_factor": window}
    params |= {"objective.decay": decay, "objective.smoothing": smoothing}
    bits = 2 + 0.02 * window + 0.2 * (decay - 0.5) ** 2 + 0.005 * smoothing
    scores = Scores(_quality(bits, chance), _quality(3 - 0.03 * window, chance))
    return Trial(
        number, TRAINING, params, False, Trained(f"short-{number}", 1, scores, None if number % 5 == 4 else scores)
    )


def _decoding(number: int, place: int, kept: list[Params], chance: random.Random) -> Trial:
    threshold, size, steps = chance.uniform(0.1, 1), round(2 ** chance.uniform(1, 5)), round(32 ** chance.random())
    decode: Params = {"mode": "threshold", "threshold": threshold, "block_size": size, "max_steps": steps}
    per_pass = max(size / steps, 1 + (1 - threshold) * math.log(size))
    if place < 2:
        decode, per_pass = {"mode": ("single", "exact")[place]}, 1 + place
    params, trained = {f"decode.{key}": value for key, value in decode.items()}, kept[place % len(kept)]
    if place % 100 == 99:
        return Trial(number, DECODING, params, error="Its process died, perhaps for lack of memory.")
    bits = 1.5 + 0.01 * trained["objective.tail_factor"] + 0.3 * math.log(per_pass) * (place > 1)
    speed = per_pass**0.6 * (1 if place < 2 else chance.uniform(0.5, 1))
    timing = Timing(
        "synthetic", 1, [round(speed * chance.gauss(1, 0.05), 4) for _ in range(_ROUNDS)], 1, 6000, per_pass, 1
    )
    samples = Samples(["a made-up sample " * 18] * 3, 2.5, 6, 0.01, 6, 0.02, 2.5)
    found = Decoded(
        f"results/runs/run-{place % len(kept)}/model", "card", trained, decode, _quality(bits, chance), timing, samples
    )
    return Trial(number, DECODING, params, False, found)
