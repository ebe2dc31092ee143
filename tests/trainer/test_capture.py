"""Recorded steps equal eager ones, on the CPU's tapes and in a simulated GPU's graphs."""

import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.support.baskets import closes, pin
from tests.support.environments import assert_same_bits, gym_task, habit
from tests.support.markets import assignment
from tests.support.simulated_gpu import simulated_gpu
from tests.support.variants import VARIANTS
from trials.rl.capture.steps import TapedSteps
from trials.rl.runtime import to_host
from trials.rl.training import Trainer

BRIEF = {"steps": 512, "epochs": 2}


class Tracer(TorchDispatchMode):
    """Notes each kernel with its plain arguments, and the addresses of the tensors that it uses
    and that were not made under this mode.
    """

    def __init__(self):
        super().__init__()
        self.trace, self.made = [], {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU):
            with self:
                if (parts := op.decompose(*args, **kwargs or {})) is not NotImplemented:
                    return parts
        given = tree_leaves((args, kwargs))
        self.trace.append((op, [self.identity(each) for each in given]))
        result = op(*args, **kwargs or {})
        known = {each.untyped_storage()._cdata for each in given if torch.is_tensor(each)}
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if (key := tensor.untyped_storage()._cdata) not in known:
                self.made[key] = tensor
        return result

    def identity(self, value):
        if not torch.is_tensor(value):
            return None if isinstance(value, torch.Generator) else value
        return value.shape, value.untyped_storage()._cdata in self.made or value.data_ptr()


def steps_of(agent):
    every = [
        step
        for done in range(40)
        for step in (agent.deciding(done), agent.remember, *agent.learning(done))
    ]
    return list(dict.fromkeys(every))


@pytest.fixture(scope="module")
def tasks(task, tmp_path_factory):
    closes().to_csv((folder := tmp_path_factory.mktemp("basket")) / "a.csv")
    basket = pin(folder, data="a.csv", symbols="all", funding_bps=300, borrow_bps=50)
    return {
        "market": task,
        "basket": basket,
        "goals": gym_task("bit_flip:BitFlip-v0", bits=4),
        "vectorised": gym_task("CartPole-v1"),
        "masked": habit("Doors"),
        "several": habit("Doors", several=True),
        "continuous": habit("Aim"),
        "images": habit("Lamp", beside=True),
    }


CASES = [("market", *each) for each in VARIANTS] + [("goals", *VARIANTS[at]) for at in (0, 7, 12)]
CASES += [("basket", agent, {}, {}) for agent in ("rainbow", "ppo", "impala")]
CASES += [(kind, "rainbow", {}, {}) for kind in ("masked", "images")]
CASES += [("vectorised", agent, {}, {"envs": 8}) for agent in ("rainbow", "impala")]
CASES += [(kind, "ppo", {}, {}) for kind in ("masked", "continuous", "images")]
CASES += [(kind, "impala", {}, {}) for kind in ("several", "continuous")]
every_case = pytest.mark.parametrize(("kind", "agent", "params", "training"), CASES, ids=str)


@every_case
def test_a_step_runs_the_same_kernels_on_the_same_addresses_each_time(
    tasks, kind, agent, params, training
):
    trainer = Trainer(assignment(tasks[kind], params, BRIEF | training, agent), capture=False)
    traces = []
    for epoch in (1, 2):
        trainer.train_epoch(epoch)
        with Tracer() as tracer:
            for step in steps_of(trainer.agent):
                trainer.steps.run(step)
        state = [
            trainer.agent.actions,
            trainer.agent.totals.sums,
            *trainer.agent.tensors().values(),
        ]
        assert not any(tensor.untyped_storage()._cdata in tracer.made for tensor in state)
        traces.append((tracer.trace, [tensor.data_ptr() for tensor in state]))
    assert traces[0] == traces[1]


@every_case
def test_replayed_steps_equal_eager_ones_to_the_last_bit(tasks, kind, agent, params, training):
    work = assignment(tasks[kind], {"learning_rate": 0.01} | params, BRIEF | training, agent)
    eager, taped = Trainer(work, capture=False), Trainer(work)
    for trainer in (eager, taped):
        for epoch in (1, 2):
            trainer.train_epoch(epoch)
    assert set(taped.steps.replays) == set(steps_of(taped.agent))
    assert_same_bits(taped.agent.tensors(), eager.agent.tensors())
    assert torch.equal(taped.agent.totals.sums, eager.agent.totals.sums)


@every_case
def test_graphs_on_a_gpu_equal_eager_steps_to_the_last_bit(tasks, kind, agent, params, training):
    work = assignment(tasks[kind], params, BRIEF | {"steps": 320} | training, agent, device="cuda")
    with simulated_gpu() as gpu:
        eager, graphed = Trainer(work, capture=False), Trainer(work)
        for trainer in (eager, graphed):
            for epoch in (1, 2):
                trainer.train_epoch(epoch)
        ours, theirs = to_host(graphed.agent.tensors(), eager.agent.tensors())
        assert math.isfinite(graphed.assess(2, *to_host(*graphed.measure())).score)
    assert not graphed.steps.refusals and graphed.agent.remember in graphed.steps.replays
    assert_same_bits(ours, theirs)
    assert not gpu.outer_products, "torch gives those to Triton, which needs a compiler"


def test_a_step_that_reads_a_value_is_not_taped():
    steps, count = TapedSteps(torch.Generator(), mixed=False), torch.ones(())

    def double():
        count.add_(count.item())

    for _ in range(4):
        steps.run(double)
    assert (count, list(steps.refusals)) == (16, [double])
