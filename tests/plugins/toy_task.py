"""A whole kind of task in one file: say whether a number lies above a threshold."""

from statistics import NormalDist
from typing import Literal

import torch
from pydantic import BaseModel

from hpo.reporting.formatter import ResultFormatter
from trials.common.space import POSITIVE, ranged
from trials.common.task import Kind, Snapshot, TaskSpec
from trials.rl.agents.registry import Sizes
from trials.rl.environments import Outcome, TaskShape, Validation
from trials.rl.export.folder import ExportedPolicy
from trials.rl.export.weights import read_exported, read_finalists
from trials.rl.problem import Problem

SHAPE = TaskShape(observation_size=1, actions=2, sequence_length=1, value_scale=1)


class ThresholdSpec(TaskSpec):
    kind: Literal["threshold"] = "threshold"
    threshold: float = 0.0


def take_snapshot(spec, origin):
    writers = {"threshold": lambda path: path.write_text(str(spec.threshold))}
    return Snapshot(ThresholdProblem(), writers)


class ThresholdProblem(Problem):
    family = "gym"
    dimensions = (ranged("prize", (0.5, 2.0), 1.0, POSITIVE, "Reward for a right answer"),)
    session = f"{__name__}:Session"
    final_test = f"{__name__}:run_test"
    policy = f"{__name__}:Policy"

    kind: str = "threshold"

    def sizes(self):
        return Sizes(observation=1, actions=2, state=1)

    def inputs(self, folder, *, test):
        return {"threshold": folder / "threshold.txt"}

    def manifest_fields(self, params, folder, tested):
        return {"threshold": {}}


class Config(BaseModel):
    prize: float


def right_answers(policy, work, seed):
    numbers = torch.rand(400, 1, generator=torch.Generator().manual_seed(seed)) * 2 - 1
    threshold = float(work.inputs["threshold"].read_text())
    return (policy(numbers) == (numbers[:, 0] > threshold)).double()


class Session:
    """It serves as its own environments, whose episodes are one step long."""

    shape, relabels_in_place = SHAPE, False

    def __init__(self, task, work, device):
        self.envs, self._work, self._generator = self, work, torch.Generator()
        self._threshold = float(work.inputs["threshold"].read_text())
        self._prize = Config(**work.params).prize
        self.state, self.probes = torch.zeros(work.training.envs, 1), torch.tensor([[-1.0], [1.0]])
        self._next = self.state.clone()

    def begin_epoch(self, seed):
        self._generator.manual_seed(seed)
        self.state.uniform_(-1, 1, generator=self._generator)

    def observe(self, states):
        return states

    def advance(self, actions, *, last):
        self._next.uniform_(-1, 1, generator=self._generator)

    def step(self, actions):
        reward = (actions == (self.state[:, 0] > self._threshold)) * self._prize
        self.state.copy_(self._next)
        return Outcome(self._next, reward, torch.ones_like(reward), torch.zeros_like(reward))

    def tensors(self):
        return {}

    def play(self, policy, stopping):
        return {"right": right_answers(policy, self._work, seed=0)}

    def judge(self, played):
        return Validation(float(played["right"].mean()), metrics={"answers": len(played["right"])})

    def close(self):
        pass


def run_test(task, work, stopping):
    answers = [right_answers(policy, work, seed=1) for policy in read_finalists(work, SHAPE)]
    chosen = answers[work.chosen]
    score, margin = float(chosen.mean()), NormalDist().inv_cdf(0.95) * float(chosen.std()) / 20
    seeds = [float(each.mean()) for each in answers]
    return {"test": {"score": score, "low": score - margin, "high": score + margin, "seeds": seeds}}


class Policy(ExportedPolicy):
    def __init__(self, folder, manifest):
        super().__init__(folder, manifest)
        self._policy = read_exported(folder, manifest, lambda config: SHAPE)

    def is_above(self, number):
        return bool(self._policy(torch.tensor([[number]])))


class ThresholdFormatter(ResultFormatter):
    name = "threshold"

    def headline(self, result):
        return f"It answers {result.test.score:.0%} rightly"


kinds = [Kind("threshold", ThresholdSpec, ThresholdProblem, f"{__name__}:take_snapshot")]
formatters = [ThresholdFormatter()]
