"""Tests a study's winner, once, on what search never saw."""

from collections.abc import Callable
from typing import Any

from trials.contract import FinalTest
from trials.runtime import tune_process


def examine(examination: FinalTest, stopping: Callable[[], bool] = bool) -> dict[str, Any]:
    tune_process()
    if examination.task.kind == "gym":
        from trials.policy.unseen_episodes import examine_gym

        return examine_gym(examination, examination.task, stopping)
    from trials.policy.sealed_segment import examine_market

    return examine_market(examination, examination.task, stopping)
