"""Each shortcut in the networks, against the plain way to compute the same thing."""

import itertools
from functools import partial

import pytest
import torch
from torch.nn import functional

from tests.support.markets import SMALL, assignment, rainbow
from trials.maths.distributions import categorical_projection, quantile_loss
from trials.rl.agents.rainbow.agent import HardUpdate, SoftChoice
from trials.rl.agents.rainbow.exploration import Curiosity, NoisyNets
from trials.rl.agents.rainbow.network import QNetwork
from trials.rl.environments import TaskShape
from trials.rl.nets.optimiser import MAX_GRADIENT_NORM, FlatAdam
from trials.rl.nets.products import affine
from trials.rl.nets.streams import CopiedRows, GatheredRows
from trials.rl.nets.value_heads import Target
from trials.rl.replay import Distinct
from trials.rl.training import Trainer
from trials.selfcheck import compare

CPU, BATCH, SHAPE = torch.device("cpu"), 9, TaskShape(7, 5, 3, 2.0)
HEADS = ("scalar", "c51", "qr")
ENCODERS = (
    {},
    {"encoder": "residual", "norm_type": "layer"},
    {"encoder": "attention", "spectral_norm": True, "norm_type": "rms"},
)
VARIANTS = [
    {"value_head": head, "use_dueling": dueling, "use_ensemble": ensemble, **encoder}
    for head, dueling, ensemble, encoder in itertools.product(
        HEADS, (False, True), (False, True), ENCODERS
    )
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4)


def network_of(params):
    network = QNetwork(rainbow(SMALL | params), SHAPE, 8, CPU)
    return network, 0.4 * torch.randn(network.layout.size)


def textbook(network, weights, observations):
    """Every action's outputs, a head at a time: [heads, B, actions, outputs]."""
    features = network.encoder(weights, observations)

    def stream(name, head):
        hidden = features @ weights[f"{name}.hidden.weight"] + weights[f"{name}.hidden.bias"]
        own = hidden.relu().chunk(network.heads, dim=1)[head]
        outputs = functional.linear(
            own, weights[f"{name}.weight"][head], weights[f"{name}.bias"][head, 0]
        )
        return outputs.view(len(features), -1, network.head.outputs)

    heads = [stream("advantage", head) for head in range(network.heads)]
    if "value.weight" in weights:
        heads = [stream("value", at) + a - a.mean(1, keepdim=True) for at, a in enumerate(heads)]
    return torch.stack(heads)


@pytest.mark.parametrize("gathers", [False, True])
@pytest.mark.parametrize("params", VARIANTS, ids=str)
def test_outputs_values_and_gradients_equal_the_textbook_networks(params, gathers):
    network, flat = network_of(params)
    picking = partial(GatheredRows, heads=network.heads) if gathers else CopiedRows
    network.streams.advantage._picking = picking
    observations, actions = torch.randn(BATCH, 7), torch.randint(5, (network.heads, BATCH))
    leaf = flat.clone().requires_grad_()
    every = textbook(network, network.layout.views(leaf), observations)
    expected = every.take_along_dim(actions[:, :, None, None], dim=2).squeeze(2)
    expected.backward(upstream := torch.randn_like(expected))
    values = (
        every.softmax(3) @ network.head.support if params["value_head"] == "c51" else every.mean(3)
    )

    weights, gradient = network.layout.views(flat), torch.full_like(flat, torch.nan)
    gradients = network.layout.views(gradient)
    with torch.inference_mode():
        outputs, backward = network.traced(weights, observations, actions)
        backward(gradients, upstream)
    close(outputs, expected)
    close(gradient, leaf.grad)
    close(network.values(weights, observations), values)
    assert torch.equal(network.preferences(weights, observations).argmax(2), values.argmax(2))


def plain_loss(name, head, outputs, target):
    shares = target.mixture.flatten()
    if name == "scalar":
        wanted = ((target.reward + target.discount * target.outputs) * target.mixture).sum(1)
        return functional.huber_loss(outputs, wanted, reduction="none", delta=0.7).squeeze(
            2
        ), wanted.squeeze(2)
    loss = mean = 0
    for at, share in enumerate(shares):
        following, reward, discount = (each[:, at] for each in target[:3])
        if name == "qr":
            returns = reward + discount * following
            loss += share * quantile_loss(
                quantiles=outputs, taus=head.taus, targets=returns, kappa=1
            )
            mean += share * returns.mean(2)
        else:
            atoms = (reward + discount * head.support).expand_as(following)
            wanted = categorical_projection(
                atoms=atoms, weights=following.softmax(2), support=head.support
            )
            loss += share * -(wanted * outputs.log_softmax(2)).sum(2)
            mean += share * wanted @ head.support
    return loss, mean


@pytest.mark.parametrize("name", HEADS)
def test_a_heads_written_out_gradient_equals_autograds(name):
    head = network_of({"value_head": name, "huber_delta": 0.7})[0].head
    outputs = torch.randn(2, BATCH, head.outputs, requires_grad=True)
    mixture = torch.tensor([0.5, 0.3, 0.2]).view(1, 3, 1, 1)
    target = Target(
        torch.randn(2, 3, BATCH, head.outputs),
        2 * torch.randn(1, 3, BATCH, 1),
        torch.rand(1, 3, BATCH, 1),
        mixture,
    )
    loss, wanted = plain_loss(name, head, outputs, target)
    loss.sum().backward()

    fit = head.fit(outputs.detach(), target)
    close(fit.loss, loss)
    close(fit.gradient, outputs.grad)
    close(
        fit.error,
        (outputs.softmax(2) @ head.support if name == "c51" else outputs.mean(2)) - wanted,
    )


def test_flat_adam_equals_torchs_with_clipping():
    ours, theirs = torch.randn(500), torch.zeros(500, requires_grad=True)
    theirs.data.copy_(ours)
    flat, stock = FlatAdam(ours), torch.optim.Adam([theirs], lr=0.01)
    for size in (0.1, 30, 0.2, 5):
        theirs.grad = size * torch.randn(500)
        flat.gradient.copy_(theirs.grad)
        close(
            flat.step(torch.tensor(0.01)), torch.nn.utils.clip_grad_norm_(theirs, MAX_GRADIENT_NORM)
        )
        stock.step()
        torch.testing.assert_close(ours, theirs.detach())


def test_noise_is_factorised_and_sigma_gets_autograds_gradient():
    network, flat = network_of({"use_ensemble": True, "value_head": "qr"})
    noisy = NoisyNets(flat.clone(), network, sigma_init=0.5)
    noisy.perturb(torch.Generator().manual_seed(0))
    change = network.layout.views(noisy.in_use - flat)
    assert not change["encoder.last.weight"].any()
    for name in ("advantage", "value"):
        for head in range(3):
            hidden = [
                change[f"{name}.hidden.{part}"].chunk(3, dim=-1)[head]
                for part in ("weight", "bias")
            ]
            output = [change[f"{name}.weight"][head].T, change[f"{name}.bias"][head]]
            for weight, bias in (hidden, output):
                assert torch.linalg.matrix_rank(torch.vstack([weight, bias]), atol=1e-5) == 1

    first = network.layout.slots["advantage.hidden.weight"].start
    leaf = noisy.trainable.clone().requires_grad_()
    mean, sigma = leaf[: len(flat)], leaf[len(flat) :]
    noise = (noisy.in_use - flat)[first:] / sigma.detach()
    (mean + functional.pad(sigma * noise, (first, 0))).backward(upstream := torch.randn(len(flat)))
    gradient = functional.pad(upstream, (0, len(sigma)))
    noisy.complete_gradient(gradient)
    close(gradient, leaf.grad)


def test_spectral_normalisation_converges_on_a_norm_of_one():
    network, flat = network_of({"spectral_norm": True})
    weights, layer = network.layout.views(flat), network.encoder.last
    for _ in range(200):
        layer.after_update(weights)
    applied = layer(weights, torch.eye(8)) - weights[layer.bias]
    assert float(torch.linalg.matrix_norm(applied, 2)) == pytest.approx(1, abs=1e-3)


def test_curiositys_gradient_equals_autograds_and_its_reward_averages_its_weight():
    curiosity = Curiosity(SHAPE, weight=0.3, seed=0, device=CPU)
    seen, action, following = (
        torch.randn(BATCH, 7),
        torch.randint(5, (BATCH,)),
        torch.randn(BATCH, 7),
    )
    w = {name: tensor.clone().requires_grad_() for name, tensor in curiosity._weights.items()}
    hidden = (seen @ w["hidden.weight"] + w["hidden.bias"] + w["action"][action]).relu()
    functional.mse_loss(hidden @ w["output.weight"] + w["output.bias"], following).backward()

    reward = curiosity.reward(seen=seen, action=action, next_seen=following, rate=torch.tensor(0.1))
    assert float(reward.mean()) == pytest.approx(0.3)
    for name, gradient in curiosity._gradients.items():
        close(gradient, w[name].grad)


def test_the_soft_target_draws_from_the_softmax_and_adds_its_entropy():
    values = torch.tensor([0.0, 0.1, 0.2])
    expected = torch.distributions.Categorical(logits=values / 0.1)
    actions, bonus = SoftChoice(0.1)(values.expand(1, 20_000, 3), torch.Generator().manual_seed(0))
    torch.testing.assert_close(actions[0].bincount() / 20_000, expected.probs, atol=0.01, rtol=0)
    close(bonus[0, 0], 0.1 * expected.entropy())


def test_a_hard_target_copies_every_one_over_tau_updates():
    target, seen = torch.zeros(1), []
    for update in torch.arange(1.0, 10):
        HardUpdate(0.25)(target, update[None], update)
        seen.append(int(target))
    assert seen == [0, 0, 0, 4, 4, 4, 4, 8, 8]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_products_by_onednn_equal_the_plain_ones_and_can_be_taped(task, monkeypatch):
    monkeypatch.setattr("trials.rl.nets.products._HAS_ONEDNN", True)
    monkeypatch.setattr("trials.rl.nets.products.LEAST_MULTIPLY_ADDS", 0)
    x, weight, bias = torch.randn(40, 30)[:, 5:], torch.randn(25, 9), torch.randn(9)
    close(affine(x, weight, bias), x @ weight + bias)
    close(affine(x, weight.T.contiguous().T), x @ weight)
    assert compare(assignment(task, {"batch_size": 32}))["difference"] == 0


def test_valuing_a_one_step_sample_once_equals_valuing_it_at_every_horizon(task):
    params = {"n_steps": 4, "gae_lambda": 0.6, "hindsight_ratio": 0.5, "use_ensemble": True}
    agents = []
    for skipping in (True, False):
        trainer = Trainer(assignment(task, params), capture=False)
        assert len(trainer.agent._distinct.rows) < len(trainer.agent._distinct.places)
        if not skipping:
            trainer.agent._distinct = Distinct()
        trainer.train_epoch(1)
        agents.append(trainer.agent)
    close(*(each.totals.sums for each in agents))
