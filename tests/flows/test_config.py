import pytest

from card.errors import UserError
from card.models.config import Architecture
from card.presets import PRESETS
from flows.config import load_config


def settings(*overrides, preset="demo", file=None):
    return load_config(preset, file, overrides).settings


@pytest.mark.parametrize(("preset", "millions"), [("demo", 1), ("small", 10), ("base", 110), ("large", 1000)])
def test_presets_have_their_stated_sizes(preset, millions):
    chosen = settings(preset=preset)
    shape = Architecture.of(chosen.model, chosen.data.vocab_size)
    assert (shape.layers * shape.block_weights + 2 * shape.vocab_size * shape.width) / 1e6 == pytest.approx(
        millions, rel=0.15
    )


@pytest.mark.parametrize("preset", PRESETS)
def test_a_given_budget_replaces_the_presets(preset):
    train = settings("train.tokens=1e6", preset=preset).train
    assert (train.steps, train.tokens, train.epochs, train.max_seconds) == (None, 1_000_000, None, None)


def test_a_setting_brings_the_mode_or_recipe_that_it_needs():
    assert settings("objective.tail_factor=2").objective.recipe == "paper"
    assert settings("objective.branches=4").objective.recipe == "branch"
    assert settings("decode.threshold=0.5").decode.mode == "threshold"
    assert settings("decode.threshold=0.5", "decode.mode=single").decode.mode == "single"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_overrides_beat_the_file_which_beats_the_preset(tmp_path, encoding):
    (file := tmp_path / "a.yaml").write_bytes(
        "train:\r\n  seed:\xa03\r\n  learning_rate: 1e-3\r\nmodel.layers: 7\r\ndecode:\r\n".encode(encoding)
    )
    chosen = settings("train.seed=4", preset="smoke", file=file)
    assert (chosen.train.seed, chosen.train.learning_rate, chosen.model.layers, chosen.model.width) == (4, 0.001, 7, 32)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("objective.tail_facter=2", "Did you mean objective.tail_factor?"),
        ("trian.steps=2", "Did you mean train.steps?"),
        ("steps=2", "Did you mean train.steps?"),
        ("objective.lambda=2", "Did you mean objective.tail_factor?"),
        ("objective.tail_factor=0.5", "at least 1"),
        ("objective.decay=.nan", "at least 0 and at most 1"),
        ("objective.tail_factor=inf", "at least 1"),
        ("decode.threshold=0,9", "must be a number"),
        ("train.steps=1.5", "whole number"),
        ("train.steps=[1]", "whole number"),
        ("train.batch_size=", "whole number"),
        ("objective.name=gpt", "one of card, ar"),
        ("model.heads=3", "multiple"),
        ("data.tokenizer=${oc.env:HOME}", "must be a word"),
    ],
)
def test_a_bad_setting_gets_its_cause_and_fix(override, message):
    with pytest.raises(UserError) as refusal:
        settings(override)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("train:\n  seed: 1\n  seed: 2\n", "duplicate key"),
        ("train:\n\tseed: 1\n", "line 2"),
        ("train.seed=1\n", "key: value"),
        ("trian:\n  seed: 1\n", "Did you mean train?"),
        ("[" * 5000, "not valid YAML"),
    ],
)
def test_a_bad_file_gets_its_cause(tmp_path, content, message):
    (file := tmp_path / "a.yaml").write_text(content)
    with pytest.raises(UserError) as refusal:
        settings(file=file)
    assert message in str(refusal.value)
