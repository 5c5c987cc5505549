import random
from itertools import product

import optuna
import pytest

from card.errors import UserError
from flows.config import load_config
from flows.sweeping.spaces import PAPER, read_space, study_space
from sweeps.importance import importances
from sweeps.optuna_records import new_study
from sweeps.search import Stage, _Searcher
from sweeps.space import identity
from sweeps.space_file import SHIPPED
from sweeps.trial import DECODING, TRAINING, Trial
from tests.trials import decoding


@pytest.fixture
def space_of(tmp_path):
    def read(text, *overrides):
        (path := tmp_path / "space.yaml").write_text(text)
        return study_space(read_space(str(path)), load_config("demo", None, overrides), "card", trains=True)

    return read


class Memory:
    def __init__(self):
        self.stored = []

    def trials(self):
        return self.stored


def proposed(space, trials, stage=DECODING, store=None):
    """The points that a search would try, if every one failed."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    store = store or Memory()
    searcher = _Searcher(Stage(stage, space.of_stage(stage), None, trials, {}), store, new_study(stage), 0, print)
    fresh = list(iter(lambda: searcher.suggest("id"), searcher.FINISHED))
    store.stored += [Trial(len(store.stored) + n, stage, params, error="x") for n, params in enumerate(fresh)]
    return fresh


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_spaces_try_the_papers_settings_and_the_lossless_modes(space_of, name):
    space = space_of(f"include: {name}")
    assert (PAPER in proposed(space, 3, TRAINING)) == (name not in ("decoding", "precision"))
    assert proposed(space, 3)[:2] == [{"decode.mode": "single"}, {"decode.mode": "exact"}]


def test_a_setting_is_drawn_only_where_it_has_an_effect(space_of):
    space = space_of("""
search:
  decode.threshold: {range: [0, 1]}
  decode.max_steps: {integer: [2, 8], step: 2, when: {decode.block_size: 16}}
  decode:
    block_size: {choice: [4, 16]}
    draft_length: {range: [1, 8]}
""")
    points = proposed(space, 40)[2:]
    assert {tuple(sorted(key[7:] for key in point)) for point in points} == {
        ("draft_length", "mode"),
        ("block_size", "mode", "threshold"),
        ("block_size", "max_steps", "mode", "threshold"),
    }
    assert all(map(space.of_stage(DECODING).contains, points))
    assert all(("decode.threshold" in point) == (point["decode.mode"] == "threshold") for point in points)
    assert all(0 < point.get("decode.threshold", 0.5) < 1 for point in points)
    assert {point.get("decode.max_steps") for point in points} <= {None, 2, 4, 6, 8}
    assert {type(point.get("decode.draft_length", 1)) for point in points} == {int}


def test_a_grid_is_covered_once_however_few_trials_are_asked_for(space_of):
    space = space_of("search: {decode.block_size: {grid: [2, 4]}, decode.drafts: {grid: [copy, head]}, "
                     "decode.threshold: {grid: [0.3, 0.6]}, decode.mode: {grid: [exact, threshold]}}")  # fmt: skip
    store = Memory()
    assert len(proposed(space, 2, store=store)) == 2 + 2 + 4
    assert proposed(space, 50, store=store) == []


def test_an_extended_search_repeats_nothing(space_of):
    space, store = space_of("include: decoding"), Memory()
    assert [len(proposed(space, trials, store=store)) for trials in (3, 30, 30)] == [3, 27, 0]
    assert len({identity(trial.params) for trial in store.stored}) == 30


def test_a_given_setting_is_not_searched(space_of):
    points = proposed(space_of("include: all", "objective.decay=0.2"), 5, TRAINING)
    assert [point["objective.decay"] for point in points] == [0.2] * 5
    assert proposed(space_of("include: all", "objective.recipe=branch"), 5, TRAINING) == [
        {"objective.recipe": "branch"}
    ]
    assert proposed(space_of("include: all", "decode.mode=exact"), 5) == [{"decode.mode": "exact"}]


@pytest.mark.parametrize("seed", range(5))
def test_a_setting_without_effect_gets_little_credit_even_in_a_small_study(space_of, seed):
    space, chance = space_of("include: decoding").of_stage(DECODING), random.Random(seed)
    trials = []
    for number, (size, steps) in enumerate([*product((4, 8, 16, 32), (1, 2, 3, 4))]):
        point = {"decode.block_size": size, "decode.max_steps": steps}
        point |= {"decode.threshold": chance.random()} if steps > 1 else {}
        trials.append(Trial(number, DECODING, point, outcome=decoding(0, 3 - steps / size, size / steps).outcome))
    assert max(shares["decode.threshold"] for shares in importances(DECODING, space, trials).values()) < 0.1


def test_an_included_point_gives_way_to_the_files_own_values(space_of):
    space = space_of("{include: decoding, search: {decode.block_size: {grid: [4, 8]}}}")
    assert {point.get("decode.block_size") for point in space.always} == {None, 4, 8}


def test_importances_find_the_setting_that_matters(space_of):
    space = space_of("include: decoding").of_stage(DECODING)
    trials = [
        Trial(
            n, DECODING, point, outcome=decoding(n, 2 - point["decode.threshold"], point["decode.block_size"]).outcome
        )
        for n, point in enumerate(each for each in proposed(space, 70) if "decode.threshold" in each)
    ]
    found = importances(DECODING, space, trials)
    assert [max(shares, key=shares.get) for shares in found.values()] == ["decode.threshold", "decode.block_size"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{}", "empty"),
        ("serch: {}", "Did you mean search?"),
        ("decode.threshold: {range: [0, 1]}", "under `search:`"),
        ("include: [maskin]", "masking?"),
        ("search: [a]", "`setting: value`"),
        ("search: {decode.treshold: {range: [0, 1]}}", "decode.threshold?"),
        ("search: {decode.temperature: {range: [0, 1]}}", "cannot be searched"),
        ("search: {sweep.trials: {choice: [3]}}", "cannot be searched"),
        ("search: {decode.threshold: [0, 1]}", "must be one of"),
        ("search: {decode.threshold: {rang: [0, 1]}}", "range?"),
        ("search: {decode.threshold: {range: [0, 1], choice: [1]}}", "exactly one"),
        ("search: {decode.threshold: {range: [1, 0]}}", "lower first"),
        ("search: {decode.threshold: {range: [0,1, 0,9]}}", "two numbers"),
        ("search: {decode.threshold: {range: [0, 2]}}", "at most 1"),
        ("search: {decode.threshold: {range: [0, 1], log: true}}", "above 0"),
        ("search: {decode.threshold: {integer: [0, 1]}}", "not a whole number"),
        ("search: {decode.block_size: {range: [1.5, 4]}}", "whole number"),
        ("search: {decode.block_size: {integer: [1, 4], step: 2}}", "divides"),
        ("search: {decode.mode: {choice: [exact, fast]}}", "one of"),
        ("search: {decode.mode: {choice: [exact]}, decode.threshold: {range: [0, 1]}}", "never is"),
        ("search: {decode.threshold: {range: [0, 1], when: {decode.mode: exact}}}", "only when"),
        ("search: {train.seed: {choice: [1], when: {model.layers: 2}}}", "not a searched"),
        ("search: {train.seed: {choice: [1], when: {train.seed: 1}}}", "circle"),
        ("search: {model.width: {integer: [64, 128]}}", "model.width=65"),
        ("search: {model.width: {choice: [64, 72]}, model.heads: {choice: [2, 8]}}", "model.width=72, model.heads=8"),
        ("search: {train.workers: {choice: [1, 16]}}", "batch_size"),
        ("always: [{objective.decay: 7}]", "at most 1"),
    ],
)
def test_a_bad_space_is_refused_with_its_cause(space_of, text, cause):
    with pytest.raises(UserError) as refusal:
        space_of(text)
    assert cause in str(refusal.value)
