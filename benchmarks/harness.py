"""lm-evaluation-harness through the endpoint, checked against `score`. Needs `pip install 'lm-eval[api]'`.

The tasks are LAMBADA, and a choice between each passage's last word and those of the next three passages.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

from benchmarks.servers import endpoint
from benchmarks.tables import header, row
from card.language_model import LanguageModel

_CHOICES = 4


def write_tasks(lambada: Path, folder: Path, questions: int) -> list[str]:
    passages = [json.loads(line)["text"].rsplit(" ", 1) for line in lambada.read_text().splitlines()]
    asked = [
        {"context": passages[first][0], "words": [word for _, word in passages[first : first + _CHOICES]]}
        for first in range(questions)
    ]
    (choices := folder / "choices.jsonl").write_text("\n".join(map(json.dumps, asked)))
    tasks: dict[str, dict[str, Any]] = {
        "last_word": {
            "dataset_kwargs": {"data_files": {"test": str(lambada)}},
            "output_type": "loglikelihood",
            "doc_to_text": "{{text.rsplit(' ', 1)[0]}}",
            "doc_to_target": "{{' ' + text.rsplit(' ', 1)[1]}}",
        },
        "word_choice": {
            "dataset_kwargs": {"data_files": {"test": str(choices)}},
            "output_type": "multiple_choice",
            "doc_to_text": "context",
            "doc_to_choice": "words",
            "doc_to_target": 0,
        },
    }
    for name, task in tasks.items():
        common = {"task": name, "dataset_path": "json", "test_split": "test", "metric_list": [{"metric": "acc"}]}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(task | common))
    return list(tasks)


def gaps(model: LanguageModel, samples: list[dict[str, Any]], longest: int) -> list[float]:
    """Between the harness's log-likelihoods and ours, for the requests that it did not have to cut."""
    found = []
    for sample in samples:
        for request, (theirs, _) in zip(sample["arguments"].values(), sample["filtered_resps"], strict=True):
            context, whole = request["arg_0"].rstrip(), request["arg_0"] + request["arg_1"]
            if len(model.tokenizer.encode(whole)) < longest:
                found.append(
                    abs(model.score(whole).log_likelihood - model.score(context).log_likelihood - float(theirs))
                )
    return found


def main(folder: Path, lambada: Path, questions: int) -> None:
    model = LanguageModel(folder, compile=False)
    longest = model.config.architecture.context - 1
    header("Task", "Passages", "Seconds", "Accuracy", "Log-likelihoods compared", "Largest gap, nats")
    with tempfile.TemporaryDirectory() as scratch, endpoint(folder) as address:
        for task in write_tasks(lambada, Path(scratch), questions):
            command = [sys.executable, "-m", "lm_eval", "--model", "local-completions", "--batch_size", "32"]
            command += ["--model_args", f"model={folder},base_url={address}/v1/completions,max_length={longest}"]
            command += ["--tasks", task, "--include_path", scratch, "--log_samples", "--output_path", scratch]
            started = time.perf_counter()
            subprocess.run(command, stdout=sys.stderr, check=True)
            seconds, (log,) = time.perf_counter() - started, Path(scratch).rglob(f"samples_{task}_*.jsonl")
            samples = [json.loads(line) for line in log.read_text().split("\n") if line]
            accuracy, found = sum(each["acc"] for each in samples) / len(samples), gaps(model, samples, longest)
            row(task, len(samples), f"{seconds:.0f}", f"{accuracy:.1%}", len(found), f"{max(found):.1g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model's folder")
    parser.add_argument("lambada", type=Path, help="LAMBADA's test set, as JSON Lines with the field `text`")
    parser.add_argument("--questions", type=int, default=500, help="for the multiple-choice task")
    args = parser.parse_args()
    main(args.model.resolve(), args.lambada.resolve(), args.questions)
