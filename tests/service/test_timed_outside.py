"""Outside workers share a time budget, on a clock that the test moves."""

import heapq
import random
from collections import Counter
from contextlib import suppress

import pytest

from hpo.controller.outside import OutsideDriver
from hpo.schemas.ask_tell import EpochReport, FinalReport
from hpo.schemas.errors import ConflictError
from hpo.schemas.run import key_of
from hpo.service import external
from hpo.storage import queries
from tests.support.product import toy_study

START = 1.0
SPACE = {"x": {"low": 0.0, "high": 1.0, "default": 0.0}}


@pytest.fixture
def timed(workspace, monkeypatch):
    """Returns a study's result, and how many further reruns of each trial ended within its time."""
    local, now, begin, told_at = workspace.local(), START, OutsideDriver.begin, {}

    def begin_now(driver, change):
        change.now = now
        begin(driver, change)

    def work(workers, seconds, reports):
        nonlocal now
        held = []
        while True:
            while len(held) < workers and (trial := external.ask(local.context, "toy")):
                heapq.heappush(held, (now + seconds(trial), trial.number, trial))
            now, number, trial = heapq.heappop(held)
            told_at[key_of(number)] = now - START
            score = trial.params["x"] + random.Random(number).gauss(0, 0.1)
            if reports:
                sent = EpochReport(attempt=trial.attempt, epoch=1, score=score)
                external.report(local.context, "toy", number, sent)
            external.tell(
                local.context, "toy", number, FinalReport(attempt=trial.attempt, score=score)
            )

    def run(time, workers, seconds=lambda trial: 1, *, reports=False, seed=0):
        keys = {"space": SPACE, "budget": {"time": time}, "training": {"epochs": 1}}
        spec = toy_study(task={"kind": "external"}, search={"seed": seed}, **keys)
        local.submit_file(workspace.write(spec | {"finalists": {"count": 3}}))
        with suppress(ConflictError):
            work(workers, seconds, reports)
        with local.context.database.reading() as connection:
            stored = queries.study(connection, "toy")
            reruns = queries.every_run(connection, stored, "finalist")
            further = [r for r in reruns if r.number >= stored.progress.further_from and r.whole]
        return stored.result, Counter(run.trial for run in further if told_at[run.key] <= time)

    monkeypatch.setattr(OutsideDriver, "begin", begin_now)
    return run


def uneven(trial):
    return random.Random(f"seconds {trial.number}").uniform(0.8, 1.2)


@pytest.mark.parametrize("reports", [True, False])
@pytest.mark.parametrize(("time", "workers"), [(40, 1), (24, 2), (12, 6), (10, 12)])
def test_the_race_leaves_time_to_measure_the_gain(timed, time, workers, reports):
    result, further = timed(time, workers, uneven, reports=reports)
    assert further.keys() == {0, result.trial} and min(further.values()) >= 2
    assert result.tuning_gain.score == pytest.approx(result.params["x"], abs=0.25)


@pytest.mark.parametrize(("time", "workers"), [(40, 1), (20, 4)])
def test_defaults_that_train_slowly_have_time_for_their_reruns(timed, time, workers):
    result, further = timed(time, workers, lambda trial: 3 if trial.source == 0 else 0.5)
    assert further.keys() == {0, result.trial} and min(further.values()) >= 2
    assert result.tuning_gain.low > 0 and len(result.validation.seeds) >= 3
