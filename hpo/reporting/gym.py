"""Says what the result of a Gymnasium study means."""

from hpo.reporting.formatter import ResultFormatter
from hpo.reporting.sentences import scores_text, wins, with_interval
from hpo.schemas.documents import EpisodesResult, Result
from trials.common.errors import figure


class GymFormatter(ResultFormatter):
    name = "gym"
    unit = search_unit = "Mean return"
    noun = "mean return"

    def headline(self, result: Result) -> str:
        assert result.test is not None
        mean = with_interval(*result.test.headline, spelt=figure)
        seeds = f" over {count} seeds" if (count := len(result.test.seeds)) > 1 else ""
        joined = "a normalised " * bool(getattr(result.test, "environments", None))
        return f"{wins(result)} {joined}{mean}{seeds} on unseen episodes"

    def key_figures(self, result: Result) -> dict[str, str]:
        suite = result.test.environments or () if isinstance(result.test, EpisodesResult) else ()
        return {each.env: with_interval(*each.headline, spelt=figure) for each in suite}

    def sentences(self, result: Result, sign: int) -> list[str]:
        test = result.test
        assert isinstance(test, EpisodesResult)
        if test.environments:
            returns = "; ".join(f"{env} {mean}" for env, mean in self.key_figures(result).items())
            return [
                f"Its mean returns were: {returns}.",
                f"Normalised and joined, its seeds scored {scores_text(test.seeds)}. A score of 0 "
                "stands for random play and 1 for solving, unless you gave other references.",
            ]
        where = f"On {test.episodes:,} episodes with seeds that the search never saw, "
        policy = (
            f"mean return was {figure(test.score)}, with a 90% interval of {figure(test.low)} to "
            f"{figure(test.high)} over episodes."
        )
        if test.success_rate is not None:
            policy += f" It succeeded in {test.success_rate:.0%}."
        over = result.search_score - test.mean
        search = f"The search's best score, {figure(result.search_score)}, "
        search += f"overstated it by {figure(over, 3)}." if over > 0 else "did not overstate it."
        search *= not result.retrains
        if len(test.seeds) < 2:
            return [f"{where}the policy's {policy} Another seed may score otherwise.", search]
        interval = ""
        if test.mean_low is not None and test.mean_high is not None:
            interval = (
                f", with a 90% interval of {figure(test.mean_low)} to {figure(test.mean_high)}"
            )
        return [
            f"{where}the winner's fresh seeds scored {scores_text(test.seeds)}. Their mean is "
            f"{figure(test.mean)}{interval}. {search}".strip(),
            f"The exported policy is the seed that validated best. Its own {policy}",
        ]


formatters = [GymFormatter()]
