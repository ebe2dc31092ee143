"""Masks, continuous actions and several choices at once."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Categorical, Independent, Normal

from tests.support.environments import habit
from tests.support.markets import assignment
from tests.support.variants import VARIANTS
from trials.common.errors import InputError
from trials.gym.actions import Actions, action_spec, as_mask
from trials.rl.agents.on_policy.network import distribution_for
from trials.rl.environments import TaskShape
from trials.rl.training import Trainer, train

CPU = torch.device("cpu")
QUICK = {"gamma": 0.5, "learning_rate": 0.005, "rollout_steps": 8, "curiosity_weight": 0}
SHAPES = {
    "one choice": {},
    "masked": {"masked": True},
    "several": {"branches": (2, 4, 1)},
    "several, masked": {"branches": (2, 4, 1), "masked": True},
    "continuous": {"continuous": True},
}


def score(task, agent, steps, params=QUICK, **training):
    (report,) = train(assignment(task, params, {"steps": steps, "epochs": 1} | training, agent))
    return report.epoch.score


def theirs(shape, outputs, mask):
    """Returns torch's distributions for the parts of an action."""
    if shape.continuous:
        means, logs = outputs.chunk(2, dim=1)
        return [Independent(Normal(means, logs.exp()), 1)]
    logits = outputs.masked_fill(mask == 0, -torch.inf) if shape.masked else outputs
    return [Categorical(logits=each) for each in logits.split(shape.branches or 7, dim=1)]


@pytest.fixture(params=SHAPES)
def drawn(request):
    shape, generator = TaskShape(7, 7, 7, 1, **SHAPES[request.param]), torch.manual_seed(0)
    outputs = torch.randn(50, 7 * (1 + shape.continuous), generator=generator)
    mask = (torch.rand(50, 7, generator=generator) < 0.6).float()
    mask[:, [0, 3, 6]] = 1
    return shape, distribution_for(shape, CPU), outputs, mask, generator


def test_log_probabilities_entropies_and_their_gradients_are_torchs(drawn):
    shape, ours, outputs, mask, generator = drawn
    actions, sampled = ours.sample(outputs, mask, generator)
    actions = actions.view(50, -1)
    log_probs, entropies = ours.judged(outputs.requires_grad_(), mask, actions.float())
    parts, taken = theirs(shape, outputs, mask), [actions] if shape.continuous else actions.T
    wanted = sum(part.log_prob(each) for part, each in zip(parts, taken, strict=True))
    torch.testing.assert_close(sampled, wanted)
    for found, right in ((log_probs, wanted), (entropies(), sum(p.entropy() for p in parts))):
        torch.testing.assert_close(found, right)
        slopes = (torch.autograd.grad(y.sum(), outputs, retain_graph=True) for y in (found, right))
        torch.testing.assert_close(*slopes)


def test_samples_follow_the_distribution_and_the_best_is_its_mode(drawn):
    shape, ours, outputs, mask, generator = drawn
    parts = theirs(shape, outputs, mask)
    modes = torch.column_stack([part.mode for part in parts])
    assert torch.equal(ours.best(outputs, mask).view(50, -1), modes)
    samples = ours.sample(outputs[[0] * 20_000], mask[[0] * 20_000], generator)[0]
    if shape.continuous:
        standard = (samples - parts[0].mean[0]) / parts[0].stddev[0]
        assert standard.mean(0).abs().max() < 0.03 and (standard.std(0) - 1).abs().max() < 0.03
        return
    for part, chosen in zip(parts, samples.view(20_000, -1).T, strict=True):
        shares = chosen.bincount(minlength=len(part.probs[0])) / 20_000
        torch.testing.assert_close(shares, part.probs[0], atol=0.015, rtol=0)
        assert not shares[part.probs[0] == 0].any()


@pytest.fixture(scope="module")
def doors():
    return habit("Doors")


@pytest.mark.parametrize(("agent", "params", "training"), VARIANTS, ids=str)
def test_no_variant_ever_takes_a_masked_action(doors, agent, params, training):
    assert 0 < score(doors, agent, 200, params, **training) <= 8


@pytest.mark.parametrize("agent", ["rainbow", "ppo", "impala"])
def test_a_network_that_has_diverged_still_keeps_to_the_mask(doors, agent):
    work = assignment(doors, {"learning_rate": 1e30}, {"steps": 400, "epochs": 1}, agent)
    (trainer := Trainer(work)).train_epoch(1)
    trainer.agent.averaged.fill_(torch.nan)
    assert len(trainer.measure()[0]["returns"]) == 3


@pytest.mark.parametrize(
    ("source", "wrapper"),
    [
        ("observation", "FlattenObservation"),
        ("observation", {"FrameStackObservation": {"stack_size": 2}}),
        ("attribute", "TimeAwareObservation"),
    ],
)
def test_a_mask_holds_through_wrappers(source, wrapper):
    assert score(habit("Doors", None, [wrapper], source=source), "ppo", 400) > 0


def test_a_wrapper_that_repeats_actions_is_refused_with_a_mask():
    with pytest.raises(InputError, match="RepeatAction would repeat"):
        habit("Doors", None, [{"RepeatAction": {"num_repeats": 2}}])


def test_the_doors_do_raise_without_their_mask(doors):
    unmasked = doors.model_copy(update={"spec": doors.spec.model_copy(update={"mask": None})})
    with pytest.raises(Exception, match="is locked"):
        score(unmasked, "ppo", 400)


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("rainbow", {"source": "info"}),
        ("ppo", {"source": "method"}),
        ("impala", {"source": "observation"}),
        ("ppo", {"source": "method", "several": True}),
    ],
)
def test_each_agent_learns_the_best_open_door(agent, settings):
    task = habit("Doors", **settings).model_copy(update={"eval_episodes": 50})
    assert task.spec.mask == settings["source"]
    # The best open door pays 7 on average, and a random one 4.
    assert score(task, agent, 4_000, steps_per_update=8) > 6.6


@pytest.mark.parametrize("params", [{}, {"entropy_coefficient": 0.05, "gae_lambda": 0.7}], ids=str)
def test_a_target_values_only_the_actions_that_are_allowed(doors, params):
    trainer = Trainer(assignment(doors, params, {"steps": 400, "epochs": 1}), capture=False)
    network, chosen, allowed = trainer.agent.network, trainer.agent.network.chosen, []

    def watched(weights, seen, actions):
        allowed.extend(seen[:, -5:].gather(1, actions.T).flatten().tolist())
        return chosen(weights, seen, actions)

    network.chosen = watched
    trainer.train_epoch(1)
    assert set(allowed) == {1}


@pytest.mark.parametrize("agent", ["ppo", "impala"])
@pytest.mark.parametrize(("name", "least"), [("Aim", 6.5), ("Dials", 7.3)])
def test_vectors_of_actions_are_learnt(agent, name, least):
    """The best is 8. Doing nothing earns 4 in Aim, and guessing 3.3 in Dials."""
    params = QUICK | {"entropy_coefficient": 0, "initial_deviation": 0.4, "rollout_steps": 4}
    assert score(habit(name).model_copy(update={"eval_episodes": 20}), agent, 8_000, params) > least


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.float32([0.1, -np.inf, 5]), np.float32([0.3, np.inf, np.inf])),
        spaces.Box(-0.7, 0.7, (2, 2), np.float64),
        spaces.Box(0, 9, (), np.int32),
    ],
    ids=str,
)
def test_any_output_becomes_an_action_within_the_bounds(doors, space):
    spec = doors.spec.model_copy(update=action_spec(space))
    outputs = np.float32([[value] * spec.actions for value in (0, 1, -1, 1e30, -np.inf, np.nan)])
    assert all(space.contains(np.asarray(action)) for action in Actions(spec)(outputs))


@pytest.mark.parametrize(
    ("given", "counts", "words"),
    [
        ([1, 0], (3,), "Give 3 values"),
        ("yes", (3,), "Give 3 values"),
        ([0, 0, 0], (3,), "allows no action"),
        (([1, 1], [0, 0, 0]), (2, 3), "allows no action"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_named(given, counts, words):
    with pytest.raises(InputError, match=words):
        as_mask(given, counts, "mask")
