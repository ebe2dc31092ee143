"""A whole agent in one file: linear Q-learning from random actions, with no replay."""

import torch

from trials.common.contract import Training
from trials.common.space import POSITIVE, SHARE, ranged
from trials.rl.agents.base import Totals
from trials.rl.agents.registry import AgentConfig, AgentType, Preset
from trials.rl.nets.layers import Layout, Linear


class Config(AgentConfig):
    step_size: float


class Cost:
    def __init__(self, config, training, sizes):
        self._weights, self._steps = sizes.observation * sizes.actions, training.steps

    def operations(self):
        return self._weights * self._steps

    def tensor_bytes(self):
        return 8 * self._weights


class Network:
    def __init__(self, config, shape, width, device):
        self.layout = Layout()
        self.layer = Linear(self.layout, "q", shape.observation_size, shape.actions)

    def values(self, weights, observations):
        return self.layer(weights, observations)[None]

    def ratings(self, weights, observations):
        return self.layer(weights, observations)

    def policy(self, weights):
        return lambda observations: self.layer(weights, observations).argmax(1)


class LinearQ:
    def __init__(self, config, training, envs, seed):
        self._config, self._envs, self.generator = config, envs, torch.Generator()
        self.network = Network(config, envs.shape, training.width, "cpu")
        self.averaged = self.network.layout.initial(seed)
        self._gradient, self._largest = torch.zeros_like(self.averaged), torch.zeros(())
        self.actions = torch.zeros(training.envs, dtype=torch.long)
        self.totals = Totals(("loss", "grad_norm", "reward"), "cpu")

    def begin_epoch(self, seed):
        self.generator.manual_seed(seed)
        self.totals.sums.zero_()

    def deciding(self, done):
        return self.decide

    def decide(self):
        self.actions.random_(self._envs.shape.actions, generator=self.generator)

    def remember(self):
        envs, layer, views = self._envs, self.network.layer, self.network.layout.views
        seen, weights, taken = envs.observe(envs.state).clone(), views(self.averaged), self.actions
        next_state, reward, terminated, _ = envs.step(taken)
        ahead = layer(weights, envs.observe(next_state)).amax(1) * (1 - terminated)
        values = layer(weights, seen)
        error = values.gather(1, taken[:, None]) - (reward + self._config.gamma * ahead)[:, None]
        slope = torch.zeros_like(values).scatter_(1, taken[:, None], error / len(error))
        layer.store_gradients(views(self._gradient), seen, slope)
        self.averaged.sub_(self._gradient, alpha=self._config.step_size)
        self._largest.clamp_(min=reward.abs().max())
        norm = self._gradient.norm()
        self.totals.add(loss=error.square().mean(), grad_norm=norm, reward=reward.mean())

    def learning(self, done):
        return []

    def updates_after(self, rounds):
        return rounds

    def largest_reward(self):
        return self._largest

    def tensors(self):
        return {"averaged": self.averaged, "largest": self._largest, **self._envs.tensors()}


agents = [
    AgentType(
        name="linear",
        dimensions=(
            ranged("step_size", (0.01, 0.1), 0.05, POSITIVE, "Size of each step", log=True),
            ranged("gamma", (0.0, 0.9), 0.5, SHARE, "Discount for each step"),
        ),
        config=Config,
        cost=Cost,
        agent=f"{__name__}:LinearQ",
        network=f"{__name__}:Network",
        presets={"market": Preset(Training(steps=3_200, epochs=2))},
    )
]
