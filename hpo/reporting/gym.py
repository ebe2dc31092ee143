"""Says what the result of a Gymnasium study means."""

from hpo.reporting.formatter import ResultFormatter
from hpo.reporting.sentences import scores_text, wins, with_interval
from hpo.schemas.documents import EpisodesResult, Result


class GymFormatter(ResultFormatter):
    name = "gym"
    unit = search_unit = "Mean return"
    noun = "mean return"

    def headline(self, result: Result) -> str:
        assert result.test is not None
        mean = with_interval(*result.test.headline, form=".4g")
        seeds = f" over {count} seeds" if (count := len(result.test.seeds)) > 1 else ""
        joined = "a normalised " * bool(getattr(result.test, "environments", None))
        return f"{wins(result)} {joined}{mean}{seeds} on unseen episodes"

    def key_figures(self, result: Result) -> dict[str, str]:
        suite = result.test.environments or () if isinstance(result.test, EpisodesResult) else ()
        return {each.env: with_interval(*each.headline, form=".4g") for each in suite}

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
            f"mean return was {test.score:.4g}, with a 90% interval of {test.low:.4g} to "
            f"{test.high:.4g} over episodes."
        )
        if test.success_rate is not None:
            policy += f" It succeeded in {test.success_rate:.0%}."
        over = result.search_score - test.mean
        search = f"The search's best score, {result.search_score:.4g}, "
        search += f"overstated it by {over:.3g}." if over > 0 else "did not overstate it."
        search *= not result.retrains
        if len(test.seeds) < 2:
            return [f"{where}the policy's {policy} Another seed may score otherwise.", search]
        interval = ""
        if test.mean_low is not None:
            interval = f", with a 90% interval of {test.mean_low:.4g} to {test.mean_high:.4g}"
        return [
            f"{where}the winner's fresh seeds scored {scores_text(test.seeds)}. Their mean is "
            f"{test.mean:.4g}{interval}. {search}".strip(),
            f"The exported policy is the seed that validated best. Its own {policy}",
        ]


formatters = [GymFormatter()]
