from hypothesis import given
from hypothesis import strategies as st

from sweeps.selection import fastest_within, front
from sweeps.space import Space
from sweeps.trial import DECODING, TRAINING, Outcome, Trial

POINTS = st.lists(st.tuples(st.integers(100, 110), st.integers(1, 10)), min_size=1, max_size=15)


def trials_at(points):
    def trial(number, quality, speed, stage=DECODING, baseline=False):
        return Trial(number, stage, {}, baseline, Outcome("m", "card", quality, bytes_per_second=speed))

    never_chosen = [
        trial(-1, 1, 99, baseline=True),
        trial(-2, 1, 99, TRAINING),
        Trial(-3, DECODING, {}, False, None, "x"),
    ]
    return [*never_chosen, *(trial(number, *point) for number, point in enumerate(points))]


@given(POINTS)
def test_the_front_is_what_nothing_beats(points):
    unbeaten = {a for a in points if not any(b != a and b[0] <= a[0] and b[1] >= a[1] for b in points)}
    assert [points[trial.number] for trial in front(trials_at(points))] == sorted(unbeaten)


@given(POINTS, st.floats(0, 0.1))
def test_the_choice_is_the_fastest_within_the_budget(points, budget):
    within = [point for point in points if point[0] <= min(points)[0] * (1 + budget)]
    assert points[fastest_within(trials_at(points), budget).number] == max(
        within, key=lambda point: (point[1], -point[0])
    )


def test_a_given_setting_is_not_searched():
    space = Space.shipped(TRAINING).pinned({"objective.decay": 0.2})
    assert set(space.search) == {"objective.tail_factor", "objective.smoothing"}
    assert space.fixed["objective.decay"] == space.always[0]["objective.decay"] == 0.2


def test_a_given_recipe_rules_out_the_others():
    space = Space.shipped(TRAINING).pinned({"objective.recipe": "branch"})
    assert (space.always, space.search) == (({"objective.recipe": "branch"},), {})
