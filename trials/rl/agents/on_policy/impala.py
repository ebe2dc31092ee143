"""Implements IMPALA (Espeholt et al. 2018): one update a rollout, from an actor that lags."""

import torch
from torch import Tensor

from trials.common.contract import Training
from trials.maths.returns import gae
from trials.rl.agents.on_policy.learner import OnPolicyLearner
from trials.rl.agents.on_policy.space import ImpalaConfig
from trials.rl.capture.steps import Step
from trials.rl.environments import Environments


class Impala(OnPolicyLearner):
    _config: ImpalaConfig

    def __init__(
        self, config: ImpalaConfig, training: Training, envs: Environments, seed: int
    ) -> None:
        super().__init__(config, training, envs, seed)
        span = self.network.actor.span
        # The actor's weights after each of the last updates; the slot to write next is the oldest.
        self._history = self._flat[span].repeat(config.policy_lag + 1, 1)
        self._slot = self._flat.new_zeros(1, dtype=torch.long)
        lagging = self._flat.clone()
        self._acting, self._lagging = self.network.layout.views(lagging), lagging[span]

    def updates_after(self, rounds: int) -> int:
        return rounds // self._rollout.steps

    def learning(self, round_index: int) -> list[Step]:
        return [] if (round_index + 1) % self._rollout.steps else [self.update]

    @torch.no_grad()
    def update(self) -> None:
        config, rollout = self._config, self._rollout
        seen = self._envs.observe(rollout.states)
        if config.off_policy_correction == "none":
            found = gae(**self._return_inputs(self.network.values(self._weights, seen)), lam=1.0)
        else:
            found = self._vtrace(seen)
        if self._normaliser:
            self._normaliser.observe(found.targets)
        # Not centred: that would give weight back to the actions that V-trace has discounted.
        advantages = self._scaled(found.advantages).flatten()
        targets = self._scale.normalised(found.targets).flatten()

        def losses(log_probs: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
            return -log_probs * advantages, (values.squeeze(1) - targets).square() / 2

        self._descend(seen, rollout.actions, losses)
        self._history.index_copy_(0, self._slot, self._flat[None, self.network.actor.span])
        self._slot.add_(1).remainder_(len(self._history))
        torch.index_select(self._history, 0, self._slot, out=self._lagging[None])

    def tensors(self) -> dict[str, Tensor]:
        lag = {"history": self._history, "slot": self._slot, "lagging": self._lagging}
        return super().tensors() | lag
