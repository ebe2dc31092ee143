"""Trains a built-in agent, an epoch at a time."""

import math
import time
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from trials.agents.rainbow.agent import Rainbow
from trials.bars.series import Bars
from trials.checkpoint import Progress, restore_checkpoint, save_checkpoint
from trials.contract import Assignment, Epoch, Health, MarketTask, MarketTerms, Report, Stopped
from trials.policy.folder import POLICY_PREFIX
from trials.runtime import choose_device, tune_process
from trials.scoring import input_dependence, probe_observations, validate
from trials.tasks.market.environments import MarketEnvironments
from trials.tasks.market.ledger import Market

_RANDOM_STEPS = 1_000


@lru_cache(maxsize=1)
def _load_market(path: Path, modified: int, terms: MarketTerms, device: torch.device) -> Market:
    """A warm worker usually trains on the same bars again."""
    return Market(Bars.load(path), terms, device)


class Trainer:
    """A round is one step of every environment, and the updates that fall due after it."""

    def __init__(self, assignment: Assignment) -> None:
        assert isinstance(assignment.task, MarketTask)
        self._assignment, self._task = assignment, assignment.task
        task, params, training = self._task, assignment.params, assignment.training
        self.device = choose_device(assignment.device)
        self._market = _load_market(
            task.bars, task.bars.stat().st_mtime_ns, task.terms, self.device
        )
        self._rounds = -(-training.steps // training.envs)
        random_steps = min(_RANDOM_STEPS, training.steps // training.epochs // 4)
        self._random_rounds = max(int(params["n_steps"]), random_steps // training.envs)
        self.envs = MarketEnvironments(
            self._market,
            params,
            end=task.validation_start,
            envs=training.envs,
            seed=assignment.seed,
        )
        updates = self._updates_after(self._rounds)
        self.agent = Rainbow(params, training, self.envs, seed=assignment.seed, updates=updates)

    def rounds_after(self, epoch: int) -> int:
        return self._rounds * epoch // self._assignment.training.epochs

    def updates_after(self, epoch: int) -> int:
        return self._updates_after(self.rounds_after(epoch))

    def _updates_after(self, rounds: int) -> int:
        training = self._assignment.training
        return max(0, rounds - self._random_rounds) * training.envs // training.steps_per_update

    def train_epoch(self, epoch: int, stopping: Callable[[], bool] = bool) -> None:
        agent = self.agent
        seeds = np.random.SeedSequence([self._assignment.seed, epoch])
        agent.begin_epoch(int(seeds.generate_state(1)[0]))
        mixed = self._assignment.training.precision == "bf16"
        with torch.autocast(self.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
            for done in range(self.rounds_after(epoch - 1), self.rounds_after(epoch)):
                if done < self._random_rounds:
                    agent.act_at_random()
                else:
                    agent.act()
                for _ in range(self._updates_after(done), self._updates_after(done + 1)):
                    if stopping():
                        raise Stopped
                    agent.update()

    @torch.inference_mode()
    def assess(self, epoch: int, stopping: Callable[[], bool] = bool) -> Epoch:
        agent, task, params = self.agent, self._task, self._assignment.params
        weights = agent.network.layout.views(agent.averaged)
        result = validate(agent.network.policy(weights), self._market, task, params, stopping)
        values = agent.network.values(weights, probe_observations(self._market, task))
        largest = float(values.abs().max())
        updates = self.updates_after(epoch) - self.updates_after(epoch - 1)
        loss, grad_norm, edge_mass = (agent.totals / updates).tolist() if updates else [None] * 3
        horizon = 1 / max(1 - float(params["gamma"]), 1 / self._rounds)
        reachable = max(agent.ring.largest_reward(), 1.0) * horizon
        return Epoch(
            epoch=epoch,
            # The argmax of NaNs is still an action, and would be scored like a choice.
            score=result.score if math.isfinite(largest) else math.nan,
            loss=loss,
            grad_norm=grad_norm,
            active=result.trades >= task.min_trades,
            health=Health(
                trades=result.trades,
                value_ratio=largest / reachable,
                edge_mass=edge_mass,
                input_dependence=input_dependence(values),
                bars=result.bars,
                skew=result.skew,
                kurtosis=result.kurtosis,
            ),
        )


def train(
    assignment: Assignment, checkpoint: str | None, stopping: Callable[[], bool]
) -> Iterator[Report]:
    tune_process()
    trainer = Trainer(assignment)
    # The weights of the epoch that counts as the trial's score.
    kept = trainer.agent.averaged.clone()
    views = trainer.agent.network.layout.views(kept)
    policy = {POLICY_PREFIX + name: view for name, view in views.items()}
    tensors = policy | trainer.agent.tensors()
    progress, folder = Progress(), assignment.folder
    if checkpoint and folder:
        progress = restore_checkpoint(folder / checkpoint, tensors)
    for number in range(progress.epoch + 1, assignment.training.epochs + 1):
        started = time.perf_counter()
        trainer.train_epoch(number, stopping)
        epoch = trainer.assess(number, stopping)
        rank, kept_rank = (epoch.active, epoch.score), progress.kept_rank
        if assignment.score == "last" or kept_rank is None or rank > kept_rank:
            kept.copy_(trainer.agent.averaged)
            kept_rank = rank
        progress = Progress(number, kept_rank)
        if folder:
            finished = number == assignment.training.epochs
            saved = policy if finished else tensors
            checkpoint = save_checkpoint(folder, assignment.attempt, progress, saved)
        yield Report(
            epoch=epoch,
            checkpoint=checkpoint,
            seconds=time.perf_counter() - started,
            steps=trainer.rounds_after(number) * assignment.training.envs,
            updates=trainer.updates_after(number),
            observation_size=trainer.envs.shape.observation_size,
            device=str(trainer.device),
        )
