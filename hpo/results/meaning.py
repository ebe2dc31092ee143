"""Says what a result means. A kind of task with more to say has a subclass in `kinds`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hpo.domain.documents import HeldOutResult, Result, StudyDocument
from hpo.domain.study import Study
from trials.bars.segments import DataSummary
from trials.registry import Registry

if TYPE_CHECKING:
    from plotly.graph_objects import Figure
    from sqlalchemy import Connection


class Chart(NamedTuple):
    name: str
    title: str
    note: str
    figure: "Figure"


class Meaning:
    name = ""
    """It names the kind of task whose results this class describes."""
    unit = search_unit = "Score"
    test_heading = "test"
    gives_verdict = False

    def conclude(
        self, result: Result, test: dict[str, Any], study: Study, folder: Path, db: "Connection"
    ) -> None:
        """Adds the test's figures to `result`, in the transaction that will store it."""
        result.test = HeldOutResult(**test)

    def launch_sentences(self, data: DataSummary) -> list[str]:
        """Says what a user should know before any compute is spent."""
        return []

    def headline(self, result: Result) -> str:
        score = (result.test or result.validation).score
        where = "in the test" if result.test else "on fresh seeds"
        return f"Trial {result.trial} wins, with {score:.4g} {where}"

    def sentences(self, result: Result, sign: int) -> list[str]:
        """Says what follows the headline. `sign` is -1 where a lower score is better."""
        luck = sign * (result.search_score - result.validation.score)
        seeds = ", ".join(f"{score:.4g}" for score in result.validation.seeds)
        kind = f"flattered it by {luck:.3g}" if luck > 0 else "did not flatter it"
        return [
            f"Its seeds scored {seeds}. The search's best score, {result.search_score:.4g}, {kind}."
        ]

    def key_figures(self, result: Result) -> dict[str, str]:
        return {}

    def charts(self, result: Result, curves: dict[str, Any]) -> list[Chart]:
        """Draws the test's `curves`. The first chart gets the report's whole width."""
        return []

    def baseline(self, result: Result) -> float | None:
        """Returns the score that a leaderboard sets beside the test's."""
        return None

    def p_value(self, result: Result) -> float | None:
        """Returns the p-value behind a verdict, which a sweep corrects for its size."""
        return None

    def prediction_sentences(self, prediction: Any, result: Result | None) -> list[str]:
        """Says how an exported policy did, what it would do now, and how far to trust it."""
        return []


_MEANINGS = Registry[Meaning](
    "meanings", "hpo.results.kinds.market.meaning", "hpo.results.kinds.gym"
)


def meaning_for(kind: str) -> Meaning:
    return _MEANINGS.get(kind) or Meaning()


def meaning_of(study: StudyDocument) -> Meaning:
    return meaning_for(study.settings["task"]["kind"])


def headline(study: StudyDocument) -> str:
    """Returns the headline of the study's result, or nothing while it has none."""
    return meaning_of(study).headline(study.result) if study.result else ""
