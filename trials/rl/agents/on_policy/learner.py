"""Holds what PPO and IMPALA share: acting, the rollout, and a step of gradient descent."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trials.common.contract import Training
from trials.maths.clipping import ReturnScale
from trials.maths.returns import Estimates, Truncation, vtrace
from trials.rl.agents.base import Totals, named_parts
from trials.rl.agents.on_policy.network import ActorCritic
from trials.rl.agents.on_policy.space import OnPolicyConfig
from trials.rl.capture.steps import Step
from trials.rl.environments import IDLE, Environments, Outcome
from trials.rl.nets.layers import Weights
from trials.rl.nets.optimiser import FlatAdam
from trials.rl.runtime import full_precision, generator_on

_LEAST_RATE = 0.05
_LEAST_DEVIATION = 1e-2


class Rollout:
    """Holds fields shaped [steps, envs], and states and actions shaped [steps * envs, any]."""

    def __init__(self, steps: int, state: Tensor, actions: Tensor) -> None:
        (envs, size), parts = state.shape, actions[0].numel()
        self.steps, self.size = steps, steps * envs
        self._rows = state.new_zeros((steps, envs, 2 * size + parts + 4))
        self._cursor = state.new_zeros(1, dtype=torch.long)
        *wide, figures = self._rows.split([size, size, parts, 4], dim=2)
        self.states, self.next_states, self.actions = (each.flatten(0, 1) for each in wide)
        self.log_probs, self.rewards, self.terminated, self.continues = figures.unbind(2)

    def add(self, state: Tensor, actions: Tensor, log_probs: Tensor, outcome: Outcome) -> None:
        row = torch.column_stack([state, outcome.next_state, actions, log_probs, *outcome[1:]])
        self._rows.index_copy_(0, self._cursor, row[None])
        self._cursor.add_(1).remainder_(self.steps)

    def truncation(self, next_values: Tensor) -> Truncation:
        return Truncation(self.continues <= 0, next_values)

    def tensors(self) -> dict[str, Tensor]:
        return {"rows": self._rows, "cursor": self._cursor}


class ReturnNormaliser:
    """Implements PopArt (van Hasselt et al. 2016).

    The statistics are stored among the weights, so every copy of the weights carries them.
    """

    def __init__(self, network: ActorCritic, weights: Weights) -> None:
        self._mean, self._deviation = network.scale(weights)
        output = network.critic.output
        self._weight, self._bias = weights[output.weight], weights[output.bias]
        self._rollouts = torch.zeros_like(self._mean)

    def observe(self, targets: Tensor) -> None:
        rate = self._rollouts.add_(1).reciprocal().clamp_(min=_LEAST_RATE)
        mean = self._mean.lerp(targets.mean(), rate)
        earlier = self._deviation.square() + (self._mean - mean).square()
        variance = earlier.lerp((targets - mean).square().mean(), rate)
        deviation = variance.sqrt().clamp_(min=_LEAST_DEVIATION)
        self._weight.mul_(self._deviation / deviation)
        self._bias.mul_(self._deviation).add_(self._mean - mean).div_(deviation)
        self._mean.copy_(mean)
        self._deviation.copy_(deviation)

    def tensors(self) -> dict[str, Tensor]:
        return {"rollouts": self._rollouts}


Losses = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Turns the actions' log-probabilities and the critic's outputs into two losses, each [B]."""
Measure = Callable[[Tensor], dict[str, Tensor]]
"""Given the log-probabilities of the actions, it returns the metrics of an update."""


class OnPolicyLearner:
    _metrics: tuple[str, ...] = ()

    def __init__(
        self, config: OnPolicyConfig, training: Training, envs: Environments, seed: int
    ) -> None:
        device = envs.state.device
        self._config, self._envs = config, envs
        self.generator = generator_on(device)
        self.network = network = ActorCritic(config, envs.shape, training.width, device)
        self._distribution = drawn = network.distribution
        self.actions = torch.zeros((training.envs, *drawn.parts), dtype=drawn.dtype, device=device)
        # No longer than an epoch, so that every report has learning to show.
        steps = min(config.rollout_steps, training.rounds // training.epochs)
        self._rollout = Rollout(max(1, steps), envs.state, self.actions)
        self._flat = network.layout.initial(seed).to(device)
        self.averaged, self._gradient = self._flat.clone(), torch.zeros_like(self._flat)
        self._weights = self._acting = network.layout.views(self._flat)
        self._gradients = network.layout.views(self._gradient)
        self._scale = ReturnScale(*network.scale(self._weights))
        self._towers = (network.actor, network.critic)
        self._optimisers = [
            FlatAdam(self._flat[t.span], config.max_grad_norm, self._gradient[t.span])
            for t in self._towers
        ]
        self._normaliser = (
            ReturnNormaliser(network, self._weights) if config.normalize_returns else None
        )
        self._updates = max(1, self.updates_after(training.rounds))
        rate = config.learning_rate
        self._rates = torch.tensor([rate, rate * config.critic_rate_ratio], device=device)
        self._log_probs = torch.zeros(training.envs, device=device)
        self._largest_reward = self._flat.new_zeros(())
        self.totals = Totals(("loss", "grad_norm", *self._metrics), device)

    def updates_after(self, rounds: int) -> int:
        raise NotImplementedError

    def begin_epoch(self, seed: int) -> None:
        self.generator.manual_seed(seed)
        self.totals.sums.zero_()

    def deciding(self, round_index: int) -> Step:
        return self.decide

    def largest_reward(self) -> Tensor:
        return self._largest_reward

    @torch.no_grad()
    def decide(self) -> None:
        seen = self._envs.observe(self._envs.state)
        outputs = self.network.actor(self._acting, seen)
        actions, log_probs = self._distribution.sample(outputs, seen, self.generator)
        self.actions.copy_(actions)
        self._log_probs.copy_(log_probs)

    @torch.no_grad()
    def remember(self) -> None:
        state = self._envs.state.clone()
        self._rollout.add(state, self.actions, self._log_probs, self._envs.step(self.actions))

    def _vtrace(self, seen: Tensor) -> Estimates:
        """Returns V-trace's estimates under the learner's current weights.

        `seen` holds the rollout's observations.
        """
        rollout = self._rollout
        outputs = self.network.actor(self._weights, seen)
        taken, _ = self._distribution.judged(outputs, seen, rollout.actions)
        return vtrace(
            **self._return_inputs(self.network.values(self._weights, seen)),
            behaviour_log_probs=rollout.log_probs,
            target_log_probs=taken.view(rollout.rewards.shape),
            rho_bar=self._config.rho_bar,
            c_bar=self._config.c_bar,
        )

    def _return_inputs(self, values: Tensor) -> dict[str, Any]:
        """Returns the arguments that GAE and V-trace share.

        `values` holds the unnormalised values of the rollout's states.
        """
        rollout = self._rollout
        self._largest_reward.clamp_(min=rollout.rewards.abs().max())
        reached = self.network.values(self._weights, self._envs.observe(rollout.next_states))
        next_values = reached.view(rollout.rewards.shape)
        rewards, values = rollout.rewards, values.view(rollout.rewards.shape)
        if self._envs.shape.idles:  # Such a step terminates, so paying its value leaves no error.
            rewards = torch.where(rollout.continues == IDLE, values, rewards)
        return {
            "rewards": rewards,
            "values": values,
            "bootstrap": next_values[-1],
            "terminated": rollout.terminated,
            "truncation": rollout.truncation(next_values),
            "gamma": self._config.gamma,
        }

    def _scaled(self, advantages: Tensor) -> Tensor:
        if not self._config.normalize_advantages:
            return advantages / self._scale.deviation
        return advantages / advantages.square().mean().sqrt().add(1e-8)

    def _descend(
        self, seen: Tensor, actions: Tensor, losses: Losses, metrics: Measure | None = None
    ) -> None:
        """Takes one step of gradient descent on `losses`, for the observations `seen`.

        Autograd takes the loss as far as the outputs, and each tower takes it from there.
        """
        outputs, backwards = zip(
            *(t.traced(self._weights, seen) for t in self._towers), strict=True
        )
        with torch.enable_grad(), full_precision(seen):
            actor, critic = (each.requires_grad_() for each in outputs)
            log_probs, entropies = self._distribution.judged(actor, seen, actions)
            policy_loss, value_loss = losses(log_probs, critic)
            loss = policy_loss + value_loss
            if bonus := self._config.entropy_coefficient:
                loss = loss.sub(entropies(), alpha=bonus)
            slopes = torch.autograd.grad(loss.mean(), (actor, critic))
        for backward, slope in zip(backwards, slopes, strict=True):
            backward(self._gradients, slope)
        # The policy's loss can have either sign, and its size says nothing about health.
        own = metrics(log_probs.detach()) if metrics else {}
        self.totals.add(loss=value_loss.detach().mean(), grad_norm=self._apply_gradients(), **own)

    def _apply_gradients(self) -> Tensor:
        shape, decay = self._envs.shape, 1 - self._config.final_rate_share
        rates = self._rates * (self._optimisers[0].steps * (-decay / self._updates)).add_(1)
        norms = []
        for tower, optimiser, rate in zip(self._towers, self._optimisers, rates, strict=True):
            norms.append(optimiser.step(rate))
            tower.encoder.after_update(self._weights, rate, shape.input_lasso)
        self.averaged.lerp_(self._flat, 1 / max(1.0, shape.averaging_share * self._updates))
        return torch.hypot(*norms)

    def tensors(self) -> dict[str, Tensor]:
        own = {"weights": self._flat, "averaged": self.averaged, "reward": self._largest_reward}
        return own | named_parts(
            actor=self._optimisers[0].tensors(),
            critic=self._optimisers[1].tensors(),
            rollout=self._rollout.tensors(),
            normaliser=self._normaliser.tensors() if self._normaliser else {},
            envs=self._envs.tensors(),
        )
