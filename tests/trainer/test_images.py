"""Images: how they are recognised, stored and read."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.support.environments import habit
from tests.support.markets import assignment
from trials.gym.environments import observed
from trials.gym.making import make
from trials.gym.observations import States
from trials.rl.nets.encoders import Convolutions
from trials.rl.nets.layers import Layout
from trials.rl.nets.products import store_product
from trials.rl.training import Trainer, train

STACK = [{"FrameStackObservation": {"stack_size": 2}}]


@pytest.mark.parametrize(
    ("settings", "to_channels_last"),
    [
        ({"shape": (8, 6, 3)}, lambda x: x),
        ({"shape": (3, 8, 6), "rows_axis": 1}, lambda x: x.transpose(1, 2, 0)),
        ({"shape": (7, 7, 9), "dtype": "bool"}, lambda x: x),
        ({"shape": (1, 5, 5), "dtype": "float32", "rows_axis": 1}, lambda x: x.transpose(1, 2, 0)),
        ({"shape": (17, 17)}, lambda x: x[:, :, None]),
        ({"shape": (17, 17), "wrappers": STACK}, lambda x: x.transpose(1, 2, 0)),
        ({"wrappers": STACK}, lambda x: np.concatenate(x, axis=2)),
    ],
    ids=lambda each: "" if callable(each) else str(each),
)
def test_every_layout_reaches_the_network_whole_with_channels_last(settings, to_channels_last):
    spec = habit("Lamp", **settings).spec
    (env := make(spec)).reset(seed=1)
    seen = env.step(0)[0]
    right = to_channels_last(seen / seen.max()).astype(np.float32)
    assert spec.image.shape == right.shape
    states = torch.from_numpy(States(spec)([seen]))
    assert states.nbytes < seen.size + 4
    np.testing.assert_array_equal(observed(spec, states)[0], right.ravel())


def test_every_byte_survives_replay():
    """Four bright pixels spell a NaN, whose bits arithmetic would not keep."""
    task = habit("Lamp", shape=(16, 16, 4))
    (trainer := Trainer(assignment(task, {"buffer_size": 256}, {"epochs": 1}))).train_epoch(1)
    (ring,) = (each for each in trainer.agent.ring.tensors().values() if each.numel() > 1_000)
    assert ring.nbytes < 1.2 * 256 * 2 * 1_024
    pixels = ring.flatten(0, -2)[:, : 2 * 256].contiguous()
    assert pixels.isnan().any() and pixels.view(torch.uint8).unique().tolist() == [0, 255]


@pytest.mark.parametrize(("image", "strides"), [((7, 6, 3), [1]), ((44, 40, 2), [4, 2, 1])])
@pytest.mark.parametrize("rows", [1, 80])
def test_the_convolutions_and_their_gradients_are_autograds(image, strides, rows):
    layout, pixels = Layout(), np.prod(image)
    convolutions = Convolutions(layout, "image", image, pixels + 2)
    flat, found = layout.initial(0).requires_grad_(), torch.zeros(layout.size)
    seen = torch.rand(rows, pixels + 2, generator=torch.manual_seed(0))
    weights, maps = layout.views(flat), seen[:, :pixels].unflatten(1, image).permute(0, 3, 1, 2)
    for at, stride in enumerate(strides):
        kernels = weights[f"image.{at}.weight"].permute(0, 3, 1, 2).contiguous()
        maps = functional.conv2d(maps.contiguous(), kernels, weights[f"image.{at}.bias"], stride)
        maps = maps.relu()
    right = torch.cat([maps.permute(0, 2, 3, 1).flatten(1), seen[:, pixels:]], dim=1)
    right.backward(slope := torch.randn_like(right))

    outputs, backward = convolutions.traced(layout.views(flat.detach()), seen)
    backward(layout.views(found), slope)
    torch.testing.assert_close(outputs, right)
    torch.testing.assert_close(found, flat.grad, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("agent", "params", "settings"),
    [
        ("rainbow", {}, {}),
        ("rainbow", {"encoder": "residual", "use_noisy_nets": True}, {"beside": True}),
        ("ppo", {"norm_type": "layer"}, {"shape": (2, 8, 8), "rows_axis": 1}),
        ("impala", {"learning_rate": 1e-3}, {"shape": (36, 36)}),
    ],
)
def test_each_agent_learns_from_pixels(agent, params, settings):
    task = habit("Lamp", **settings).model_copy(update={"eval_episodes": 10})
    params = {"gamma": 0.5, "learning_rate": 3e-3, "rollout_steps": 4, "batch_size": 32} | params
    training = {"steps": 2_400, "epochs": 1, "steps_per_update": 8}
    (report,) = train(assignment(task, params | {"curiosity_weight": 0}, training, agent))
    assert report.epoch.score > 7.5  # Guessing earns 4.


def test_the_gradient_of_a_layer_that_takes_many_features_is_the_plain_product():
    features, slopes = torch.rand(64, 1_024, generator=torch.manual_seed(0)), torch.rand(64, 128)
    store_product(features.T, slopes, found := torch.zeros(1_024, 128))
    torch.testing.assert_close(found, features.T @ slopes)
