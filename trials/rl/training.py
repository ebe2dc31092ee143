"""Trains a built-in agent an epoch at a time, with a checkpoint after each."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from trials.common.contract import EAGER, Epoch, Report, Stopped, TrainerError
from trials.common.files import NO_CHECKSUM, is_whole, with_checksum, write_atomically
from trials.common.objectives import SCORE, ReportError
from trials.rl.agents.base import Agent
from trials.rl.agents.registry import AGENTS
from trials.rl.capture.steps import steps_for
from trials.rl.environments import Session
from trials.rl.export.folder import POLICY_PREFIX
from trials.rl.export.weights import Trained
from trials.rl.runtime import choose_device, to_host, tune_process
from trials.rl.work import Assignment

FORMAT_VERSION = "1"


@dataclass(frozen=True)
class Progress:
    epoch: int = 0
    kept_rank: tuple[float, float] | None = None


def save_checkpoint(
    folder: Path, attempt: int, progress: Progress, tensors: dict[str, Tensor]
) -> str:
    name = f"attempt-{attempt}-epoch-{progress.epoch}.safetensors"
    metadata = {"checkpoint_version": FORMAT_VERSION, "progress": json.dumps(asdict(progress))}
    # Copies: safetensors refuses views that share a buffer.
    copies = {key: tensor.to("cpu", copy=True) for key, tensor in tensors.items()}
    write_atomically(folder / name, with_checksum(save(copies, metadata | NO_CHECKSUM)))
    return name


@torch.no_grad()
def restore_checkpoint(path: Path, tensors: dict[str, Tensor]) -> Progress:
    """Fills `tensors` in place, so that whatever holds a view of one stays valid."""
    with safe_open(path, framework="pt") as file:
        metadata = file.metadata()
        if (version := metadata["checkpoint_version"]) != FORMAT_VERSION:
            raise ValueError(f"{path} is a checkpoint of format {version}. Upgrade rainbow-hpo.")
        for key, tensor in tensors.items():
            tensor.copy_(file.get_tensor(key))
    progress = json.loads(metadata["progress"])
    return Progress(progress["epoch"], tuple(progress["kept_rank"]))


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
    def measure(self, stopping: Callable[[], bool] = bool) -> list[dict[str, Tensor]]:
        """Plays the validation, and returns what `assess` needs, still on the device."""
        agent, network = self.agent, self.agent.network
        weights = network.layout.views(agent.averaged)
        figures = {
            "values": network.values(weights, self.session.probes),
            "finite": agent.averaged.isfinite().all(),
            "totals": agent.totals.sums,
            "largest_reward": agent.largest_reward(),
        }
        return [self.session.play(Trained(network, weights), stopping), figures]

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
    output: Callable[[bytes], object] | None = None,
) -> Iterator[Report]:
    """Yields a report after each epoch, and raises `Stopped` soon after `stopping` turns true."""
    assignment.warm_up()  # First, so that the collector is told to leave its libraries alone.
    tune_process()
    trainer = Trainer(assignment, capture=os.environ.get(EAGER, "0") in ("", "0"))
    with closing(trainer.session):
        for report in _epochs(trainer, assignment, checkpoint, stopping):
            if output:
                output(report.epoch.model_dump_json(exclude_none=True).encode() + b"\n")
            yield report


def _epochs(
    trainer: Trainer, assignment: Assignment, checkpoint: str | None, stopping: Callable[[], bool]
) -> Iterator[Report]:
    layout, state = trainer.agent.network.layout, trainer.agent.tensors()
    kept = torch.zeros(layout.size)  # The weights of the epoch that counts as the trial's score.
    policy = {POLICY_PREFIX + name: view for name, view in layout.views(kept).items()}
    progress, folder, last = Progress(), assignment.folder, assignment.training.epochs
    # Training is repeatable, so without its checkpoint a trial loses only time.
    if checkpoint and folder and is_whole(folder / checkpoint):
        progress = restore_checkpoint(folder / checkpoint, policy | state)
    for number in range(progress.epoch + 1, last + 1):
        started = time.perf_counter()
        trainer.train_epoch(number, stopping)
        epoch = trainer.assess(number, *to_host(*trainer.measure(stopping)))
        rank, kept_rank = assignment.objectives.rank(epoch), progress.kept_rank
        if assignment.score != "best" or kept_rank is None or rank > kept_rank:
            kept.copy_(trainer.agent.averaged)
            kept_rank = rank
        progress = Progress(number, kept_rank)
        if folder:
            tensors = policy | state if number < last else policy
            checkpoint = save_checkpoint(folder, assignment.attempt, progress, tensors)
        yield Report(
            epoch=epoch,
            checkpoint=checkpoint,
            last=number == last,
            seconds=time.perf_counter() - started,
            steps=trainer.rounds_after(number) * assignment.training.envs,
            updates=trainer.updates_after(number),
            observation_size=trainer.envs.shape.observation_size,
            device=str(trainer.device),
        )
