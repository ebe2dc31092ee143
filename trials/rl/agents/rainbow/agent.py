"""Assembles Rainbow from the parts that its dimensions choose."""

import torch
from torch import Generator, Tensor

from trials.common.contract import Training
from trials.rl.agents.base import Totals, named_parts
from trials.rl.agents.rainbow.exploration import Curiosity, EpsilonGreedy, NoisyNets
from trials.rl.agents.rainbow.network import QNetwork
from trials.rl.agents.rainbow.space import RainbowConfig
from trials.rl.capture.steps import Step
from trials.rl.environments import IDLE, Environments, Outcome, Transitions
from trials.rl.nets.optimiser import FlatAdam
from trials.rl.nets.value_heads import Fit, Target
from trials.rl.replay import Horizons, PrioritisedSampler, Ring, UniformSampler, Windows
from trials.rl.runtime import generator_on

_RANDOM_STEPS = 1_000
# Neighbouring updates differ little, so this many stand for all those that an average covers.
_AVERAGED_SAMPLES = 32


class GreedyChoice:
    def __call__(self, preferences: Tensor, generator: Generator) -> tuple[Tensor, Tensor | None]:
        """Returns the next actions and any bonus to their value, each shaped [heads, B].

        `preferences` is [heads, B, actions].
        """
        return preferences.argmax(2), None


class SoftChoice(GreedyChoice):
    """Draws from softmax(Q / c), and adds c times its entropy, where c is the temperature."""

    def __init__(self, temperature: float) -> None:
        self._temperature = temperature

    def __call__(self, preferences: Tensor, generator: Generator) -> tuple[Tensor, Tensor | None]:
        logs = (preferences.float() / self._temperature).log_softmax(2)
        chances = logs.exp()
        draw = torch.rand((*logs.shape[:2], 1), generator=generator, device=logs.device)
        actions = torch.searchsorted(chances.cumsum(2), draw, right=True).squeeze(2)
        return actions.clamp_(max=logs.shape[2] - 1), (chances * logs).sum(2) * -self._temperature


class SoftUpdate:
    period = 0

    def __init__(self, tau: float) -> None:
        self.tau = tau

    def __call__(self, target: Tensor, online: Tensor, updates: Tensor) -> None:
        target.lerp_(online, self.tau)


class HardUpdate(SoftUpdate):
    def __init__(self, tau: float) -> None:
        super().__init__(tau)
        self.period = max(1, round(1 / tau))

    def __call__(self, target: Tensor, online: Tensor, updates: Tensor) -> None:
        due = updates.remainder(self.period) == 0
        torch.where(due, online, target, out=target)


class Schedule:
    def __init__(
        self, config: RainbowConfig, updates: int, exploring: float, device: torch.device
    ) -> None:
        rate = config.learning_rate
        warmup = max(1.0, config.warmup_ratio * updates)
        if config.exploration_fraction is not None:
            exploring = config.exploration_fraction
        ramps = [  # First value, last value, and the updates between them.
            (rate / warmup, rate, warmup),
            (config.per_beta_start, 1.0, updates),
            (1.0, config.final_epsilon, exploring * updates),
        ]
        self._first, self._last, lengths = torch.tensor(ramps, device=device).unbind(1)
        self._lengths = lengths.clamp(min=1)
        self._values = self._first.clone()
        self.learning_rate, self.beta, self.epsilon = self._values.unbind()

    def advance(self, updates: Tensor) -> None:
        progress = (updates / self._lengths).clamp_(max=1)
        torch.lerp(self._first, self._last, progress, out=self._values)


class Rainbow:
    uniform_sampler, prioritised_sampler, horizons = UniformSampler, PrioritisedSampler, Horizons
    curiosity = Curiosity

    def __init__(
        self, config: RainbowConfig, training: Training, envs: Environments, seed: int
    ) -> None:
        device = envs.state.device
        self._envs, self._training = envs, training
        random_steps = min(_RANDOM_STEPS, training.steps // training.epochs // 4)
        self._random_rounds = max(config.n_steps, random_steps // training.envs)
        updates = self.updates_after(training.rounds)
        self.generator = generator_on(device)
        self.actions = torch.zeros(training.envs, dtype=torch.long, device=device)
        self.network = QNetwork(config, envs.shape, training.width, device)
        self._learner = self.network
        self._schedule = Schedule(config, updates, envs.shape.exploring_share, device)
        self._build_weights(config, seed)
        self._build_replay(config, training, device)
        temperature, curiosity = config.entropy_coefficient, config.curiosity_weight
        self._choose = SoftChoice(temperature) if temperature else GreedyChoice()
        follow = HardUpdate if training.target_update == "hard" else SoftUpdate
        self._update_target = follow(config.tau)
        self._curiosity = (
            self.curiosity(envs.shape, curiosity, seed + 1, device) if curiosity else None
        )
        averaged_over = max(1.0, envs.shape.averaging_share * updates)
        self._averaging_gap = max(1, int(averaged_over / _AVERAGED_SAMPLES))
        self._averaging_rate = self._averaging_gap / averaged_over
        self.totals = Totals(("loss", "grad_norm", *self.network.head.metrics), device)

    def _build_weights(self, config: RainbowConfig, seed: int) -> None:
        layout = self.network.layout
        initial = self.network.initial(seed)
        self._exploration = (
            NoisyNets(initial, self.network, config.noisy_sigma_init)
            if config.use_noisy_nets
            else EpsilonGreedy(initial, self.network.allowed)
        )
        self._mean = layout.views(self._exploration.mean)
        self._online = layout.views(self._exploration.in_use)
        self._target_flat, self.averaged = initial.clone(), initial.clone()
        self._target = layout.views(self._target_flat)
        self._optimiser = FlatAdam(self._exploration.trainable)
        self._gradients = layout.views(self._optimiser.gradient)

    def _build_replay(
        self, config: RainbowConfig, training: Training, device: torch.device
    ) -> None:
        n_steps, batch_size = config.n_steps, config.batch_size
        self.ring = Ring(
            capacity=min(config.buffer_size, training.steps + training.envs),
            envs=training.envs,
            n_steps=n_steps,
            state_size=self._envs.state.shape[1],
            heads=self.network.heads,
            device=device,
        )
        self._sampler = (
            self.prioritised_sampler(self.ring, batch_size, config.per_alpha)
            if config.use_per
            else self.uniform_sampler(self.ring, batch_size)
        )
        self._horizons = self.horizons(
            n_steps=n_steps,
            gamma=config.gamma,
            mixing=config.gae_lambda,
            device=device,
        )
        self._head_mask = torch.ones(training.envs, self.network.heads, device=device)
        self._bootstrap = config.ensemble_bootstrap
        self._optimism = config.ensemble_optimism
        self._relabelled = round(config.hindsight_ratio * batch_size)
        self._distinct = self._horizons.distinct(batch_size, self._relabelled)

    def begin_epoch(self, seed: int) -> None:
        self.generator.manual_seed(seed)
        self.totals.sums.zero_()
        self._schedule.advance(self._optimiser.steps)
        self._exploration.perturb(self.generator)

    def updates_after(self, rounds: int) -> int:
        steps = max(0, rounds - self._random_rounds) * self._training.envs
        return steps // self._training.steps_per_update

    def deciding(self, round_index: int) -> Step:
        return self._decide_at_random if round_index < self._random_rounds else self.decide

    def learning(self, round_index: int) -> list[Step]:
        steps: list[Step] = []
        for update in range(self.updates_after(round_index), self.updates_after(round_index + 1)):
            steps += (
                [self.update] if (update + 1) % self._averaging_gap else [self.update, self.average]
            )
        return steps

    def largest_reward(self) -> Tensor:
        return self.ring.largest_reward()

    @torch.inference_mode()
    def decide(self) -> None:
        seen = self._envs.observe(self._envs.state)
        best = self._learner.best_actions(self._online, seen, self._optimism)
        epsilon = self._schedule.epsilon
        self.actions.copy_(self._exploration.vary(best, seen, self.generator, epsilon))

    def _decide_at_random(self) -> None:
        self.actions.copy_(self.network.allowed.random(self._envs.state, self.generator))

    @torch.inference_mode()
    def remember(self) -> None:
        state, actions = self._envs.state.clone(), self.actions
        (next_state, *outcome, continues), heads = self._envs.step(actions), self._head_mask
        if self._bootstrap < 1:
            heads.bernoulli_(self._bootstrap, generator=self.generator)
        if self._envs.shape.idles:  # No head learns from such a step.
            heads, continues = heads * (continues != IDLE)[:, None], continues.clamp(min=0)
        self._sampler.added(self.ring.add(state, next_state, actions, *outcome, continues, heads))

    @torch.inference_mode()
    def update(self) -> None:
        """Takes one step of gradient descent on a batch from replay."""
        rows, importance = self._sampler.sample(self.generator, self._schedule.beta)
        windows = self.ring.windows(rows)
        if self._relabelled:
            self._relabel(windows)
        # Transitions from elsewhere say nothing about the rows that they have replaced.
        own = 0 if self._envs.relabels_in_place else self._relabelled
        if own:
            importance[:own].fill_(1)
        seen, action = self._envs.observe(windows.state[0]), windows.action[0, :, 0].long()
        if self._curiosity:
            self._add_curiosity(self._curiosity, windows)
        target = self._td_target(windows)
        actions = action.expand(self.network.heads, -1)
        outputs, backward = self._learner.traced(self._online, seen, actions)
        fit = self._learner.head.fit(outputs, target)
        loss = self._weigh(fit, windows.head_mask[0], importance)
        backward(self._gradients, fit.gradient)
        norm = self._descend()
        if self._envs.shape.idles:  # An error that is never learnt would keep its priority.
            fit.error.mul_(windows.head_mask[0].amax(1))
        if own < len(rows):
            self._sampler.learnt(rows[own:], fit.error[:, own:])
        self.totals.add(loss=loss, grad_norm=norm, **fit.metrics)

    def _weigh(self, fit: Fit, head_mask: Tensor, importance: Tensor) -> Tensor:
        """Returns the batch's loss, and scales the fit's gradient to be that of it."""
        shares = (head_mask.T * importance).div_(fit.loss.numel())
        fit.gradient.mul_(shares.unsqueeze(2))
        return (fit.loss * shares).sum()

    def average(self) -> None:
        self.averaged.lerp_(self._exploration.mean, self._averaging_rate)

    def _add_curiosity(self, curiosity: Curiosity, windows: Windows) -> None:
        """Rewards each step of a window, so that a longer return does not dilute the weight."""
        state, next_state, action, reward = windows[:4]
        reward += curiosity.reward(
            seen=self._envs.observe(state.flatten(0, 1)),
            action=action.flatten().long(),
            next_seen=self._envs.observe(next_state.flatten(0, 1)),
            rate=self._schedule.learning_rate,
        ).view_as(reward)

    def _relabel(self, windows: Windows) -> None:
        """Replaces the batch's first samples by ones from hindsight, each one step long."""
        state, next_state, *columns, _ = (field[0, : self._relabelled] for field in windows)
        action, *figures = (column.squeeze(1) for column in columns)
        recorded = Transitions(state, action, Outcome(next_state, *figures))
        found = self._envs.relabel(recorded, self.generator)
        pairs = zip((*recorded[:2], *recorded.outcome), (*found[:2], *found.outcome), strict=True)
        for field, values in pairs:
            if values is not field:
                field.copy_(values)

    def _td_target(self, windows: Windows) -> Target:
        """Returns the Double DQN target.

        The online network picks each next action, and the target network values it.
        """
        ahead = self._horizons(windows)
        shape = (self.network.heads, *ahead.reward.shape[:2], -1)
        seen = self._envs.observe(self._distinct.pick(ahead.next_state.flatten(0, 1)))
        actions, bonus = self._choose(self._learner.preferences(self._online, seen), self.generator)
        outputs = self._distinct.spread(self._learner.chosen(self._target, seen, actions)).view(
            shape
        )
        reward, discount = ahead.reward.unsqueeze(0), ahead.discount.unsqueeze(0)
        if bonus is not None:
            reward = torch.addcmul(reward, discount, self._distinct.spread(bonus).view(shape))
        return Target(outputs, reward, discount, self._horizons.mixture)

    def _descend(self) -> Tensor:
        optimiser, exploration = self._optimiser, self._exploration
        exploration.complete_gradient(optimiser.gradient)
        norm = optimiser.step(self._schedule.learning_rate)
        lasso = self._envs.shape.input_lasso
        self.network.encoder.after_update(self._mean, self._schedule.learning_rate, lasso)
        self._update_target(self._target_flat, exploration.mean, optimiser.steps)
        self._schedule.advance(optimiser.steps)
        exploration.perturb(self.generator)
        return norm

    def tensors(self) -> dict[str, Tensor]:
        weights = {
            "trainable": self._exploration.trainable,
            "target": self._target_flat,
            "averaged": self.averaged,
        }
        return weights | named_parts(
            optimiser=self._optimiser.tensors(),
            replay=self.ring.tensors(),
            sampler=self._sampler.tensors(),
            envs=self._envs.tensors(),
            curiosity=self._curiosity.tensors() if self._curiosity else {},
        )
