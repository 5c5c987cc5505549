"""A model from `transformers`, through every command."""

import json
import shutil
from pathlib import Path

import openai
import pytest
import torch

import card
from card.models.linear import has_fbgemm
from flows.workspace import Workspace
from flows.workspace.studies import Study
from tests.commands import SMOKE, call, fetch, result, serving
from tests.pretrained import VOCABULARY, edit_json, save_model, their_model

HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture
def source(tmp_path):
    return save_model(tmp_path / "my qwen", "qwen2", torch.bfloat16, tie_word_embeddings=True)


@pytest.fixture
def here(tmp_path):
    return ["--workspace", tmp_path / "work"]


def greedy(source, tokens, count):
    theirs, tokenizer = their_model(source)
    made = theirs.generate(torch.tensor([tokens]), max_new_tokens=count, do_sample=False)[0, len(tokens) :]
    return made.tolist(), tokenizer.decode(made, skip_special_tokens=True)


def test_commands_that_only_read_leave_no_workspace(source, here, text_file, tmp_path):
    made = result("generate", source, "--prompt", "def f", "--max-tokens", 12, "decode.temperature=0", *here)
    assert made["text"] == greedy(source, their_model(source)[1]("def f").input_ids, 12)[1]
    whole, short = (result("eval", source, text_file, *more, *here) for more in ([], ["model.context=16"]))
    assert (whole["window"], short["window"], whole["bytes"]) == (128, 16, text_file.stat().st_size)
    assert whole["bits_per_byte"] != short["bits_per_byte"]
    assert result("export", source, tmp_path / "out", *here)["model"] == str(tmp_path / "out")
    assert not here[1].exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("eval SOURCE TEXT model.context=4096", "at most 128"),
        ("eval SOURCE TEXT model.width=64", "no effect"),
        ("generate SOURCE decode.threshold=0.5", "train.init"),
        ("generate someone/absent", "Hugging Face did not give it"),
        ("train TEXT train.init=SOURCE model.layers=3", "model.layers has no effect"),
        ("train TEXT train.init=absent", "not a model folder"),
        ("adapt SOURCE TEXT train.init=SOURCE", "no effect"),
        ("export SOURCE SOURCE", "not an empty folder"),
    ],
)
def test_mistakes_are_named(source, here, text_file, words, cause):
    typed = [word.replace("SOURCE", str(source)).replace("TEXT", str(text_file)) for word in words.split()]
    status, _, message = call(*typed, *here)
    assert (status, cause in message, here[1].exists()) == (2, True, False), message


@pytest.mark.usefixtures("shared_ray")
class TestWithRay:
    @pytest.mark.skipif(not has_fbgemm(), reason="this CPU has no fbgemm")
    def test_it_is_adapted_swept_over_precisions_and_promoted(self, source, here, text_file):
        edit_json(source / "config.json", max_position_embeddings=40)
        before = card.load(source).generate("def ", 30, seed=1, mode="single").text
        adapted = result("adapt", source, text_file, *SMOKE, "--name", "fast", *here)
        shutil.rmtree(source)
        assert card.load(adapted["model"]).generate("def ", 30, seed=1, drafts="head").text == before

        result(
            "sweep", text_file, "--model", "fast", "--space", "precision", "--trials", 5, *SMOKE, "--name", "s", *here
        )
        trials = {each.decoded.decode["precision"]: each for each in Study(Workspace(here[1]), "s").trials()}
        full, rounded = (trials[each].decoded.bits_per_byte for each in ("fp32", "int8"))
        assert 1e-6 < abs(rounded / full - 1) < 0.02
        result("promote", "s", "--trial", trials["int8"].number, *here)
        result("clean", *here)
        assert result("eval", "best", text_file, *here)["precision"] == "int8"

    def test_training_goes_on_from_it_and_teaches_it_masks(self, source, here, text_file, tmp_path):
        before = result("eval", source, text_file, *here)["bits_per_byte"]
        words = ["train", text_file, f"train.init={source}", *SMOKE, "objective.tail_factor=2", "model.context=64"]
        barely = result(*words, "train.steps=1", "train.learning_rate=1e-6", *here)
        assert result("eval", barely["run"], text_file, *here)["bits_per_byte"] == pytest.approx(before, rel=1e-3)
        trained = result(*words, *here)
        assert result("eval", trained["run"], text_file, *here)["bits_per_byte"] < 0.95 * before
        assert json.loads(Path(trained["model"], "config.json").read_text())["architecture"]["context"] == 128
        made = result("generate", trained["run"], "decode.max_steps=1", "decode.seed=0", "--max-tokens", 16, *here)
        assert made["forwards"] == 1
        result("export", trained["run"], tmp_path / "out", *here)
        assert their_model(tmp_path / "out")[0].lm_head.out_features == VOCABULARY


def test_the_endpoint_chats_and_completes_as_transformers_does(source, here, finished_run):
    tokenizer = their_model(source)[1]
    prompt = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True)["input_ids"]
    free, _ = greedy(source, prompt, 20)
    end = max(set(free), key=free.index)
    edit_json(source / "generation_config.json", eos_token_id=[2, end])
    with serving(["serve", source, "decode.compile=false", "decode.precision=fp32", *here], "/health") as (address, _):
        client = openai.OpenAI(base_url=f"{address}/v1", api_key="unused", max_retries=0)
        chat = client.chat.completions.create(model=str(source), messages=HELLO, temperature=0, logprobs=True)
        echo = client.completions.create(model=str(source), prompt="def path", max_tokens=0, echo=True, logprobs=0)
        counted = json.loads(fetch(f"{address}/tokenize", {"prompt": "def path"})[2])
    kept, (choice,) = free[: free.index(end)], chat.choices
    assert (choice.message.content, choice.finish_reason) == (tokenizer.decode(kept, skip_special_tokens=True), "stop")
    assert (chat.usage.prompt_tokens, len(choice.logprobs.content)) == (len(prompt), len(kept))
    assert counted["tokens"] == tokenizer("def path").input_ids
    rated = echo.choices[0].logprobs
    assert ("".join(rated.tokens), rated.token_logprobs[0]) == ("def path", None)
    assert rated.text_offset[:2] == [0, len(rated.tokens[0])]
