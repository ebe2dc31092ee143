"""Rainbow's `act` and `update`: fixed shapes, state changed in place, no host reads."""

import torch
from torch import Generator, Tensor

from trials.agents.rainbow.curiosity import Curiosity
from trials.agents.rainbow.exploration import EpsilonGreedy, NoisyNets
from trials.agents.rainbow.network import QNetwork
from trials.agents.rainbow.schedule import Schedule
from trials.agents.rainbow.targets import GreedyChoice, HardFollow, SoftChoice, SoftFollow
from trials.contract import Params, Training
from trials.nets.optimiser import FlatAdam
from trials.nets.value_heads import Fit, Target
from trials.replay.horizons import Horizons
from trials.replay.ring import Ring, Windows
from trials.replay.samplers import PrioritisedSampler, UniformSampler
from trials.tasks.base import Environments

# Bars hold little signal, so a network soon fits their noise. Two things hold it back: a group
# lasso on the inputs, and scoring weights averaged over about this share of the trial's updates.
INPUT_LASSO = 0.25
AVERAGING_SHARE = 0.1


class Rainbow:
    def __init__(
        self, params: Params, training: Training, envs: Environments, *, seed: int, updates: int
    ) -> None:
        """`updates` is how many the whole trial will make; annealed values are spread over them."""
        device = envs.state.device
        self._envs = envs
        self.generator = Generator(device)
        self.network = QNetwork(params, envs.shape, training.width, device)
        self._schedule = Schedule(params, updates, device)
        self._build_weights(params, seed)
        self._build_replay(params, training, device)
        temperature, curiosity = params["entropy_coefficient"], params["curiosity_weight"]
        self._choose = SoftChoice(float(temperature)) if temperature else GreedyChoice()
        follow = HardFollow if training.target_update == "hard" else SoftFollow
        self._follow = follow(float(params["tau"]))
        self._curiosity = (
            Curiosity(envs.shape, float(curiosity), seed + 1, device) if curiosity else None
        )
        self._averaging_rate = 1 / max(1.0, AVERAGING_SHARE * updates)
        self._lasso = INPUT_LASSO * training.width**0.5
        self.totals = torch.zeros(3, device=device)
        """Loss, gradient norm and edge mass, summed over updates until the caller clears them."""

    def _build_weights(self, params: Params, seed: int) -> None:
        layout = self.network.layout
        initial = self.network.initial(seed)
        self._exploration = (
            NoisyNets(initial, self.network, float(params["noisy_sigma_init"]))
            if params["use_noisy_nets"]
            else EpsilonGreedy(initial, self._envs.shape.actions)
        )
        self._mean = layout.views(self._exploration.mean)
        self._online = layout.views(self._exploration.in_use)
        self._target_flat, self.averaged = initial.clone(), initial.clone()
        self._target = layout.views(self._target_flat)
        self._optimiser = FlatAdam(self._exploration.trainable)
        self._gradients = layout.views(self._optimiser.gradient)

    def _build_replay(self, params: Params, training: Training, device: torch.device) -> None:
        n_steps, batch_size = int(params["n_steps"]), int(params["batch_size"])
        self.ring = Ring(
            capacity=min(int(params["buffer_size"]), training.steps + training.envs),
            envs=training.envs,
            n_steps=n_steps,
            state_size=self._envs.state.shape[1],
            heads=self.network.heads,
            device=device,
        )
        self._sampler = (
            PrioritisedSampler(self.ring, batch_size, float(params["per_alpha"]))
            if params["use_per"]
            else UniformSampler(self.ring, batch_size)
        )
        self._horizons = Horizons(
            n_steps=n_steps,
            gamma=float(params["gamma"]),
            mixing=float(params.get("gae_lambda", 1)),
            device=device,
        )
        self._head_mask = torch.ones(training.envs, self.network.heads, device=device)
        self._bootstrap = float(params.get("ensemble_bootstrap", 1))
        self._optimism = float(params.get("ensemble_optimism", 0))
        self._relabelled = round(float(params.get("hindsight_ratio", 0)) * batch_size)

    def begin_epoch(self, seed: int) -> None:
        """Derives all that a checkpoint leaves out, so that a resumed trial matches exactly."""
        self.generator.manual_seed(seed)
        self.totals.zero_()
        self._schedule.advance(self._optimiser.steps)
        self._exploration.perturb(self.generator)

    @torch.inference_mode()
    def act(self) -> None:
        """Steps every environment once, and remembers what happened."""
        seen = self._envs.observe(self._envs.state)
        best = self.network.best_actions(self._online, seen, self._optimism)
        self._take(self._exploration.vary(best, self.generator, self._schedule.epsilon))

    @torch.inference_mode()
    def act_at_random(self) -> None:
        state, actions = self._envs.state, self._envs.shape.actions
        self._take(
            torch.randint(actions, (len(state),), generator=self.generator, device=state.device)
        )

    def _take(self, actions: Tensor) -> None:
        state = self._envs.state.clone()
        next_state, *outcome = self._envs.step(actions)
        if self._bootstrap < 1:
            self._head_mask.bernoulli_(self._bootstrap, generator=self.generator)
        self._sampler.added(self.ring.add(state, next_state, actions, *outcome, self._head_mask))

    @torch.inference_mode()
    def update(self) -> None:
        """One step of gradient descent on a batch from replay."""
        rows, importance = self._sampler.sample(self.generator, self._schedule.beta)
        windows = self.ring.windows(rows)
        if self._relabelled:
            self._relabel(windows)
        seen, action = self._envs.observe(windows.state[0]), windows.action[0, :, 0].long()
        if self._curiosity:
            windows.reward[0, :, 0] += self._curiosity.reward(
                seen=seen,
                action=action,
                next_seen=self._envs.observe(windows.next_state[0]),
                rate=self._schedule.learning_rate,
            )
        target = self._look_ahead(windows)
        actions = action.expand(self.network.heads, -1)
        outputs, backward = self.network.traced(self._online, seen, actions)
        fit = self.network.head.fit(outputs, target)
        shares = (windows.head_mask[0].T * importance).div_(fit.loss.numel())
        backward(self._gradients, fit.gradient * shares.unsqueeze(2))
        norm = self._descend()
        self._sampler.learnt(rows, fit.error)
        self._record(fit, shares, norm)

    def _relabel(self, windows: Windows) -> None:
        """Gives the batch's first samples another action, and makes them one step long."""
        part = Windows(*(field[0, : self._relabelled] for field in windows))
        actions, outcome = self._envs.relabel(part.state, self.generator)
        part.next_state.copy_(outcome.next_state)
        fields = (part.action, part.reward, part.terminated, part.continues)
        for field, values in zip(fields, (actions, *outcome[1:]), strict=True):
            field.copy_(values.unsqueeze(1))

    def _look_ahead(self, windows: Windows) -> Target:
        """Double DQN: the online network picks each next action, and the target values it."""
        ahead = self._horizons(windows)
        shape = (self.network.heads, *ahead.reward.shape[:2], -1)
        seen = self._envs.observe(ahead.next_state.flatten(0, 1))
        actions, bonus = self._choose(self.network.preferences(self._online, seen), self.generator)
        outputs = self.network.chosen(self._target, seen, actions).view(shape)
        reward, discount = ahead.reward.unsqueeze(0), ahead.discount.unsqueeze(0)
        if bonus is not None:
            reward = torch.addcmul(reward, discount, bonus.view(shape))
        return Target(outputs, reward, discount, self._horizons.mixture)

    def _descend(self) -> Tensor:
        optimiser, exploration = self._optimiser, self._exploration
        exploration.complete_gradient(optimiser.gradient)
        norm = optimiser.step(self._schedule.learning_rate)
        self._shrink_inputs()
        self.network.encoder.last.after_update(self._mean)
        self._follow(self._target_flat, exploration.mean, optimiser.steps)
        self.averaged.lerp_(exploration.mean, self._averaging_rate)
        self._schedule.advance(optimiser.steps)
        exploration.perturb(self.generator)
        return norm

    def _shrink_inputs(self) -> None:
        """A proximal step of the group lasso: inputs that carry no steady signal fade out."""
        rows = self._mean[self.network.encoder.first.weight]
        pull = self._schedule.learning_rate / rows.norm(dim=1, keepdim=True)
        rows.div_(pull.mul_(self._lasso).add_(1))

    def _record(self, fit: Fit, shares: Tensor, norm: Tensor) -> None:
        edge_mass = torch.zeros_like(norm) if fit.edge_mass is None else fit.edge_mass
        self.totals.add_(torch.stack([(fit.loss * shares).sum(), norm, edge_mass]))

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint must hold; restored in place."""
        parts = {
            "optimiser": self._optimiser.tensors(),
            "replay": self.ring.tensors(),
            "sampler": self._sampler.tensors(),
            "envs": self._envs.tensors(),
            "curiosity": self._curiosity.tensors() if self._curiosity else {},
        }
        return {
            "trainable": self._exploration.trainable,
            "target": self._target_flat,
            "averaged": self.averaged,
            **{f"{part}.{name}": t for part, held in parts.items() for name, t in held.items()},
        }
