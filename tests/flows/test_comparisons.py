"""`card compare` on a real Ray, and the rivals through every other command."""

import json
import math
import shutil

import openai
import pytest

import card
from flows.comparing.experiment_file import SHIPPED, read_experiment, sized
from flows.config import load_config
from flows.workspace import Workspace
from flows.workspace.runs import Run
from tests.commands import SHORT, SMOKE, call, result, serving
from tests.models import real_text


@pytest.fixture
def inside(compared):
    return ["--workspace", compared.workspace]


def test_all_five_objectives_learn_on_equal_tokens(compared):
    standings = {each["contender"]: each for each in compared.result["rows"]}
    assert list(standings) == ["card", "ar", "mdlm", "bd3lm", "tracformer"]
    assert [name for name, each in standings.items() if each["bound"]] == ["mdlm", "bd3lm"]
    for name, each in standings.items():
        assert each["tokens"] == 40 * 16 * 32 and each["weights"] == pytest.approx(standings["ar"]["weights"], rel=0.1)
        scored = result("eval", each["run"], "sample", "--query", "0.25-0.75", "--workspace", compared.workspace)
        assert scored["bits_per_byte"] == pytest.approx(each["bits_per_byte"]) and scored["bound"] == each["bound"]
        assert scored["perplexity"] < 0.8 * 512 and scored["sees_right_side"] == (name in ("mdlm", "tracformer"))
        assert len(each["texts"]) == len(each["queries"]) == 1
    # With two blocks in a window, BD3LM reads half as many rows again, and has as many logits.
    assert standings["bd3lm"]["activation_bytes"] > 1.3 * standings["mdlm"]["activation_bytes"]
    modes = {(each["contender"], each["decode"]["mode"]) for each in compared.result["decoders"]}
    assert modes == {
        *((name, "single") for name in standings),
        *((name, "exact") for name in ("card", "ar")),
        *((name, "threshold") for name in ("card", "mdlm", "bd3lm")),
    }


def test_it_is_listed_shown_and_kept(compared, inside):
    assert result("list", *inside)["comparisons"] == [{"comparison": "five", "status": "finished", "contenders": 5}]
    assert result("show", "five", *inside) == compared.result
    lines = call("show", "five", *inside)[1].splitlines()
    assert ["≤" in next(line for line in lines if line.startswith(name)) for name in ("ar", "mdlm")] == [False, True]
    assert result("clean", "--dry-run", *inside)["removed"] == []


def test_more_seeds_train_only_what_is_new_and_seconds_are_shared_as_asked(compared, tmp_path):
    workspace = shutil.copytree(compared.workspace, tmp_path / "moved")
    (file := tmp_path / "mine.yaml").write_text(
        "contenders:\n  ar:\n  deep: {objective.name: ar, model: {layers: 4}}\n"
    )
    words = ["compare", "sample", "--experiment", file, *SHORT, "--workspace", workspace]
    first, more = (result(*words, "--name", "mine", *seeds)["rows"] for seeds in ([], ["--seeds", 2]))
    assert first[0]["run"] == "five-ar"
    for before, after in zip(first, more, strict=True):
        assert after["by_seed"]["train_seconds"][0] == before["train_seconds"]
        first_seed, second_seed = after["by_seed"]["bits_per_byte"]
        assert first_seed != second_seed and after["bits_per_byte"] == pytest.approx((first_seed + second_seed) / 2)
    result(*words, "--name", "timed", "--equal", "time", "train.max_seconds=1")
    for name in "ar", "deep":
        train = Run(Workspace(workspace), f"timed-{name}").plan.settings.train
        assert (train.max_seconds, train.tokens, train.steps) == (1, None, None)
    paced = result(*words, "--name", "paced", "train.max_seconds=1")["rows"]
    assert paced[0]["tokens"] == paced[1]["tokens"]
    assert "other contenders" in call(*words, "--name", "mine", "--query", "0-0.5")[2]
    assert "name of a comparison" in call("sweep", "sample", "--name", "mine", "--workspace", workspace)[2]


@pytest.mark.parametrize(
    ("words", "experiment", "cause"),
    [
        (["--objectives", "card,gpt"], None, "No contender has the objective 'gpt'"),
        (["--equal", "time"], None, "needs a budget in seconds"),
        (["objective.name=ar"], None, "--objectives"),
        (["--objectives", "ar", "objective.block_size=4"], None, "no effect"),
        (["--query", "half"], None, "not a query"),
        (["--experiment", "ablation"], None, "ablations"),
        ([], "contenders:", "no contenders"),
        ([], "contenders: [ar]", "must be a mapping"),
        ([], "contender: {ar: }", "contenders"),
        ([], "contenders: {a: {data.vocab_size: 300}}", "same for all"),
        ([], "contenders: {mdlm: {objective.decay: 0.1}}", "no effect on mdlm"),
        ([], "contenders: {a: {model.width: 30}}", "For the contender a"),
        ([], "contenders: {mdml: , ar: }", "Did you mean mdlm"),
        ([], "contenders: {../a: }", "cannot name"),
        ([], "contenders: {ar: }\ndecoders: [{decode.mode: ancestral}]", "exact likelihood"),
    ],
)
def test_what_cannot_be_compared_is_refused_before_anything_is_written(text_file, tmp_path, words, experiment, cause):
    if experiment is not None:
        (file := tmp_path / "e.yaml").write_text(experiment)
        words = ["--experiment", file]
    status, _, said = call("compare", text_file, *SMOKE, *words, "--workspace", tmp_path / "new")
    assert status == 2 and cause in said and not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_experiment_fits_the_default_preset(name):
    experiment, defaults = read_experiment(name)
    settings = load_config("demo", None, [], defaults=defaults).settings
    trainings = [settings.changed(own) for own in sized(experiment, settings).contenders.values()]
    assert len(set(trainings)) == len(trainings) > 1


def test_a_rival_is_swept_and_promoted(compared, tmp_path):
    inside = ["--workspace", shutil.copytree(compared.workspace, tmp_path / "moved")]
    study = result("sweep", "sample", "objective.name=bd3lm", *SHORT, "sweep.head_share=0", "--name", "blocks", *inside)
    assert study["front"] and study["baselines"]
    result("promote", "blocks", "--allow-repetition", *inside)
    assert result("generate", "best", "--max-tokens", 12, "decode.seed=1", *inside)["forwards"] <= 12


@pytest.mark.parametrize("name", ["mdlm", "bd3lm", "tracformer"])
def test_a_rival_is_timed_and_refuses_what_only_a_causal_model_can_do(inside, tmp_path, name):
    rows = result("bench", f"five-{name}", "--seconds", 0.1, "decode.compile=false", *inside)["rows"]
    assert all(math.isfinite(row["bits_per_byte"]) and row["bound"] == (row["mode"] == "ancestral") for row in rows)
    for words in ["adapt", "sample"], ["export", tmp_path / "out"], ["generate", "decode.mode=exact"]:
        status, _, said = call(words[0], f"five-{name}", *words[1:], *inside)
        assert status == 2 and name in said


def test_the_command_and_the_endpoint_fill_a_gap_as_python_does(compared, inside):
    models = {name: Run(Workspace(compared.workspace), f"five-{name}").model for name in ("mdlm", "tracformer")}
    with serving(["serve", "five-mdlm", "five-tracformer", "five-card", *inside], "/health") as (address, _):
        client = openai.OpenAI(base_url=f"{address}/v1", api_key="none", max_retries=0)
        assert [each.infills for each in client.models.list()] == [True, True, False]
        asked = {"prompt": "def f(", "suffix": "):\n    return", "max_tokens": 6, "seed": 3, "temperature": 0.8}
        for name, folder in models.items():
            wanted = card.load(folder).infill(text := "def f([[6]]):\n    return", seed=3)
            assert result("infill", f"five-{name}", "--text", text, "decode.seed=3", *inside)["text"] == wanted.text
            reply = client.completions.create(model=f"five-{name}", **asked)
            assert (reply.choices[0].text, reply.usage.completion_tokens) == (wanted.fills[0], 6)
            chunks = client.completions.create(model=f"five-{name}", stream=True, **asked)
            assert "".join(chunk.choices[0].text for chunk in chunks) == wanted.fills[0]
            with pytest.raises(openai.BadRequestError, match="context of 32"):
                client.completions.create(model=f"five-{name}", **asked | {"max_tokens": 31})
        with pytest.raises(openai.BadRequestError, match="mdlm or tracformer"):
            client.completions.create(model="five-card", **asked)


def test_last_word_accuracy_counts_what_greedy_decoding_gets_right(compared, inside, tmp_path):
    model = card.load(Workspace(compared.workspace).runs / "five-ar/model")
    likeliest = {
        prompt: model.generate(prompt, 1, temperature=0).text for prompt in ("of", "is a", "in the", "if", "The")
    }
    right = [prompt + word for prompt, word in likeliest.items() if word.startswith(" ") and word.strip()]
    (file := tmp_path / "words.jsonl").write_text("\n".join(json.dumps({"text": t}) for t in [*right, "of the zqxj"]))
    found = result("eval", "five-ar", file, "--last-word", *inside)
    assert right and (found["passages"], found["accuracy"]) == (len(right) + 1, len(right) / (len(right) + 1))


def test_infills_and_samples_are_judged(inside, tiny_judge, tmp_path):
    judges = ["--bertscore-model", tiny_judge, "--mauve-model", tiny_judge, "--samples", 12]
    (text := tmp_path / "a.txt").write_text(real_text()[:9000])
    found = result("eval", "five-tracformer", text, "--metrics", "bleu,bertscore,mauve", *judges, *inside)
    assert (found["infills"], found["samples"]) == (12, 12)
    assert 0 <= found["bleu"] < 50 and 0 < found["bertscore"] < 1 and 0 < found["mauve"] <= 1
    assert "cannot see the right side" in call("eval", "five-ar", "sample", "--metrics", "bleu", *inside)[2]
