import math

import pytest

from hpo.analysis.diagnosis import diagnose
from hpo.schemas.run import Scoring
from tests.support.runs import trial_of
from trials.common.contract import Epoch
from trials.common.objectives import Objectives
from trials.runners.command.lines import Reports
from trials.runners.epochs import Numbering


def epochs(**series):
    rows = zip(*series.values(), strict=True)
    return [
        Epoch(**{"score": 0, **dict(zip(series, row, strict=True))}, epoch=n)
        for n, row in enumerate(rows, 1)
    ]


@pytest.mark.parametrize(
    ("series", "reason"),
    [
        ({"score": [1, math.nan]}, "non_finite"),
        ({"loss": [1, math.inf]}, "non_finite"),
        ({"grad_norm": [1, 0]}, "dead_gradient"),
        ({"grad_norm": [0]}, None),
        ({"loss": [1, 50, 1e6]}, "diverged"),
        ({"loss": [0.01, 0.3, 4, 20]}, None),
        ({"loss": [1, 1e-9, 1e-9, 0.5]}, None),
        ({"loss": [0, 3]}, None),
    ],
)
def test_diagnosis(series, reason):
    ending = diagnose(epochs(**series))
    assert (ending and ending.reason) == reason


def test_an_epoch_that_trades_outranks_one_that_sits_still():
    trial = trial_of(0)
    for epoch in epochs(score=[0, -0.5, -0.9], active=[False, True, True]):
        trial.record(epoch, Scoring())
    assert trial.score == -0.5


def test_an_epoch_reported_again_replaces_the_earlier_report():
    trial = trial_of(0)
    for epoch in (*epochs(score=[9, 2]), *epochs(score=[1])):
        trial.record(epoch, Scoring())
    assert ([each.score for each in trial.epochs], trial.score) == ([1, 2], 2)


@pytest.mark.parametrize("size", [1, 7, 1_000])
def test_reports_are_found_however_the_output_is_cut(size):
    output = (
        b'starting\r 10%|#  |{"epoch": 1, "score": 0.5, "loss": null, "extra": []}\r\n'
        b'{"epoch": 2, "score": null}\n{"epoch": 2.5, "score": 1}\n'
        b'{"epoch": 3.0, "score": 1, "loss": -inf}'
    )
    notes = []
    lines = Reports(Objectives(), Numbering(notes.append, from_zero=False), notes.append)
    chunks = [output[at : at + size] for at in range(0, len(output), size)] + [b""]
    first, second, third = (epoch for chunk in chunks for epoch in lines.feed(1, chunk))
    assert (first.score, first.loss, third.epoch, third.loss) == (0.5, None, 3, -math.inf)
    assert math.isnan(second.score)
    assert ["2.5" in note.warning for note in notes] == [True]
