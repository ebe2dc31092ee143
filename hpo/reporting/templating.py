"""Sets up the Jinja environment of the report and of the service's pages."""

from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from hpo.reporting import leaderboard, sentences
from hpo.reporting.formatter import formatter_of, headline, result_sentences
from hpo.reporting.page_wording import for_a_page


@cache
def templates(package: str = "hpo.reporting") -> Environment:
    """Returns the environment for the templates of `package`, which can include the report's."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("hpo.reporting")])
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"say": sentences, "formatter": formatter_of, "headline": headline}
    environment.globals |= {"result_sentences": result_sentences, "leaderboard": leaderboard}
    environment.filters["value"] = sentences.value_text
    environment.filters["reworded"] = for_a_page
    environment.filters["choice"] = sentences.choice_text
    return environment
