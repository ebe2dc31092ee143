"""What a CUDA graph needs of a step, proven as far as a machine without a GPU can."""

import logging
from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.support.baskets import closes, pin
from tests.support.environments import assert_same_bits, gym_task, habit
from tests.support.markets import assignment
from tests.support.variants import VARIANTS
from trials.capture.steps import GraphedSteps, TapedSteps
from trials.selfcheck import compare
from trials.training import Trainer

aten = torch.ops.aten
BRIEF = {"steps": 512, "epochs": 2}


class Auditor(TorchDispatchMode):
    """Fails on a host read, a shape that depends on data, or an operand on another device.

    It notes each kernel with its plain arguments, and the addresses of the tensors that it uses
    and that were not made under this mode.
    """

    def __init__(self, device):
        super().__init__()
        self.device, self.trace, self.made = device, [], {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU):
            with self:
                if (parts := op.decompose(*args, **kwargs or {})) is not NotImplemented:
                    return parts
        assert op not in (aten._local_scalar_dense.default, aten.equal.default), "a host read"
        assert torch.Tag.dynamic_output_shape not in op.tags, "a shape that depends on data"
        assert op is not aten.lift_fresh.default, "a stray tensor, made on the host"
        given = tree_leaves((args, kwargs))
        self.trace.append((op, [self.identity(each) for each in given]))
        result = None if self.lacks(op) else op(*args, **kwargs or {})
        for tensor in filter(torch.is_tensor, [*given, *tree_leaves(result)]):
            assert tensor.device.type == self.device, f"a stray tensor in {op}"
        known = {each.untyped_storage()._cdata for each in given if torch.is_tensor(each)}
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if (key := tensor.untyped_storage()._cdata) not in known:
                self.made[key] = tensor
        return result

    def lacks(self, op):
        """Its meta kernel does not take a learning rate as a tensor. It returns nothing."""
        return self.device == "meta" and op.overloadpacket is aten._fused_adam_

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
CASES += [(kind, "rainbow", {}, {}) for kind in ("vectorised", "masked", "images")]
CASES += [(kind, "ppo", {}, {}) for kind in ("masked", "continuous", "images")]
CASES += [(kind, "impala", {}, {}) for kind in ("vectorised", "several", "continuous")]
every_case = pytest.mark.parametrize(("kind", "agent", "params", "training"), CASES, ids=str)


@every_case
def test_every_step_runs_on_another_device_with_no_host_work(tasks, kind, agent, params, training):
    trainer = Trainer(
        assignment(tasks[kind], params, BRIEF | training, agent, device="meta"), capture=False
    )
    with Auditor("meta") as audit:
        for step in steps_of(trainer.agent):
            step()
    assert any(op.overloadpacket is aten._fused_adam_ for op, _ in audit.trace)


def test_an_epoch_on_a_market_waits_for_the_device_only_at_its_end(task):
    short = task.model_copy(update={"test_start": task.validation_start + 5})
    trainer = Trainer(assignment(short, {}, {"steps": 96}, device="meta"), capture=False)
    with Auditor("meta"):
        trainer.train_epoch(1)
        measured = trainer.measure()
    assert {tensor.device.type for tensor in tree_leaves(measured)} == {"meta"}


@every_case
def test_a_step_runs_the_same_kernels_on_the_same_addresses_each_time(
    tasks, kind, agent, params, training
):
    trainer = Trainer(assignment(tasks[kind], params, BRIEF | training, agent), capture=False)
    traces = []
    for epoch in (1, 2):
        trainer.train_epoch(epoch)
        with Auditor("cpu") as audit:
            for step in steps_of(trainer.agent):
                trainer.steps.run(step)
        state = [
            trainer.agent.actions,
            trainer.agent.totals.sums,
            *trainer.agent.tensors().values(),
        ]
        assert not any(tensor.untyped_storage()._cdata in audit.made for tensor in state)
        traces.append((audit.trace, [tensor.data_ptr() for tensor in state]))
    assert traces[0] == traces[1]


@pytest.mark.parametrize(
    ("words", "step"),
    [
        ("host read", lambda x: float(x.sum())),
        ("host read", lambda x: x if x[0] > 0 else -x),
        ("depends on data", lambda x: x[x > 0]),
        ("depends on data", lambda x: x.nonzero()),
        ("stray", lambda x: x * torch.ones(())),
        ("stray", lambda x: x + torch.tensor(1.0)),
    ],
)
def test_the_audit_catches_what_a_graph_cannot_hold(words, step):
    values = torch.ones(3, device="meta")
    with pytest.raises(AssertionError, match=words), Auditor("meta"):
        step(values)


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


def test_a_step_that_reads_a_value_is_not_taped():
    steps, count = TapedSteps(torch.Generator(), mixed=False), torch.ones(())

    def double():
        count.add_(count.item())

    for _ in range(4):
        steps.run(double)
    assert (count, list(steps.refusals)) == (16, [double])


def test_a_trial_goes_on_eagerly_when_capture_fails_and_logs_why(task, caplog, monkeypatch):
    """Without a GPU, torch itself refuses to make a graph."""
    if torch.version.cuda:
        pytest.skip("this torch can make graphs; tests/gpu spoils a real capture")
    monkeypatch.setattr(GraphedSteps, "_aside", lambda self: nullcontext())
    eager, failing = (Trainer(assignment(task), capture=False) for _ in range(2))
    failing.steps = GraphedSteps(failing.agent.generator, mixed=False)
    with caplog.at_level(logging.WARNING):
        for trainer in (eager, failing):
            trainer.train_epoch(1)
    assert torch.equal(failing.agent.averaged, eager.agent.averaged)
    assert caplog.text.count("update could not be captured, so it runs eagerly: ") == 1


def test_the_doctors_comparison_notices_a_replay_that_goes_wrong(task, monkeypatch):
    assert compare(assignment(task))["agrees"]
    monkeypatch.setattr("trials.capture.tape.Tape.replay", lambda self: None)
    assert not compare(assignment(task))["agrees"]
