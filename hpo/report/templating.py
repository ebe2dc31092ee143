"""Sets up the Jinja environment of the report and of the service's pages."""

from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from hpo.report import leaderboard
from hpo.results import sentences
from hpo.results.meaning import headline, meaning_of, result_sentences


@cache
def templates(package: str = "hpo.report") -> Environment:
    """Returns the environment for the templates of `package`, which can include the report's."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("hpo.report")])
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"say": sentences, "meaning": meaning_of, "headline": headline}
    environment.globals |= {"result_sentences": result_sentences, "leaderboard": leaderboard}
    environment.filters["value"] = sentences.value_text
    environment.filters["choice"] = sentences.choice_text
    return environment
