"""Trains a built-in agent, an epoch at a time."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from trials.agents.base import Agent
from trials.agents.catalogue import AGENTS
from trials.capture.steps import steps_for
from trials.checkpoint import Progress, restore_checkpoint, save_checkpoint
from trials.contract import EAGER, Assignment, Epoch, Report, Stopped
from trials.policy.folder import POLICY_PREFIX
from trials.runtime import choose_device, to_host, tune_process
from trials.tasks.base import Task
from trials.tasks.market.task import Trading


def _open_task(assignment: Assignment, device: torch.device) -> Task:
    if assignment.task.kind == "market":
        return Trading(assignment.task, assignment, device)
    from trials.tasks.gym.task import Playing

    assert assignment.task.kind == "gym"
    return Playing(assignment.task, assignment, device)


class Trainer:
    def __init__(self, assignment: Assignment, *, capture: bool = True) -> None:
        self._assignment, training = assignment, assignment.training
        self.device = choose_device(assignment.device, training.precision)
        self.task = _open_task(assignment, self.device)
        self.envs = self.task.envs
        self.agent: Agent = AGENTS[assignment.agent](
            assignment.params, training, self.envs, assignment.seed
        )
        mixed = training.precision == "bf16"
        self.steps = steps_for(self.agent.generator, mixed=mixed, capture=capture)

    def rounds_after(self, epoch: int) -> int:
        training = self._assignment.training
        return training.rounds * epoch // training.epochs

    def updates_after(self, epoch: int) -> int:
        return self.agent.updates_after(self.rounds_after(epoch))

    def train_epoch(self, epoch: int, stopping: Callable[[], bool] = bool) -> None:
        agent, envs, run = self.agent, self.envs, self.steps.run
        seeds = np.random.SeedSequence([self._assignment.seed, epoch]).generate_state(2).tolist()
        agent.begin_epoch(seeds[0])
        envs.begin_epoch(seeds[1])
        rounds = range(self.rounds_after(epoch - 1), self.rounds_after(epoch))
        for done in rounds:
            run(agent.deciding(done))
            envs.advance(agent.actions, last=done == rounds[-1])
            for step in (agent.remember, *agent.learning(done)):
                if stopping():
                    raise Stopped
                run(step)

    @torch.inference_mode()
    def measure(self, stopping: Callable[[], bool] = bool) -> list[dict[str, Tensor]]:
        """What `assess` needs, still on the device."""
        agent, network = self.agent, self.agent.network
        weights = network.layout.views(agent.averaged)
        figures = {
            "values": network.values(weights, self.task.probes),
            "finite": agent.averaged.isfinite().all(),
            "totals": agent.totals,
            "largest_reward": agent.largest_reward(),
        }
        return [self.task.play(network.policy(weights), stopping), figures]

    def assess(self, epoch: int, played: dict[str, Tensor], figures: dict[str, Tensor]) -> Epoch:
        result, values = self.task.judge(played), figures["values"].double()
        largest = float(values.abs().max())
        updates = self.updates_after(epoch) - self.updates_after(epoch - 1)
        totals = (figures["totals"] / updates).tolist() if updates else [None] * 3
        gamma = float(self._assignment.params["gamma"])
        horizon = 1 / max(1 - gamma, 1 / self._assignment.training.rounds)
        health = {
            "value_ratio": largest / (max(float(figures["largest_reward"]), 1.0) * horizon),
            "edge_mass": totals[2],
            "input_dependence": float(values.std(1).max()) / max(largest, 1e-30),
        }
        return Epoch(
            epoch=epoch,
            # The argmax of NaNs is still an action, and would be scored like a choice.
            score=result.score if figures["finite"] and math.isfinite(largest) else math.nan,
            loss=totals[0],
            grad_norm=totals[1],
            active=result.active,
            health=result.health.model_copy(update=health),
        )


def train(
    assignment: Assignment, checkpoint: str | None, stopping: Callable[[], bool]
) -> Iterator[Report]:
    tune_process()
    trainer = Trainer(assignment, capture=os.environ.get(EAGER, "0") in ("", "0"))
    with closing(trainer.task):
        yield from _epochs(trainer, assignment, checkpoint, stopping)


def _epochs(
    trainer: Trainer, assignment: Assignment, checkpoint: str | None, stopping: Callable[[], bool]
) -> Iterator[Report]:
    layout, state = trainer.agent.network.layout, trainer.agent.tensors()
    kept = torch.zeros(layout.size)  # The weights of the epoch that counts as the trial's score.
    policy = {POLICY_PREFIX + name: view for name, view in layout.views(kept).items()}
    progress, folder, last = Progress(), assignment.folder, assignment.training.epochs
    if checkpoint and folder:
        progress = restore_checkpoint(folder / checkpoint, policy | state)
    for number in range(progress.epoch + 1, last + 1):
        started = time.perf_counter()
        trainer.train_epoch(number, stopping)
        resumable = folder and number < last
        wanted = state if resumable else {"averaged": trainer.agent.averaged}
        saved, *measured = to_host(wanted, *trainer.measure(stopping))
        epoch = trainer.assess(number, *measured)
        rank, kept_rank = (epoch.active, epoch.score), progress.kept_rank
        if assignment.score == "last" or kept_rank is None or rank > kept_rank:
            kept.copy_(saved["averaged"])
            kept_rank = rank
        progress = Progress(number, kept_rank)
        if folder:
            tensors = policy | saved if resumable else policy
            checkpoint = save_checkpoint(folder, assignment.attempt, progress, tensors)
        yield Report(
            epoch=epoch,
            checkpoint=checkpoint,
            seconds=time.perf_counter() - started,
            steps=trainer.rounds_after(number) * assignment.training.envs,
            updates=trainer.updates_after(number),
            observation_size=trainer.envs.shape.observation_size,
            device=str(trainer.device),
        )
