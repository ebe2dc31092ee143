"""The check behind `hpo doctor` passes a healthy device and fails a faulty one."""

import pytest

from tests.support.environments import habit
from tests.support.markets import assignment
from tests.support.simulated_gpu import Graph, simulated_gpu
from trials.rl.training import Trainer
from trials.selfcheck import TOLERANCE, compare, difference, in_stretches

C51 = {"value_head": "c51", "norm_type": "layer", "learning_rate": 0.003}


def pair(work):
    return (Trainer(in_stretches(work), capture=each) for each in (False, True))


def test_additions_in_no_fixed_order_pass(task):
    with simulated_gpu(order_seed=0):
        found = difference(*pair(assignment(task, C51, {"steps": 2_560}, device="cuda")))
    assert 0 < found < TOLERANCE / 100


def test_one_tipped_choice_passes_though_whole_runs_part_for_good(task):
    """What a reordered sum does once in a while: one run draws other transitions."""

    def tipped():
        reference, checked = pair(assignment(task, C51, {"steps": 2_560}))
        train = checked.train_epoch

        def train_epoch(epoch):
            if epoch == 8:
                checked.agent.tensors()["sampler.sums"].mul_(0.9)
            train(epoch)

        checked.train_epoch = train_epoch
        return reference, checked

    assert difference(*tipped()) <= TOLERANCE
    trainers = tipped()
    first = trainers[0].agent.averaged.clone()
    for epoch in range(1, 17):
        for trainer in trainers:
            trainer.train_epoch(epoch)
    ours, theirs = (trainer.agent.averaged - first for trainer in trainers)
    assert (ours - theirs).norm() > TOLERANCE * ours.norm()


@pytest.mark.parametrize("agent", ["rainbow", "ppo"])
def test_a_graph_that_drops_a_kernel_fails(task, agent, monkeypatch):
    replay = Graph.replay

    def faulty(graph):
        graph.calls = [call for call in graph.calls if "threshold_backward" not in str(call[0])]
        graph.calls = [call for call in graph.calls if "tanh_backward" not in str(call[0])]
        replay(graph)

    monkeypatch.setattr(Graph, "replay", faulty)
    work = assignment(task, {}, {"steps": 2_560}, agent, device="cuda")
    with simulated_gpu():
        assert difference(*pair(work)) > TOLERANCE


def test_a_tape_that_does_nothing_fails(task, monkeypatch):
    assert compare(assignment(task))["agrees"]
    monkeypatch.setattr("trials.rl.capture.tape.Tape.replay", lambda self: None)
    assert not compare(assignment(task))["agrees"]


def test_pixels_that_spell_a_nan_are_no_difference():
    assert difference(*pair(assignment(habit("Lamp")))) == 0


def test_weights_that_are_not_finite_fail_even_if_they_agree(task):
    reference, checked = pair(assignment(task))
    reference.agent.averaged.fill_(float("nan"))
    assert difference(reference, checked) > TOLERANCE
