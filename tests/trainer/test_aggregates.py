import numpy as np
import pytest

from trials.common.objectives import joined_score
from trials.maths.aggregates import (
    improvement_interval,
    interquartile_mean,
    probability_of_improvement,
    stratified_interval,
    student_margin,
)


def test_values_worked_out_on_paper():
    assert interquartile_mean([[100, 1], [2, 3], [4, -50], [5, 7]]) == (2 + 3 + 4 + 5) / 4
    assert interquartile_mean([1, 2, 6]) == 3 and interquartile_mean([9, 1, 2, 6, -9]) == 3
    assert joined_score([0, 0, 0, 0, 0, 0, 7]) == 1 and joined_score([0] * 7 + [8]) == 0
    # In the first environment, 3.5 of 6 pairs are won. In the second, all are.
    sides = {"scores": [[1, 5], [2, 6], [4, 7]], "baseline": [[1, 0], [3, 1]]}
    assert probability_of_improvement(**sides) == pytest.approx((3.5 / 6 + 1) / 2)
    # Three seeds have their mean as their IQM, so this is 3 ± 2.920 × sqrt(7 / 3).
    assert stratified_interval([[1], [2], [6]]) == pytest.approx((-1.46, 7.46), abs=0.15)
    assert student_margin([1, 2, 6]) == pytest.approx(2.920 * (7 / 3) ** 0.5, abs=1e-3)
    # One run a side makes it Wilson's interval of one success: 1 / (1 + 1.645²).
    assert improvement_interval(scores=[[1]], baseline=[[0]]) == pytest.approx(
        (0.2699, 1), abs=1e-3
    )


def test_seeds_are_drawn_within_their_environment():
    assert stratified_interval([[0, 10], [0, 10], [0, 10], [0, 10]]) == (5, 5)


@pytest.mark.parametrize(("seeds", "environments"), [(3, 1), (10, 1), (5, 4)])
def test_the_intervals_cover_about_nine_times_in_ten(seeds, environments):
    rng = np.random.default_rng(0)
    levels, spreads = rng.uniform(0, 1, environments), rng.uniform(0.1, 0.4, environments)

    def draw(count=seeds):
        return rng.normal(levels, spreads, (count, environments))

    iqm, chance = interquartile_mean(draw(10**5)), np.mean(draw(10**5) + 0.05 > draw(10**5))
    lows, highs = np.array([stratified_interval(draw()) for _ in range(400)]).T
    assert np.mean((lows <= iqm) & (iqm <= highs)) == pytest.approx(0.9, abs=0.05)
    found = [improvement_interval(scores=draw() + 0.05, baseline=draw()) for _ in range(400)]
    assert np.mean([low <= chance <= high for low, high in found]) == pytest.approx(0.9, abs=0.08)
