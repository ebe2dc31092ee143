"""Gives a run a vector environment to train in, and scores policies on greedy episodes."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trials.common.contract import Metrics, Stopped
from trials.gym.actions import Actions
from trials.gym.environments import GymEnvironments, observed
from trials.gym.observations import States
from trials.gym.parallel import sub_envs_of
from trials.gym.problem import GymProblem
from trials.gym.spec import EnvironmentSpec
from trials.gym.sub_envs import Step, SubEnvs
from trials.rl.agents.registry import PROBES
from trials.rl.environments import SAMPLE, Environments, Policy, Validation
from trials.rl.work import Assignment

_SIDE_BY_SIDE = 50
_SAMPLED_SHARE, _LEAST_SAMPLED = 0.25, 5
_AFFORDABLE_SHARE = 0.5
"""All episodes are played if they take at most this share of the steps of an epoch's training."""


class Episodes:
    """Plays greedy episodes side by side, in no more than `most` environments."""

    def __init__(
        self,
        task: GymProblem,
        most: int,
        device: torch.device,
        cores: int = 1,
        lent: SubEnvs | None = None,
    ) -> None:
        self._count = 1 if task.one_copy else min(most, _SIDE_BY_SIDE)
        self._spec, self._device = task.spec, device
        self._sub_envs = lent or sub_envs_of(task, self._count, cores)
        self._states, self._actions = States(task.spec), Actions(task.spec)
        self.successes: list[bool] = []
        """Each episode's `is_success` in the last run, if the environment reports it."""
        self.timed_out = 0
        """How many episodes of the last run were still going at `max_episode_steps`."""
        self.steps = 0

    @torch.inference_mode()
    def returns(
        self, policy: Policy, seeds: Sequence[int], stopping: Callable[[], bool] = bool
    ) -> NDArray[np.float64]:
        totals, self.successes, self.timed_out, self.steps = np.zeros(len(seeds)), [], 0, 0
        for first in range(0, len(seeds), self._count):
            batch = dict(enumerate(seeds[first : first + self._count]))
            running = dict(zip(batch, self._sub_envs.reset(batch), strict=True))
            while running:
                if stopping():
                    raise Stopped
                actions = dict(zip(running, self._act(policy, running.values()), strict=True))
                running = dict(zip(actions, self._sub_envs.step(actions), strict=True))
                self.steps += len(running)
                for env_id, step in list(running.items()):
                    totals[first + env_id] += step.reward
                    if step.ended:
                        self._count_ending(running.pop(env_id))
        return totals

    def _act(self, policy: Policy, steps: Collection[Step]) -> list[Any]:
        rows = self._states([each.observation for each in steps], [each.mask for each in steps])
        inputs = observed(self._spec, torch.from_numpy(rows).to(self._device))
        return self._actions(policy(inputs).cpu().numpy())

    def _count_ending(self, step: Step) -> None:
        self.timed_out += step.timed_out
        if "is_success" in step.info:
            self.successes.append(bool(step.info["is_success"]))

    def close(self) -> None:
        self._sub_envs.close()


def _probes(spec: EnvironmentSpec) -> Tensor:
    """Makes up inputs of about the size that real ones have."""
    generator, size = torch.Generator().manual_seed(0), len(spec.centre)
    parts = torch.rand((PROBES, size), generator=generator) * 2 - 1
    columns = [parts * min(1, 4 / max(size, 1) ** 0.5)]
    if image := spec.image:
        draws = torch.rand((PROBES, image.pixels), generator=generator)
        columns.insert(0, (draws < min(max(image.mean_input, 0.01), 0.99)).float())
    return torch.cat([*columns, torch.ones(PROBES, spec.plain_inputs - size)], dim=1)


class GymSession:
    def __init__(self, task: GymProblem, assignment: Assignment, device: torch.device) -> None:
        self._task = task = task.on_worker(assignment)
        self._sub_envs = GymEnvironments(task, assignment, device)
        self.envs: Environments = self._sub_envs
        self._seeds = range(task.eval_episodes)
        self._affordable = (
            _AFFORDABLE_SHARE * assignment.training.steps / assignment.training.epochs
        )
        lent = self._sub_envs.only_env
        self.episodes = Episodes(task, task.eval_episodes, device, assignment.cores, lent)
        self.probes = _probes(task.spec).to(device)

    def play(self, policy: Policy, stopping: Callable[[], bool]) -> dict[str, Tensor]:
        return {"returns": self._returns(policy, self._seeds, stopping)}

    def play_sample(self, policy: Policy, stopping: Callable[[], bool]) -> dict[str, Tensor]:
        """Plays the first episodes, and the rest too if those show that they are short."""
        count = max(_LEAST_SAMPLED, math.ceil(_SAMPLED_SHARE * len(self._seeds)))
        returns = self._returns(policy, self._seeds[:count], stopping)
        if self.episodes.steps / count * len(self._seeds) <= self._affordable:
            returns = torch.cat([returns, self._returns(policy, self._seeds[count:], stopping)])
        return {"returns" if len(returns) == len(self._seeds) else SAMPLE: returns}

    def complete(
        self, policy: Policy, sampled: Metrics, stopping: Callable[[], bool]
    ) -> Validation:
        count, whole = int(sampled["episodes"]), len(self._seeds)
        rest = self._returns(policy, self._seeds[count:], stopping)
        mean = (count * sampled["return"] + float(rest.sum())) / whole
        return self._validation(mean, min(sampled["worst_return"], float(rest.min())), whole)

    def _returns(self, policy: Policy, seeds: range, stopping: Callable[[], bool]) -> Tensor:
        if self._sub_envs.only_env:
            self._sub_envs.lend_only_env()
        return torch.from_numpy(self.episodes.returns(policy, seeds, stopping))

    def judge(self, played: dict[str, Tensor]) -> Validation:
        (returns,) = played.values()
        return self._validation(float(returns.mean()), float(returns.min()), len(returns))

    def _validation(self, mean: float, worst: float, episodes: int) -> Validation:
        metrics = {"return": mean, "worst_return": worst, "episodes": episodes}
        return Validation(self._task.normalised(mean), metrics=metrics)

    def close(self) -> None:
        self._sub_envs.close()
        self.episodes.close()
