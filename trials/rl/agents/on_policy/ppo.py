"""Implements PPO (Schulman et al. 2017), with a critic that predicts quantiles of the return."""

import torch
from torch import Tensor

from trials.common.contract import Training
from trials.maths.clipping import (
    clip_quantiles,
    clipped_policy_loss,
    clipped_quantile_loss,
)
from trials.maths.returns import gae
from trials.rl.agents.on_policy.learner import OnPolicyLearner
from trials.rl.agents.on_policy.space import PPO_METRICS, PpoConfig
from trials.rl.capture.steps import Step
from trials.rl.environments import Environments

_LEAST_VARIANCE = 1e-12


def policy_movement(log_ratios: Tensor, clip_range: float) -> tuple[Tensor, Tensor]:
    """Returns Schulman's estimate of KL(old, new), and the share of ratios past the clip range."""
    change = log_ratios.expm1()
    return (change - log_ratios).mean(), change.abs_().gt_(clip_range).mean()


def explained_variance(*, values: Tensor, targets: Tensor) -> Tensor:
    """Returns 1 for a perfect critic, and 0 for one that is no better than a constant."""
    unexplained = (targets - values).var(correction=0)
    return 1 - unexplained / targets.var(correction=0).clamp(min=_LEAST_VARIANCE)


class Ppo(OnPolicyLearner):
    _config: PpoConfig
    _metrics = PPO_METRICS

    def __init__(
        self, config: PpoConfig, training: Training, envs: Environments, seed: int
    ) -> None:
        super().__init__(config, training, envs, seed)
        size, quantiles = self._rollout.size, self.network.quantiles
        parts = self._rollout.actions.shape[1]
        self._fields = [envs.shape.observation_size, quantiles, parts, 1, 1, 1]
        # For each sample: its observation, raw quantiles, action, log-probability, advantage and
        # raw target. Every rollout fills it anew, so no checkpoint needs it.
        self._samples = self._flat.new_zeros((size, sum(self._fields)))
        batches = self._batches()
        self._order = self._flat.new_zeros((batches, -(-size // batches)), dtype=torch.long)
        self._batch = self._order.new_zeros(1)
        self._explained = self._flat.new_zeros(())
        self._taus = (torch.arange(quantiles, device=self._flat.device) + 0.5) / quantiles

    def _batches(self) -> int:
        """Returns how many minibatches a pass has.

        They are of one size, as near to `batch_size` as the rollout allows.
        """
        return max(1, round(self._rollout.size / self._config.batch_size))

    def updates_after(self, rounds: int) -> int:
        return rounds // self._rollout.steps * self._batches() * self._config.update_epochs

    def learning(self, round_index: int) -> list[Step]:
        if (round_index + 1) % self._rollout.steps:
            return []
        one_pass = [self.shuffle, *[self.update] * len(self._order)]
        # After a pass the rollout is off-policy, which V-trace allows for and GAE cannot.
        again = [self.estimate] * (self._config.advantage == "vtrace") + one_pass
        return [
            self.store,
            self.estimate,
            *one_pass,
            *again * (self._config.update_epochs - 1),
        ]

    @torch.no_grad()
    def store(self) -> None:
        """Copies the rollout into the samples, with the critic's quantiles for each state.

        The critic did not change during the rollout, so one batch gives what it predicted then.
        """
        seen, quantiles, actions, log_probs, *_ = self._samples.split(self._fields, dim=1)
        seen.copy_(self._envs.observe(self._rollout.states))
        quantiles.copy_(self.network.raw_quantiles(self._weights, seen))
        actions.copy_(self._rollout.actions)
        log_probs.copy_(self._rollout.log_probs.reshape(-1, 1))

    @torch.no_grad()
    def estimate(self) -> None:
        config = self._config
        seen, quantiles, *_, advantages, targets = self._samples.split(self._fields, dim=1)
        if config.advantage == "gae":
            found = gae(**self._return_inputs(quantiles.mean(1)), lam=config.gae_lambda)
        else:
            found = self._vtrace(seen)
        if self._normaliser:
            self._normaliser.observe(found.targets)
        centre = found.advantages.mean() if config.normalize_advantages else 0.0
        advantages.copy_(self._scaled(found.advantages - centre).reshape(-1, 1))
        targets.copy_(found.targets.reshape(-1, 1))
        self._explained.copy_(explained_variance(values=quantiles.mean(1), targets=targets[:, 0]))

    @torch.no_grad()
    def shuffle(self) -> None:
        keys = torch.rand(self._order.numel(), generator=self.generator, device=self._order.device)
        torch.remainder(keys.argsort(), len(self._samples), out=self._order.view(-1))
        self._batch.zero_()

    @torch.no_grad()
    def update(self) -> None:
        config, scale = self._config, self._scale
        rows = self._samples.index_select(0, self._order.index_select(0, self._batch).view(-1))
        self._batch.add_(1)
        seen, old_quantiles, actions, *columns, targets = rows.split(self._fields, dim=1)
        old_log_probs, advantages = (column.squeeze(1) for column in columns)

        def losses(log_probs: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor]:
            policy_loss = clipped_policy_loss(
                log_probs=log_probs,
                old_log_probs=old_log_probs,
                advantages=advantages,
                clip_range=config.clip_range,
            )
            clipped = clip_quantiles(
                quantiles=quantiles,
                old_quantiles=old_quantiles,
                clip_range=config.clip_range_vf,
                mode=config.distributional_vf_clip_mode,
                spread_factor=config.vf_spread_factor,
                scale=scale,
            )
            value_loss = clipped_quantile_loss(
                quantiles=quantiles,
                clipped=clipped,
                taus=self._taus,
                targets=scale.normalised(targets),
            )
            return policy_loss, value_loss / len(self._taus)

        def metrics(log_probs: Tensor) -> dict[str, Tensor]:
            moved = policy_movement(log_probs - old_log_probs, config.clip_range)
            return dict(zip(PPO_METRICS, (*moved, self._explained), strict=True))

        self._descend(seen, actions, losses, metrics)
