"""Updates a second beside Stable-Baselines3's DQN, on one thread; and a worker's memory.

Both train on the same vectorised market with three hidden layers of 128, a batch of 128,
16 environments and 8 steps an update. Acting is included and scoring is not.
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.common import Targets
from hpo.backends.local import LocalBackend
from hpo.backends.protocol import Ended, Job
from hpo.controller.work import assignment
from hpo.domain.trial import Trial
from hpo.service.context import Context
from hpo.service.planning import draft_study
from trials.contract import Assignment, Training
from trials.runtime import tune_process
from trials.spaces import RAINBOW
from trials.tasks.base import Environments
from trials.training import Trainer

ROUNDS, STEPS_A_ROUND = 10, 4_000
EXTRAS_OFF = {"use_dueling": False, "use_per": False, "use_noisy_nets": False, "n_steps": 1}


class MarketVecEnv(VecEnv):
    """Our own environments, so that the peer pays no more for the task than we do."""

    def __init__(self, envs: Environments) -> None:
        self._envs = envs
        seen = spaces.Box(-np.inf, np.inf, (envs.shape.observation_size,))
        super().__init__(len(envs.state), seen, spaces.Discrete(envs.shape.actions))

    def reset(self) -> np.ndarray:
        return self._envs.observe(self._envs.state).numpy()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = torch.from_numpy(actions)

    @torch.inference_mode()
    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        outcome = self._envs.step(self._actions)
        ended = outcome.continues.numpy() == 0
        infos: list[dict[str, Any]] = [{} for _ in ended]
        for index in np.flatnonzero(ended):
            last = self._envs.observe(outcome.next_state)[index].numpy()
            infos[index] = {"terminal_observation": last, "TimeLimit.truncated": True}
        return self.reset(), outcome.reward.numpy(), ended, infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def _unused(self, *_: Any, **__: Any) -> Any:
        return []

    close = set_attr = env_method = _unused


def peer(work: Assignment) -> DQN:
    training = work.training
    return DQN(
        "MlpPolicy",
        MarketVecEnv(Trainer(work).envs),
        batch_size=128,
        buffer_size=100_000,
        learning_starts=1_000,
        train_freq=1,
        gradient_steps=training.envs // training.steps_per_update,
        policy_kwargs={"net_arch": [training.width] * 3},
        device="cpu",
    )


def rates(work: Assignment) -> dict[str, list[float]]:
    """The contenders take turns, so that a busy moment slows them alike."""
    work = work.model_copy(
        update={"training": Training(steps=(ROUNDS + 1) * STEPS_A_ROUND, epochs=ROUNDS + 1)}
    )
    plain = work.model_copy(update={"params": RAINBOW.configure(EXTRAS_OFF)})
    ours, theirs = {"ours, extras off": Trainer(plain), "our defaults": Trainer(work)}, peer(plain)
    found: dict[str, list[float]] = {}
    for epoch in range(1, ROUNDS + 2):
        for name, trainer in ours.items():
            started = time.perf_counter()
            trainer.train_epoch(epoch)
            updates = trainer.updates_after(epoch) - trainer.updates_after(epoch - 1)
            found.setdefault(name, []).append(updates / (time.perf_counter() - started))
        started, before = time.perf_counter(), theirs._n_updates
        theirs.learn(STEPS_A_ROUND, reset_num_timesteps=False)
        found.setdefault("peer", []).append(
            (theirs._n_updates - before) / (time.perf_counter() - started)
        )
    return {name: measured[1:] for name, measured in found.items()}  # The first round warms up.


def worker_bytes(work: Assignment, folder: Path) -> int:
    backend, most = LocalBackend(1), 0
    backend.start(Job(id=0, work=work.model_copy(update={"folder": folder}), log=folder / "log"))
    worker = psutil.Process(next(iter(backend.processes())))
    while not any(isinstance(event, Ended) for event in backend.poll(0.02)):
        most = max(most, worker.memory_info().rss)
    backend.close()
    return most


def main() -> None:
    tune_process()  # The peer gets the same thread count and allocator settings.
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        spec = {"name": "speed", "task": {"kind": "market", "dataset": "planted"}}
        draft = draft_study(spec, Context(folder), folder)
        draft.bars[: draft.plan.market.test_start].save(bars := folder / "bars.safetensors")
        work = assignment(draft.plan, Trial(0, RAINBOW.configure(), 0), bars, None)
        work = work.model_copy(update={"device": "cpu"})
        found, memory = rates(work), worker_bytes(work, folder)
    ratios = {}
    for name, measured in found.items():
        each = [ours / theirs for ours, theirs in zip(measured, found["peer"], strict=True)]
        ratios[name] = statistics.median(each)
        spread = f"{ratios[name]:.2f}x the peer ({min(each):.2f} to {max(each):.2f})"
        print(f"{name}: {statistics.median(measured):.0f} updates a second, {spread}")
    targets.check(ratios["ours, extras off"] >= 1.3, "at least 1.3x the peer with our extras off")
    targets.check(memory < 600e6, f"a worker on the defaults peaks at {memory / 1e6:.0f} MB")
    targets.exit()


if __name__ == "__main__":
    main()
