from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from card.errors import UserError
from sweeps.comparison import quality_difference, speed_difference
from sweeps.selection import Rule, calibrated, finalists, front
from sweeps.short_trainings import bar_for, is_poor, worth_training
from sweeps.trial import DECODING, FULL, Quality, Trial
from tests.trials import decoding, training

POINTS = st.lists(st.tuples(st.integers(100, 110), st.integers(1, 10)), min_size=1, max_size=15)


def trials_at(points):
    never_chosen = [decoding(-1, 1, 99, baseline=True), training(-2, 1, 1), Trial(-3, DECODING, {}, error="x")]
    return [*never_chosen, *(decoding(number, *point) for number, point in enumerate(points))]


def numbers(trials):
    return [trial.number for trial in trials]


@given(POINTS)
def test_the_front_is_what_nothing_beats(points):
    unbeaten = {a for a in points if not any(b != a and b[0] <= a[0] and b[1] >= a[1] for b in points)}
    assert [points[trial.number] for trial in front(trials_at(points))] == sorted(unbeaten)


@given(POINTS, st.sampled_from([0, 0.0151, 0.0433, 0.2]))
def test_the_choice_is_the_fastest_within_the_budget(points, budget):
    within = [point for point in points if point[0] <= min(points)[0] * (1 + budget)]
    assert points[Rule(budget).choose(trials_at(points)).number] == max(within, key=lambda point: (point[1], -point[0]))


def test_a_speed_floor_a_number_and_any_objective():
    trials = trials_at([(100, 1), (105, 5), (110, 9)])
    rules = Rule(min_speed=4), Rule(trial=2), Rule(any_objective=True)
    assert [rule.choose(trials).number for rule in rules] == [1, 2, -1]
    for rule, cause in (Rule(min_speed=10), "the fastest has 9"), (Rule(trial=-2), "not a finished decoding trial"):
        with pytest.raises(UserError, match=cause):
            rule.choose(trials)


def test_a_trial_that_loops_wins_only_on_request():
    trials = [decoding(0, 1, 1), decoding(1, 1, 9, repetition=0.6)]
    assert (Rule().choose(trials).number, Rule(allow_repetition=True).choose(trials).number) == (0, 1)
    with pytest.raises(UserError, match="--allow-repetition"):
        Rule().choose(trials[1:])


def test_hardware_never_shares_a_front_but_does_share_the_quality_budget():
    trials = [decoding(0, 1, 1, hardware="old"), decoding(1, 3, 9, hardware="old"), decoding(2, 2, 5, time=1)]
    assert (numbers(front(trials)), numbers(front(trials, hardware="old"))) == ([2], [0, 1])
    with pytest.raises(UserError, match="no finished trial that qualifies"):
        Rule().choose(trials)


def test_a_slow_moment_changes_no_rate():
    trials = calibrated([decoding(n, 1, 2, reference=rate) for n, rate in enumerate([100, 10, 100])])
    assert [trial.decoded.tokens_per_second for trial in trials] == [200] * 3


def test_speed_follows_the_tokenizer_and_not_the_tokens_that_samples_happen_to_have():
    def sampled(**sizes):
        found = decoding(0, 2, 1).decoded
        return replace(found, samples=replace(found.samples, **sizes))

    assert speed_difference(sampled(bytes_per_token=1.1), sampled()).change == 0
    assert speed_difference(sampled(real_bytes_per_token=2), sampled()).change == 1


def test_speeds_within_the_noise_are_ties_and_finalists():
    noise = np.random.default_rng(0).normal(0, 0.1, (3, 20))
    trials = [decoding(n, 1, list(speed + noise[n] - np.median(noise[n]))) for n, speed in enumerate([2, 1.99, 1.5])]
    assert (numbers(Rule().ties(trials)), numbers(finalists(trials))) == ([1], [0, 1])
    assert speed_difference(trials[2].decoded, trials[0].decoded).verdict == "real"


def passages(random, shift=0.0, difficulty=None):
    difficulty = random.uniform(50, 500, 30) if difficulty is None else difficulty
    return Quality(list(difficulty * (1 + shift + random.normal(0, 0.01, 30))), [100] * 30), difficulty


def test_paired_intervals_cover_no_difference_and_find_a_small_one():
    random, ties, found = np.random.default_rng(0), 0, 0
    for _ in range(100):
        base, difficulty = passages(random)
        ties += quality_difference([passages(random, 0, difficulty)[0]], [base], True).tie
        found += quality_difference([passages(random, 0.015, difficulty)[0]], [base], True).verdict == "real"
    assert 88 <= ties < 100
    assert found >= 97


def test_checkpoints_differ_for_sure_only_if_their_seeds_agree():
    random = np.random.default_rng(1)
    base, difficulty = passages(random)

    def verdict(*shifts):
        own = [passages(random, shift, difficulty)[0] for shift in shifts]
        return quality_difference(own, [base] * len(own), same_checkpoint=False).verdict

    assert (verdict(0.05), verdict(0.05, 0.052, 0.048), verdict(0.15, -0.05, 0.05)) == ("unconfirmed", "real", "tie")


def test_only_a_training_that_is_poor_on_both_counts_is_pruned():
    peers = [training(0, 1, 4), training(1, 2, 5), training(2, 3, 6)]
    poor = [is_poor(training(9, *scores).final, bar_for(peers, 1)) for scores in [(9, 9), (9, 4), (1, 9), (9, None)]]
    assert poor == [True, False, False, False]
    assert bar_for(peers[:2], 1) is None
    assert bar_for(peers, flops_per_token=0) is None


def test_the_best_at_each_goal_is_trained_in_full_and_one_that_failed_is_replaced():
    trials = [training(0, 2, 5, 9), training(1, 1, 6, 9), training(2, 3, 7, 9), training(3, 4, 8, 1)]
    trials += [replace(training(5, 0.1, 1), baseline=True)]
    assert (numbers(worth_training(trials, 9)), numbers(worth_training(trials, 1))) == ([1, 3, 0], [1])
    assert numbers(worth_training(trials, 9, fill=True)) == [1, 3, 0, 2]
    assert numbers(worth_training([*trials, Trial(6, FULL, {"n": 1}, error="diverged")], 1)) == [0]


def test_an_objective_without_a_parallel_mode_competes_on_the_other_goals():
    trials = [training(0, 2, None), training(1, 1, None), training(2, 3, 5)]
    assert (numbers(worth_training(trials[:2], 9)), numbers(worth_training(trials, 9))) == ([1], [1, 2])
