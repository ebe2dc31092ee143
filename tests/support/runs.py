"""Runs made by hand, and simulated studies of a few dimensions."""

from benchmarks.simulation import Simulation
from hpo.schemas.run import Run

LINE = {"x": {"low": 0.0, "high": 1.0}}


def trial_of(number, params=None, **fields):
    return Run("search", number, number, params or {}, 0, **fields)


def rerun_of(number, trial):
    return Run("finalist", number, trial, {}, 0)


def simulation(trainer, trials=40, space=LINE, **keys):
    """Without a time budget or `finalists`, it only searches."""
    usual = {} if "budget" in keys else {"budget": {"trials": trials}, "finalists": {"count": 0}}
    return Simulation(trainer, agent="none", space=space, **usual | keys)
