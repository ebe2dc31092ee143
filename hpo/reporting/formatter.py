"""Says what a result means. A kind of task with more to say registers a subclass."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from hpo.reporting.sentences import (
    first_objective,
    over_seeds,
    passed_over,
    scores_text,
    sign_of,
    wins,
)
from hpo.schemas.documents import Result, StudyDocument
from trials.common.errors import figure
from trials.common.objectives import SCORE
from trials.common.plugins import Registry
from trials.market.data.segments import DataSummary

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


_BEFORE_TUNING = 2
"""The test and its advice come first, and then what tuning gained."""


class Chart(NamedTuple):
    name: str
    title: str
    note: str
    figure: "Figure"
    wide: bool = False
    """If it is true, the chart gets the report's whole width."""


class ResultFormatter:
    name = ""
    unit = search_unit = "Score"
    noun = "score"
    test_heading = "test"
    gives_verdict = False

    def launch_sentences(self, data: DataSummary) -> list[str]:
        """Says what a user should know before any compute is spent."""
        return []

    def headline(self, result: Result) -> str:
        score = (result.test or result.validation).score
        where = "on fresh seeds" if result.was_rerun else "in the search, and was not rerun"
        where = "in the test" if result.test else where
        return f"{wins(result)} {figure(score)} {where}"

    def sentences(self, result: Result, sign: int) -> list[str]:
        """Says what follows the headline. `sign` is -1 where a lower score is better."""
        if not result.was_rerun:
            return []
        luck = sign * (result.search_score - result.validation.score)
        seeds = scores_text(result.validation.seeds)
        if result.retrains:
            return [f"Its seeds scored {seeds}."]
        kind = f"overstated it by {figure(luck, 3)}" if luck > 0 else "did not overstate it"
        return [
            f"Its seeds scored {seeds}. The search's best score, "
            f"{figure(result.search_score)}, {kind}."
        ]

    def key_figures(self, result: Result) -> dict[str, str]:
        return {}

    def test_figures(self, result: Result) -> dict[str, str]:
        """Words what the test measured, for a comparison with other studies."""
        return self.key_figures(result)

    def charts(self, result: Result, curves: dict[str, Any]) -> list[Chart]:
        """Draws the test's `curves`."""
        return []

    def baseline(self, result: Result) -> float | None:
        """Returns the score that a leaderboard sets beside the test's."""
        return None

    def p_value(self, result: Result) -> float | None:
        """Returns the p-value behind a verdict, which a sweep corrects for its size."""
        return None

    def export_sentences(self, study: StudyDocument) -> list[str]:
        """Says what a user must know to run the study's policy."""
        return []

    def prediction_sentences(self, prediction: Any, result: Result | None) -> list[str]:
        """Says how an exported policy did, what it would do now, and how far to trust it."""
        return []


_FORMATTERS = Registry[ResultFormatter](
    "formatters", "hpo.reporting.market.formatter", "hpo.reporting.gym"
)


def formatter_for(kind: str) -> ResultFormatter:
    return _FORMATTERS.get(kind) or ResultFormatter()


def formatter_of(study: StudyDocument) -> ResultFormatter:
    return formatter_for(study.settings["task"]["kind"])


def headline(study: StudyDocument) -> str:
    """Returns the headline of the study's result, or nothing while it has none."""
    return formatter_of(study).headline(study.result) if study.result else ""


def result_sentences(study: StudyDocument) -> list[str]:
    """Returns what follows the headline of a study that has a result."""
    assert study.result is not None
    sign = sign_of(study)
    said = formatter_of(study).sentences(study.result, sign)
    said.insert(_BEFORE_TUNING, study.result.tuning or "")
    if not formatter_of(study).gives_verdict:  # There, the luck of the bars outweighs the seeds'.
        said.append(over_seeds(study.result))
    if study.result.test and (first := first_objective(study)) != SCORE:
        said.append(
            f"The winner was chosen for its {first}, which averaged "
            f"{figure(study.result.metrics.get(first, math.nan))} on validation. The other figures "
            f"here are about the {formatter_of(study).noun}."
        )
    return [*filter(None, said), *passed_over(study.result, sign)]
