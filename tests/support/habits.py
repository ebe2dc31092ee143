"""Environments as people write them, each with one habit that we must cope with."""

import os
import random
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Cue(gymnasium.Env):
    """Shows two numbers, and pays for an action that suits them. An episode has eight steps."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is no action"
        reward, self.steps = self.pay(action), self.steps + 1
        return self.draw(), reward, self.steps == 8, False, self.info()

    def draw(self):
        self.cue = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.cue

    def pay(self, action):
        return float(action == (self.cue[0] > 0))

    def info(self):
        return {}


class Doors(Cue):
    """The higher doors pay more, but two of the five are locked, and trying one raises."""

    def __init__(self, source="info", several=False):
        self.source, self.rows = source, 1 + several
        self.action_space = spaces.MultiDiscrete([5, 5]) if several else spaces.Discrete(5, start=1)
        if source == "method":
            self.action_masks = lambda: self.open.ravel()
        if source == "attribute":
            self.action_masks = None
        if source == "observation":
            mask = spaces.MultiBinary(5 * self.rows)
            self.observation_space = spaces.Dict(cue=Cue.observation_space, action_mask=mask)

    def draw(self):
        self.open = self.np_random.permuted(np.tile([1, 1, 1, 0, 0], (self.rows, 1)), axis=1)
        cue, mask = super().draw(), self.open.ravel().astype(np.int8)
        if self.source == "attribute":
            self.action_masks = mask
        return {"cue": cue, "action_mask": mask} if self.source == "observation" else cue

    def pay(self, action):
        doors = np.ravel(action - self.action_space.start)
        if not self.open[range(self.rows), doors].all():
            raise RuntimeError(f"door {action} is locked")
        return float(doors.mean()) / 4

    def info(self):
        return {"action_mask": self.open.ravel()} if self.source == "info" else {}


class Aim(Cue):
    """Pays for amounts near the cue, each on a scale of its own."""

    action_space = spaces.Box(np.float32([0, -10]), np.float32([1, 30]))

    def pay(self, action):
        return 1 - float(np.abs((action - (0.5, 10)) / (0.5, 20) - self.cue).mean())


class Dials(Cue):
    action_space = spaces.MultiDiscrete([2, 3], start=[0, 10])

    def pay(self, action):
        return float(np.mean(action == (self.cue > 0) * (1, 2) + (0, 10)))


class Lamp(Cue):
    """Shows a picture in which the top or the bottom half is lit, and pays for naming which."""

    def __init__(self, shape=(8, 6, 3), rows_axis=0, dtype="uint8", beside=False):
        self.bright, self.rows_axis = 255 if dtype == "uint8" else 1, rows_axis
        self.observation_space = self.screen = spaces.Box(0, self.bright, tuple(shape), dtype)
        if beside:
            self.observation_space = spaces.Dict(screen=self.screen, clock=spaces.Discrete(9))

    def draw(self):
        lit = self.np_random.random(self.screen.shape) < 0.5
        dark = np.array_split(lit, 2, self.rows_axis)[int(super().draw()[0] > 0)]
        dark[...] = False
        picture = (lit * self.bright).astype(self.screen.dtype)
        plain = self.observation_space is self.screen
        return picture if plain else {"screen": picture, "clock": self.steps}


class Dim(Lamp):
    """Its pixels are of another size than it declares, and may differ by channel."""

    def __init__(self, high=255, dtype="float32", levels=(0.1, 0.4), channels=(1,)):
        super().__init__((8, 8, len(channels)), dtype="float32")
        self.observation_space = self.screen = spaces.Box(0, high, self.screen.shape, dtype)
        self.levels, self.channels = levels, channels

    def draw(self):
        return (np.where(super().draw(), *self.levels[::-1]) * self.channels).astype(np.float32)


class Budget(Cue):
    action_space = spaces.Box(np.float32([0, -np.inf]), np.float32([5e8, np.inf]))

    def pay(self, action):
        return float(action[0]) / 5e8


class Mission(Cue):
    observation_space = spaces.Dict(cue=Cue.observation_space, mission=spaces.Text(9))

    def draw(self):
        return {"cue": super().draw(), "mission": "go"}


class Exclusive(Cue):
    """Drives a simulator that takes one client at a time."""

    clients = 0

    def __init__(self):
        assert not Exclusive.clients, "the simulator is in use"
        Exclusive.clients += 1

    def close(self):
        Exclusive.clients -= 1


class Fused(Cue):
    """Raises once, if it finds its `fuse`."""

    def __init__(self, fuse):
        self.fuse = Path(fuse)

    def pay(self, action):
        if self.fuse.exists():
            self.fuse.unlink()
            raise RuntimeError("the fuse blew")
        return super().pay(action)


class Careless(Cue):
    """Draws from the global generators, as it is made too."""

    def __init__(self):
        self.bonus = random.random()

    def draw(self):
        self.cue = np.float32([np.random.uniform(-1, 1), random.uniform(-1, 1)])
        return self.cue

    def pay(self, action):
        return super().pay(action) + self.bonus * float(self.cue[1])


class Hoarder(Cue):
    """Draws from generators that it seeds once, as it is made. It takes its action for NumPy's."""

    def __init__(self):
        self.new, self.old = np.random.default_rng(42), np.random.RandomState(42)
        self.plain = random.Random(42)

    def pay(self, action):
        return self.new.random() + self.old.rand() + self.plain.random() + 0 * action.item()


class Counter(Cue):
    """Moves on through its data with each episode, whatever the seed."""

    paid = 0

    def pay(self, action):
        self.paid += 1
        return self.paid


class Unseeded(Cue):
    def draw(self):
        self.cue = np.random.default_rng().uniform(-1, 1, 2).astype(np.float32)
        return self.cue


class Marathon(Cue):
    """Pays only as it ends, the share of its steps that took action 1."""

    def __init__(self, length=1_200):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.ones = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.steps, self.ones = self.steps + 1, self.ones + action
        ended = self.steps == self.length
        return self.draw(), ended * self.ones / self.length, ended, False, {}


class Dated(Cue):
    """Keeps to the old gym API, and gives its reward as an array."""

    def seed(self, seed):
        self.np_random = np.random.default_rng(seed)

    def reset(self):
        return super().reset()[0]

    def step(self, action):
        seen, reward, done, _, info = super().step(action)
        return seen, np.array([reward]), done, info


class Reader(Cue):
    """Opens a file by a relative path at every step."""

    def pay(self, action):
        return float(Path("wage.txt").read_text())


class Brittle(Cue):
    def __init__(self, after=3, exits=False):
        self.left, self.exits = after, exits

    def pay(self, action):
        self.left -= 1
        if self.exits and not self.left:
            os._exit(3)
        return 1 / self.left  # The line to blame.


class Sleepy(Cue):
    def pay(self, action):
        time.sleep(0.0011)
        return super().pay(action)


for each in (Cue, Dim, *Cue.__subclasses__()):
    gymnasium.register(f"{each.__name__}-v0", entry_point=each)
