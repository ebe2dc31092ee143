"""Trains a built-in agent an epoch at a time, with a checkpoint after each."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pkgutil import resolve_name
from typing import cast

import numpy as np
import torch
from torch import Tensor

from trials.common.contract import EAGER, Epoch, Report, Stopped, TrainerError
from trials.common.files import is_whole
from trials.common.objectives import SCORE, ReportError, averaged_count
from trials.rl.agents.base import Agent
from trials.rl.agents.registry import AGENTS
from trials.rl.capture.steps import steps_for
from trials.rl.checkpoints import restore_checkpoint, save_checkpoint
from trials.rl.environments import SAMPLE, Sampling, Session
from trials.rl.export.weights import Trained
from trials.rl.runtime import choose_device, to_host, tune_process
from trials.rl.shortlist import MOST_SAMPLED, Shortlist
from trials.rl.work import Assignment


class Trainer:
    def __init__(self, assignment: Assignment, *, capture: bool = True) -> None:
        self._assignment, training = assignment, assignment.training
        self.device = choose_device(assignment.device, training.precision)
        task = assignment.problem
        assert task is not None
        self.session: Session = resolve_name(task.session)(task, assignment, self.device)
        self.envs = self.session.envs
        make_agent = resolve_name(AGENTS[assignment.agent].agent)
        self.agent: Agent = make_agent(assignment.config, training, self.envs, assignment.seed)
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
        for round_index in rounds:
            run(agent.deciding(round_index))
            envs.advance(agent.actions, last=round_index == rounds[-1])
            for step in (agent.remember, *agent.learning(round_index)):
                if stopping():
                    raise Stopped
                run(step)

    @torch.inference_mode()
    def measure(
        self, stopping: Callable[[], bool] = bool, *, sample: bool = False
    ) -> list[dict[str, Tensor]]:
        """Plays the validation, and returns its record and other figures, still on the device."""
        agent, network, session = self.agent, self.agent.network, self.session
        weights = network.layout.views(agent.averaged)
        figures = {
            "values": network.values(weights, self.session.probes),
            "finite": agent.averaged.isfinite().all(),
            "totals": agent.totals.sums,
            "largest_reward": agent.largest_reward(),
        }
        play = session.play_sample if sample and isinstance(session, Sampling) else session.play
        return [play(Trained(network, weights), stopping), figures]

    @torch.inference_mode()
    def rescore(self, stopping: Callable[[], bool], epoch: Epoch, weights: Tensor) -> Epoch:
        """Scores an epoch's weights on the whole validation."""
        network = self.agent.network
        policy = Trained(network, network.layout.views(weights.to(self.device)))
        result = cast(Sampling, self.session).complete(policy, epoch.metrics, stopping)
        metrics = epoch.metrics | result.metrics
        return epoch.model_copy(update={"score": result.score, "metrics": metrics})

    def assess(self, epoch: int, played: dict[str, Tensor], figures: dict[str, Tensor]) -> Epoch:
        result, values = self.session.judge(played), figures["values"].double()
        largest = float(values.abs().max())
        updates = self.updates_after(epoch) - self.updates_after(epoch - 1)
        means = (figures["totals"] / updates).tolist() if updates else []
        metrics = dict(zip(self.agent.totals.names, means, strict=False))
        horizon = 1 / max(1 - self._assignment.config.gamma, 1 / self._assignment.training.rounds)
        metrics["value_ratio"] = largest / (max(float(figures["largest_reward"]), 1.0) * horizon)
        metrics["input_dependence"] = float(values.std(1).max()) / max(largest, 1e-30)
        # The argmax of NaNs is still an action, and would be scored like a choice.
        score = result.score if figures["finite"] and math.isfinite(largest) else math.nan
        fields = {SCORE: score, **result.metrics, **metrics}
        try:
            return self._assignment.objectives.epoch(epoch, fields, active=result.active)
        except ReportError as error:
            raise TrainerError(f"epoch {epoch}, with {updates} updates, {error}") from None


def train(
    assignment: Assignment,
    checkpoint: str | None = None,
    stopping: Callable[[], bool] = bool,
    output: Callable[[bytes], object] = len,
) -> Iterator[Report]:
    """Yields a report after each epoch, and raises `Stopped` soon after `stopping` turns true."""
    assignment.warm_up()  # First, so that the collector is told to leave its libraries alone.
    tune_process()
    trainer = Trainer(assignment, capture=os.environ.get(EAGER, "0") in ("", "0"))
    with closing(trainer.session):
        for report in _epochs(trainer, assignment, checkpoint, stopping):
            for epoch in (*report.revised, report.epoch):
                output(epoch.model_dump_json(exclude_none=True).encode() + b"\n")
            yield report


def _epochs(
    trainer: Trainer, assignment: Assignment, checkpoint: str | None, stopping: Callable[[], bool]
) -> Iterator[Report]:
    layout, state = trainer.agent.network.layout, trainer.agent.tensors()
    done, shortlist = 0, Shortlist(assignment.objectives, [])
    folder, last = assignment.folder, assignment.training.epochs
    # Training is repeatable, so without its checkpoint a trial loses only time.
    if checkpoint and folder and is_whole(folder / checkpoint):
        done = restore_checkpoint(folder / checkpoint, layout, shortlist, state)
    for number in range(done + 1, last + 1):
        started = time.perf_counter()
        trainer.train_epoch(number, stopping)
        played, figures = to_host(
            *trainer.measure(stopping, sample=_may_sample(assignment, number))
        )
        epoch, whole = trainer.assess(number, played, figures), SAMPLE not in played
        if assignment.score != "best":
            shortlist.entries.clear()
        shortlist.add(epoch, trainer.agent.averaged.to("cpu", copy=True), whole=whole)
        settled = shortlist.settle(
            MOST_SAMPLED * (number < last), partial(trainer.rescore, stopping)
        )
        if folder:
            checkpoint = f"attempt-{assignment.attempt}-epoch-{number}.safetensors"
            resumed_from = state if number < last else {}
            save_checkpoint(folder / checkpoint, number, layout, shortlist, resumed_from)
        yield Report(
            epoch=settled.pop(number, epoch),
            revised=tuple(settled.values()),
            checkpoint=checkpoint,
            last=number == last,
            seconds=time.perf_counter() - started,
            steps=trainer.rounds_after(number) * assignment.training.envs,
            updates=trainer.updates_after(number),
            observation_size=trainer.envs.shape.observation_size,
            device=str(trainer.device),
        )


def _may_sample(assignment: Assignment, number: int) -> bool:
    """Says whether part of the validation will do. A constraint or a second objective needs all."""
    epochs = assignment.training.epochs
    counts = number > epochs - averaged_count(assignment.score, epochs)
    return not (counts or assignment.scores_whole) and assignment.objectives.names == [SCORE]
