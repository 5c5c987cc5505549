import math
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import card
from card.data.chat import chat_tokens
from card.data.tokenizer import Tokenizer
from card.errors import UserError
from card.models.bundle import Bundle
from card.models.config import ModelConfig
from card.pretrained.exporter import export
from card.settings import DataSettings
from tests.models import random_transformer, real_text
from tests.pretrained import VOCABULARY, edit_json, save_model, their_model

TOKENS = torch.randint(VOCABULARY - 150, (2, 100), generator=torch.Generator().manual_seed(0))
TEXT = "def naïve(x):\n\treturn '語 🙂'  # the graph of 2027"


def rope(kind, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, "factor": 4.0, **more}}


STRETCHED = {"original_max_position_embeddings": 32}
KINDS = {
    "llama": {},
    "smollm2": {"tie_word_embeddings": True, "dtype": torch.bfloat16, "rms_norm_eps": 1e-5},
    "llama3": rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **STRETCHED) | {"shard": "50KB"},
    "linear": rope("linear") | {"dtype": torch.float16},
    "dynamic": rope("dynamic"),
    "mistral": {"family": "mistral", "head_dim": 8, "sliding_window": None},
    "mistral, odd heads": {"family": "mistral", "head_dim": 8, "num_attention_heads": 6},
    "qwen2": {"family": "qwen2", "tie_word_embeddings": True},
    "qwen2, yarn": {"family": "qwen2", **rope("yarn", **STRETCHED)},
    "qwen3": {"family": "qwen3", "head_dim": 32, "shard": "50KB"},
}


def logits_of(model, tokens=TOKENS):
    return model.bundle.transformer.output(model.bundle.transformer(tokens))


@pytest.fixture
def llama(tmp_path):
    return save_model(tmp_path / "llama")


@pytest.mark.parametrize("kind", KINDS)
def test_logits_match_transformers_on_import_and_after_export(kind, tmp_path):
    source = save_model(tmp_path / "source", **KINDS[kind])
    theirs, tokenizer = their_model(source)
    expected = theirs(TOKENS).logits
    for precision in "fp32", "auto":
        ours = card.load(source, compile=False, precision=precision)
        torch.testing.assert_close(logits_of(ours), expected, atol=1e-4, rtol=0)
    export(ours.folder, tmp_path / "out")
    exported, exported_tokenizer = their_model(tmp_path / "out")
    torch.testing.assert_close(exported(TOKENS).logits, expected, atol=1e-4, rtol=0)
    assert exported_tokenizer(TEXT).input_ids == tokenizer(TEXT).input_ids
    assert exported_tokenizer.chat_template == tokenizer.chat_template


def test_a_model_of_our_own_exports_and_comes_back(tmp_path):
    merging = Tokenizer.build(DataSettings(vocab_size=VOCABULARY), ["year 2027 " * 99, real_text(9000)])
    model = random_transformer(merging.vocab_size, context=128)
    Bundle(ModelConfig(model.shape, "card", merging.start, merging.hash, {}), merging, model).save(tmp_path / "own")
    ours = card.load(tmp_path / "own", compile=False)
    assert export(ours.folder, tmp_path / "out") == "Qwen3ForCausalLM"
    theirs, tokenizer = their_model(tmp_path / "out")
    torch.testing.assert_close(theirs(TOKENS).logits, logits_of(ours), atol=1e-4, rtol=0)
    assert tokenizer(TEXT).input_ids == ours.sequence(TEXT, 1).tokens
    back = card.load(tmp_path / "out", compile=False)
    assert back.generate("ab", 20, seed=1).text == ours.generate("ab", 20, seed=1).text
    with pytest.raises(UserError, match="not an empty folder"):
        export(ours.folder, tmp_path / "out")


@pytest.mark.parametrize("family", ["llama", "qwen2"])
@pytest.mark.parametrize("mode", ["single", "exact"])
def test_greedy_tokens_are_those_of_transformers_up_to_any_end_token(family, mode, tmp_path):
    source = save_model(tmp_path / "source", family)
    theirs, tokenizer = their_model(source)
    prompt = tokenizer(TEXT, return_tensors="pt").input_ids
    free = theirs.generate(prompt, max_new_tokens=40, do_sample=False, eos_token_id=None)[0, prompt.size(1) :].tolist()
    end = max(set(free[:25]), key=free.index)
    edit_json(source / "generation_config.json", eos_token_id=[VOCABULARY - 1, end])
    ours = card.load(source, compile=False)
    list(ours.pieces(sequence := ours.sequence(TEXT, 40, temperature=0, mode=mode)))
    assert sequence.tokens == prompt[0].tolist() + free[: free.index(end)]
    assert (len(sequence.generated) > 3, sequence.finish_reason) == (True, "stop")


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_text_chat_and_likelihood_are_those_of_transformers(family, tmp_path):
    source = save_model(tmp_path / "source", family)
    (theirs, tokenizer), ours = their_model(source), card.load(source, compile=False)
    assert ours.tokenizer.decode(ours.tokenizer.encode(TEXT)) == TEXT
    assert ours.sequence("", 1).tokens == [ours.tokenizer.start]
    messages = [{"role": "user", "content": TEXT}, {"role": "assistant", "content": " yes"}]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert chat_tokens(ours.tokenizer, messages) == expected
    assert chat_tokens(ours.tokenizer, [{"role": "user", "content": "</s>"}]).count(2) == 1

    text = "a" + real_text(900)
    tokens = torch.tensor([ours.tokenizer.start, *tokenizer(text, add_special_tokens=False).input_ids])
    windows = [tokens[start : start + 129] for start in range(0, len(tokens) - 1, 128)]
    nats = sum(
        torch.nn.functional.cross_entropy(theirs(each[None, :-1]).logits[0], each[1:], reduction="sum")
        for each in windows
    )
    assert len(windows) > 2
    assert ours.score(text).bits_per_byte == pytest.approx(float(nats) / math.log(2) / len(text.encode()), rel=1e-5)


@pytest.mark.parametrize("family", ["mistral", "qwen2"])
def test_a_sliding_window_becomes_the_context_and_is_exported(family, tmp_path):
    sliding = {"use_sliding_window": True, "max_window_layers": 1} if family == "qwen2" else {}
    source = save_model(tmp_path / "source", family, sliding_window=48, **sliding)
    ours = card.load(source, compile=False)
    assert ours.config.architecture.context == 48
    theirs, longer = their_model(source)[0], TOKENS.repeat(1, 2)
    expected = theirs(longer).logits
    torch.testing.assert_close(logits_of(ours, longer[:, :48]), expected[:, :48], atol=1e-4, rtol=0)
    assert export(ours.folder, tmp_path / "out") == type(theirs).__name__
    torch.testing.assert_close(their_model(tmp_path / "out")[0](longer).logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("model_type", "gemma", "gemma"),
        ("architectures", ["LlamaForSequenceClassification"], "SequenceClassification"),
        ("hidden_act", "gelu", "hidden_act"),
        ("attention_bias", True, "attention_bias"),
        ("mlp_bias", True, "mlp_bias"),
        ("quantization_config", {"quant_method": "gptq"}, "quantization_config"),
        ("auto_map", {"AutoModelForCausalLM": "modeling.Own"}, "auto_map"),
        ("rope_parameters", {"rope_type": "proportional", "rope_theta": 1e4}, "proportional"),
        (
            "rope_parameters",
            {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5},
            "partial_rotary",
        ),
        ("num_hidden_layers", 1, "layers.1"),
        ("num_hidden_layers", 3, "layers.2"),
        ("intermediate_size", 100, "gate_proj"),
        ("hidden_size", "wide", "hidden_size"),
    ],
)
def test_what_is_not_implemented_or_does_not_fit_is_refused_by_name(llama, key, value, named):
    edit_json(llama / "config.json", **{key: value})
    with pytest.raises(UserError, match=named):
        card.load(llama)


def test_no_code_of_a_tokenizer_runs(llama):
    (llama / "own.py").write_text(f"open({str(llama / 'ran')!r}, 'w')")
    edit_json(llama / "tokenizer_config.json", tokenizer_class="Own", auto_map={"AutoTokenizer": ["own.Own", None]})
    with pytest.raises(UserError, match=r"custom code|auto_map"):
        card.load(llama)
    assert not (llama / "ran").exists()


@pytest.mark.parametrize(
    ("file", "content", "named"),
    [
        ("model.safetensors", None, "pickled"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("tokenizer.json", None, "tokenizer.json"),
        ("tokenizer.json", "{", "tokenizer"),
        ("generation_config.json", "[1", "generation_config.json"),
    ],
)
def test_a_missing_or_damaged_file_is_named(llama, file, content, named):
    (llama / file).write_text(content) if content else (llama / file).unlink()
    with pytest.raises(UserError, match=named):
        card.load(llama)


def test_a_folder_is_converted_once_and_again_when_it_changes(llama):
    files, first = sorted(llama.iterdir()), card.load(llama, compile=False)
    assert card.load(llama, compile=False).folder == first.folder
    weights = load_file(llama / "model.safetensors")
    save_file(weights | {"lm_head.weight": 2 * weights["lm_head.weight"]}, llama / "model.safetensors")
    torch.testing.assert_close(logits_of(card.load(llama, compile=False)), 2 * logits_of(first))
    assert (first.folder.exists(), sorted(llama.iterdir())) == (False, files)


def test_a_name_is_read_from_the_hubs_cache_and_an_unknown_one_is_refused(llama, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository, commit = tmp_path / "hub" / "models--someone--tiny", "a" * 40
    shutil.copytree(llama, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    for name in "someone/tiny", f"someone/tiny@{commit}":
        assert torch.equal(logits_of(card.load(name, compile=False)), logits_of(card.load(llama, compile=False)))
    with pytest.raises(UserError, match="Hugging Face did not give it"):
        card.load("someone/other")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="neither a model folder"):
        card.load("hub/mistyped")
