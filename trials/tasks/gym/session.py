"""Gives a trial copies of a Gymnasium environment to train in, and greedy episodes to score on."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trials.contract import Stopped
from trials.environments import Environments, Policy, Validation
from trials.tasks.gym.environments import GymEnvironments
from trials.tasks.gym.kind import GymTask
from trials.tasks.gym.making import make
from trials.tasks.gym.observations import Inputs
from trials.tasks.work import Assignment

FIRST_TEST_SEED = 2**30
"""The test's seeds start here. Evaluation counts from 0, and training draws from far above."""
_SIDE_BY_SIDE = 50
_PROBES = 64


class Episodes:
    """Plays greedy episodes side by side, in no more than `most` environments."""

    def __init__(self, task: GymTask, most: int, device: torch.device) -> None:
        self._envs = [make(task) for _ in range(min(most, _SIDE_BY_SIDE))]
        self._inputs, self._first_action = Inputs(task.terms), task.terms.first_action
        self._device = device
        self.successes: list[bool] = []
        """It holds each episode's `is_success` in the last run, if the environment reports it."""

    @torch.inference_mode()
    def returns(
        self, policy: Policy, seeds: Sequence[int], stopping: Callable[[], bool] = bool
    ) -> NDArray[np.float64]:
        totals, self.successes = np.zeros(len(seeds)), []
        for first in range(0, len(seeds), len(self._envs)):
            lanes = dict(zip(range(first, len(seeds)), self._envs, strict=False))
            seen = {lane: env.reset(seed=seeds[lane])[0] for lane, env in lanes.items()}
            while seen:
                if stopping():
                    raise Stopped
                inputs = torch.from_numpy(self._inputs(list(seen.values()))).to(self._device)
                for lane, action in zip(list(seen), policy(inputs).tolist(), strict=True):
                    seen[lane], reward, *ends, info = lanes[lane].step(action + self._first_action)
                    totals[lane] += float(reward)
                    if any(ends):
                        del seen[lane]
                        self.successes += [bool(info["is_success"])] if "is_success" in info else []
        return totals

    def close(self) -> None:
        for env in self._envs:
            env.close()


class GymSession:
    def __init__(self, task: GymTask, assignment: Assignment, device: torch.device) -> None:
        task = task.on_worker(assignment)
        self._copies = GymEnvironments(task, assignment.config, assignment.training, device)
        self.envs: Environments = self._copies
        self._seeds = range(task.eval_episodes)
        self.episodes = Episodes(task, task.eval_episodes, device)
        size = (_PROBES, self.envs.shape.observation_size)
        # Inputs are scaled to about this range.
        probes = torch.rand(size, generator=torch.Generator().manual_seed(0)) * 2 - 1
        self.probes = (probes * min(1, 4 / size[1] ** 0.5)).to(device)

    def play(self, policy: Policy, stopping: Callable[[], bool]) -> dict[str, Tensor]:
        return {"returns": torch.from_numpy(self.episodes.returns(policy, self._seeds, stopping))}

    def judge(self, played: dict[str, Tensor]) -> Validation:
        mean, worst = float(played["returns"].mean()), float(played["returns"].min())
        return Validation(mean, metrics={"return": mean, "worst_return": worst})

    def close(self) -> None:
        self._copies.close()
        self.episodes.close()
