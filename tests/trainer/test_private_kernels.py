"""Training goes on by public operations under a torch that lacks a private one."""

import pytest
import torch

from tests.support.markets import assignment
from tests.support.simulated_gpu import simulated_gpu
from trials.rl.capture import steps
from trials.rl.nets import optimiser, products
from trials.rl.runtime import works
from trials.rl.training import Trainer

PROBES = (optimiser._has_fused, steps._can_tape)


@pytest.fixture(autouse=True)
def forget():
    def forget():
        for probe in PROBES:
            probe.cache_clear()

    forget()
    yield forget
    forget()


def changed(*args, **kwargs):
    raise TypeError("it takes other arguments now")


def moved(work):
    first = (trainer := Trainer(work)).agent.averaged.clone()
    trainer.train_epoch(1)
    return trainer.agent.averaged - first


@pytest.mark.parametrize(
    ("private", "stand_in"),
    [
        ("torch._fused_adam_", changed),
        ("torch._fused_adam_", lambda *args, **kwargs: None),
        ("trials.rl.capture.tape.Tape.__torch_dispatch__", changed),
    ],
)
def test_the_same_weights_are_learnt_without_it(task, private, stand_in, forget, monkeypatch):
    work = assignment(task, {"value_head": "c51"})
    expected = moved(work)
    assert optimiser._has_fused(expected.device) and steps._can_tape()
    monkeypatch.setattr(private, stand_in)
    forget()
    assert (moved(work) - expected).norm() < 0.01 * expected.norm()


def test_the_public_adam_can_be_captured(task, monkeypatch):
    monkeypatch.setattr("torch._fused_adam_", changed)
    with simulated_gpu():
        (trainer := Trainer(assignment(task, device="cuda"))).train_epoch(1)
    assert trainer.agent.update in trainer.steps.replays and not trainer.steps.refusals


def test_onednn_and_bf16_are_passed_over(monkeypatch):
    monkeypatch.setattr("torch.ops.mkldnn._linear_pointwise", changed, raising=False)
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert not (works(products._onednn_agrees) or products.has_bf16_products())
