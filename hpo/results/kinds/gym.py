"""Says what the result of a Gymnasium study means."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpo.domain.documents import EpisodesResult, Result
from hpo.domain.study import Study
from hpo.results.meaning import Meaning

if TYPE_CHECKING:
    from sqlalchemy import Connection


class GymMeaning(Meaning):
    name = "gym"
    unit = search_unit = "Mean return"

    def conclude(
        self, result: Result, test: dict[str, Any], study: Study, folder: Path, db: "Connection"
    ) -> None:
        result.test = EpisodesResult(**test)

    def headline(self, result: Result) -> str:
        assert result.test is not None
        return f"Trial {result.trial} wins, with {result.test.score:.4g} on unseen episodes"

    def sentences(self, result: Result, sign: int) -> list[str]:
        test = result.test
        assert isinstance(test, EpisodesResult)
        success = "" if test.success_rate is None else f" It succeeded in {test.success_rate:.0%}."
        over = result.search_score - test.score
        seeds = ", ".join(f"{score:.4g}" for score in test.seeds)
        return [
            f"On {test.episodes:,} episodes with seeds that the search never saw, the policy's "
            f"mean return was {test.score:.4g}, with a 90% interval of {test.low:.4g} to "
            f"{test.high:.4g}.{success}",
            f"The same configuration's fresh seeds scored {seeds} there. The search's best score, "
            f"{result.search_score:.4g}, "
            + (f"overstated the policy's by {over:.3g}." if over > 0 else "did not overstate it."),
        ]


meanings = [GymMeaning()]
