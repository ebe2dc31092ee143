"""Says what the result of a Gymnasium study means."""

from typing import TYPE_CHECKING, Any

from hpo.domain.documents import EpisodesResult, Result
from hpo.domain.home import Home
from hpo.domain.study import Study
from hpo.results.meaning import Meaning
from hpo.results.sentences import scores_text
from trials.tasks.gym.kind import cut_warning

if TYPE_CHECKING:
    from sqlalchemy import Connection


class GymMeaning(Meaning):
    name = "gym"
    unit = search_unit = "Mean return"
    noun = "mean return"

    def conclude(
        self, result: Result, test: dict[str, Any], study: Study, home: Home, db: "Connection"
    ) -> None:
        result.test = found = EpisodesResult(**test)
        if found.cut_episodes:
            subject = f"{found.cut_episodes:,} of the test's {found.episodes:,} episodes"
            result.warnings.append(cut_warning(subject))

    def headline(self, result: Result) -> str:
        assert result.test is not None
        return f"Trial {result.trial} wins, with {result.test.score:.4g} on unseen episodes"

    def sentences(self, result: Result, sign: int) -> list[str]:
        test = result.test
        assert isinstance(test, EpisodesResult)
        success = "" if test.success_rate is None else f" It succeeded in {test.success_rate:.0%}."
        over = result.search_score - test.score
        seeds = f"The same configuration's fresh seeds scored {scores_text(test.seeds)} there. "
        return [
            f"On {test.episodes:,} episodes with seeds that the search never saw, the policy's "
            f"mean return was {test.score:.4g}, with a 90% interval of {test.low:.4g} to "
            f"{test.high:.4g}.{success}",
            f"{seeds * result.was_rerun}The search's best score, {result.search_score:.4g}, "
            + (f"overstated the policy's by {over:.3g}." if over > 0 else "did not overstate it."),
        ]


meanings = [GymMeaning()]
