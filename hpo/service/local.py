"""Gathers all that the commands need of the database, as `hpo.client.Client` does of a server."""

from hpo.service.context import Context
from hpo.service.studies import Studies
from hpo.service.sweeps.runs import Sweeps
from hpo.service.sweeps.scheduler import Scheduler


class Local(Studies, Sweeps, Scheduler):
    def __init__(self, context: Context) -> None:
        Scheduler.__init__(self, context)
