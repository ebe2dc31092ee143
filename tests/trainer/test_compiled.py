"""The compiled agent against the plain one, which the other tests hold to the textbook."""

import pytest
import torch

from tests.support.environments import assert_same_bits, gym_task, habit
from tests.support.markets import assignment, rainbow
from trials.common.contract import Training
from trials.rl.agents.rainbow import building
from trials.rl.agents.rainbow.compiled import CompiledRainbow
from trials.rl.kernels import dense
from trials.rl.kernels.kernel import Vector, kernel
from trials.rl.kernels.replay import CompiledPrioritisedSampler
from trials.rl.nets.layers import Layout, Linear
from trials.rl.nets.products import has_bf16_products
from trials.rl.replay import PrioritisedSampler, Ring
from trials.rl.training import Trainer

BRIEF = {"steps": 384, "epochs": 2, "precision": "fp32"}
OFF = {"use_dueling": False, "use_per": False, "use_noisy_nets": False, "hindsight_ratio": 0}
MIXED = {"n_steps": 4, "gae_lambda": 0.7, "hindsight_ratio": 0.5}
HEADS = {"use_ensemble": True, "ensemble_size": 3}
SOFT = {"entropy_coefficient": 0.05}
CASES = [
    ("market", {}, {}),
    ("market", OFF | {"n_steps": 1}, {}),
    ("market", OFF | HEADS | {"tau": 0.3}, {"target_update": "hard"}),
    ("market", MIXED | HEADS | SOFT | {"huber_delta": 0.05, "spectral_norm": True}, {}),
    ("market", OFF | {"value_head": "qr", "num_quantiles": 7}, {}),
    ("market", MIXED | HEADS | SOFT | {"value_head": "qr", "encoder": "attention"}, {}),
    ("market", OFF | {"value_head": "c51", "curiosity_weight": 0.2}, {}),
    ("market", MIXED | HEADS | {"value_head": "c51", "norm_type": "layer"}, {}),
    ("market", {"encoder": "residual", "norm_type": "rms", "spectral_norm": True}, {}),
    ("images", {"encoder": "attention", "norm_type": "layer"}, {}),
    ("market", {"value_head": "qr", "batch_size": 1}, {"envs": 1}),
    ("cartpole", {"n_steps": 5, "gae_lambda": 0.8, "buffer_size": 100}, {}),
    ("goals", MIXED, {}),
    ("masked", SOFT | {"value_head": "c51"}, {}),
    ("images", {}, {}),
]
every_case = pytest.mark.parametrize(("kind", "params", "training"), CASES, ids=str)


@pytest.fixture(scope="module")
def tasks(task):
    return {
        "market": task,
        "cartpole": gym_task("CartPole-v1"),
        "goals": gym_task("bit_flip:BitFlip-v0", bits=4),
        "masked": habit("Doors"),
        "images": habit("Lamp", beside=True),
    }


@pytest.fixture
def compiled(monkeypatch):
    def trainer(work, **options):
        with monkeypatch.context() as patch:
            patch.setattr(building, "LEAST_UPDATES", 0)
            made = Trainer(work, **options)
        assert isinstance(made.agent, CompiledRainbow)
        return made

    return trainer


def copy_state(source, to):
    for name, tensor in to.agent.tensors().items():
        tensor.copy_(source.agent.tensors()[name])


def assert_near(found, expected, name):
    scale = float(expected.abs().max())
    torch.testing.assert_close(found, expected, atol=2e-4 * scale, rtol=0, msg=lambda m: name + m)


@every_case
def test_each_step_changes_the_state_as_the_plain_one_does(tasks, compiled, kind, params, training):
    work = assignment(tasks[kind], {"learning_rate": 0.003} | params, BRIEF | training)
    plain, fast = Trainer(work, capture=False), compiled(work, capture=False)
    assert not isinstance(plain.agent, CompiledRainbow)
    for trainer in (plain, fast):
        trainer.train_epoch(1)
    for seed in range(3):
        copy_state(plain, fast)
        before = {name: tensor.clone() for name, tensor in plain.agent.tensors().items()}
        for agent in (plain.agent, fast.agent):
            agent.begin_epoch(seed)
            agent.decide()
            agent.update()
            agent.update()  # It runs on the noise that the first has drawn.
        assert torch.equal(fast.agent.actions, plain.agent.actions)
        assert_near(fast.agent.totals.sums, plain.agent.totals.sums, "totals")
        for name, expected in plain.agent.tensors().items():
            found, moved = fast.agent.tensors()[name], expected - before[name]
            # Adam turns the rounding of a gradient near 0 into a step, so a few weights may differ.
            wrong = (found - expected).abs() > 0.002 * moved.abs().max() + 2e-7 * expected.abs()
            assert wrong.float().mean() <= (0.002 if name in ("trainable", "target") else 0), name


@every_case
def test_a_tape_and_a_resumed_trial_are_exact(tasks, compiled, kind, params, training):
    work = assignment(tasks[kind], params, BRIEF | training | {"precision": "auto"})
    eager, taped, resumed = compiled(work, capture=False), compiled(work), compiled(work)
    for trainer in (eager, taped):
        trainer.train_epoch(1)
    copy_state(taped, resumed)
    for trainer in (eager, taped, resumed):
        trainer.train_epoch(2)
    assert not taped.steps.refusals
    assert eager.agent.totals.sums.isfinite().all()
    for trainer in (taped, resumed):
        assert_same_bits(trainer.agent.tensors(), eager.agent.tensors())


@pytest.mark.parametrize("head", ["scalar", "c51", "qr"])
def test_a_weight_that_is_not_finite_reaches_the_loss(task, compiled, head):
    trainer = compiled(assignment(task, {"value_head": head}, BRIEF))
    trainer.train_epoch(1)
    trainer.agent.tensors()["trainable"][0] = torch.nan
    trainer.train_epoch(2)
    assert trainer.agent.totals.sums[:2].isnan().all()


@pytest.mark.parametrize("size", [0, 1e-36, 1e-20, 1e-10, 1])
def test_the_lasso_fades_an_inputs_weights_all_the_way_to_zero(task, compiled, size):
    """An input that is always 0, such as a bar's range in a file of closes, takes them there."""
    agent = compiled(assignment(task, {}, BRIEF)).agent

    def shrunk(network):
        weights = network.layout.views(torch.full((network.layout.size,), float(size)))
        network.encoder.after_update(weights, torch.tensor(0.002), 0.05)
        return weights[network.encoder.first.weight]

    torch.testing.assert_close(shrunk(agent._learner), shrunk(agent.network), atol=1e-30, rtol=1e-5)


def test_priorities_are_kept_and_drawn_as_the_plain_sampler_does():
    def drawn(kind):
        ring = Ring(capacity=600, envs=4, n_steps=3, state_size=1, heads=1, device="cpu")
        sampler, generator = kind(ring, 64, 0.6), torch.Generator().manual_seed(0)
        for step in range(400):
            sampler.added(ring.add(*torch.zeros(7, 4)))
            if step > 2 and step % 10 == 0:
                rows, weights = sampler.sample(generator, torch.tensor(0.5))
                sampler.learnt(rows, torch.randn(2, 64, generator=generator))
        return rows, weights, sampler.tensors()

    torch.testing.assert_close(drawn(CompiledPrioritisedSampler), drawn(PrioritisedSampler))


@pytest.mark.skipif(not has_bf16_products(), reason="this processor has no bfloat16 products")
def test_ranking_in_bf16_gives_up_almost_none_of_the_best_actions_value(task, compiled):
    trainer = compiled(assignment(task, {"value_head": "c51"}, BRIEF | {"precision": "auto"}))
    trainer.train_epoch(1)
    agent, seen = trainer.agent, trainer.session.probes
    weights = agent.network.layout.views(agent.averaged)
    rounded, exact = (each.values(weights, seen)[0] for each in (agent._learner, agent.network))
    lost = exact.amax(1) - exact.gather(1, rounded.argmax(1, keepdim=True)).squeeze(1)
    assert 0 < (rounded - exact).abs().max() < 0.02 * exact.std(1).mean()
    assert lost.mean() < 0.001 * exact.std(1).mean()


def test_only_long_cpu_trials_in_full_precision_are_compiled():
    def compiles(device="cpu", **training):
        return building.agent_class(rainbow({}), Training(**training), device) is CompiledRainbow

    assert compiles()
    assert not (compiles(steps=960) or compiles(precision="bf16") or compiles("cuda"))


def test_a_kernel_runs_where_no_cache_can_be_kept():
    source = "def double(x: Vector) -> None:\n    x *= 2"  # Numba caches only what has a file.
    exec(compile(source, "nowhere", "exec"), names := {"Vector": Vector, "__name__": __name__})
    kernel(names["double"])(x := torch.ones(3))
    assert x.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"),
    [(64, 64, 64), (4, 1, 64), (37, 70, 131), (3, 64, 64), (9, 65, 63), (5, 4, 1_025)],
)
def test_a_dense_layer_of_any_shape_agrees_with_autograd(rows, inputs, outputs):
    layer = Linear(layout := Layout(), "layer", inputs, outputs)
    flat, draws = layout.initial(0), torch.Generator().manual_seed(0)
    weights, gradients = layout.views(flat), layout.views(found := torch.full_like(flat, 9))
    x = torch.randn(rows, 2 * inputs, generator=draws)[:, ::2]
    given = torch.randn(rows, outputs, generator=draws)
    output = dense.rectified(layer, weights, x)
    slope = dense.store_gradients(layer, gradients, x, output, given.clone())
    leaves = flat.clone().requires_grad_(), x.clone().requires_grad_()
    expected = layer(layout.views(leaves[0]), leaves[1]).relu()
    expected.backward(given)
    assert_near(output, expected.detach(), "output")
    assert_near(found, leaves[0].grad, "weights")
    assert_near(dense.input_gradient(layer, weights, slope), leaves[1].grad, "input")
    x[-1, 0] = torch.nan
    assert dense.rectified(layer, weights, x).isnan().sum(1).tolist()[-2:] == [0, outputs]
