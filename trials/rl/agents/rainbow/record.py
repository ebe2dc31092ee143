"""Registers Rainbow, and counts what a configuration of it costs."""

from collections.abc import Iterable

from trials.common.contract import Params, Training
from trials.common.errors import InputError
from trials.common.space import Space
from trials.rl.agents.rainbow.space import (
    CURIOSITY_WIDTH,
    DIMENSIONS,
    ON_BASKETS,
    ON_GYM,
    ON_IMAGES,
    RainbowConfig,
    optional_dimensions,
)
from trials.rl.agents.registry import (
    ATTENTION,
    MEMORY_PASS,
    OVERHEAD,
    AgentType,
    Ceiling,
    Preset,
    Sizes,
)


class RainbowCost:
    def __init__(self, config: RainbowConfig, training: Training, sizes: Sizes) -> None:
        self._config, self._training, self._sizes = config, training, sizes
        self._outputs = config.num_atoms or config.num_quantiles or 1
        self._heads = config.ensemble_size
        self._hidden = self._heads * config.dueling_hidden_dim
        self._horizons = config.n_steps if config.gae_lambda < 1 else 1
        streams = 2 if config.use_dueling else 1
        # Weights in the layers that every sample passes, and in the action layer.
        self._shared = training.width * (
            sizes.observation + training.width + streams * self._hidden
        )
        self._action_layer = self._hidden * sizes.actions * self._outputs

    def operations(self) -> float:
        config, heads, outputs = self._config, self._heads, self._outputs
        horizons = self._horizons
        passes = 3 + 2 * horizons
        sample = passes * (self._shared + MEMORY_PASS * self._hidden * outputs * (outputs > 1))
        if config.value_head == "c51":
            softmax = 4 * MEMORY_PASS * heads * self._sizes.actions * outputs
            sample += horizons * (self._action_layer + softmax)
        elif config.value_head == "qr":
            sample += horizons * 3 * MEMORY_PASS * heads * outputs**2
        else:
            sample += passes * self._action_layer
        sample += passes * (self._sizes.convolutions + ATTENTION * (config.encoder == "attention"))
        weight_passes = (14 if config.use_noisy_nets else 8) * MEMORY_PASS
        update = config.batch_size * sample + weight_passes * (self._shared + self._action_layer)
        return (OVERHEAD + update) * self._training.steps / self._training.steps_per_update

    def tensor_bytes(self) -> float:
        config, training = self._config, self._training
        weights = (12 if config.use_noisy_nets else 7) * (self._shared + self._action_layer)
        row = training.width + (self._hidden + self._heads * self._sizes.actions) * self._outputs
        activations = (config.batch_size + training.envs) * (row + self._sizes.pixels)
        transition = 2 * self._sizes.state + 5 + self._heads
        replay = min(config.buffer_size, training.steps) * transition
        return 4 * (weights + activations + replay)

    def peak_numbers(self) -> float:
        config, training, sizes = self._config, self._training, self._sizes
        batch, outputs = config.batch_size, self._heads * self._outputs
        inputs = sizes.pixels + sizes.observation
        curious = bool(config.curiosity_weight)
        encoding = sizes.encoding(config, training.width)
        weights = self._shared + sizes.kernel_weights + self._action_layer
        weights += self._hidden * self._outputs * config.use_dueling
        held = (13 if config.use_noisy_nets else 6) * weights
        held += curious * 4 * CURIOSITY_WIDTH * (2 * inputs + sizes.actions)

        transition = 2 * sizes.state + 4 + self._heads
        stored = min(config.buffer_size, training.steps + training.envs)
        stored = max(stored, config.n_steps * training.envs)
        held += stored * (transition + 1 + 3 * config.use_per)
        held += sizes.relabels * min(config.hindsight_steps, training.steps) * transition

        # C51 values an action by a softmax over its atoms. The other heads average their weights.
        valued = 2 * outputs if config.value_head == "c51" else 2 * self._heads
        acting = encoding + self._hidden + sizes.actions * valued
        picked = outputs * min(sizes.actions, config.dueling_hidden_dim)
        fitting = self._horizons * outputs * (3 * self._outputs if config.value_head == "qr" else 9)
        target = self._horizons * max(acting, encoding + 3 * self._hidden + picked)
        traced = sizes.encoding(config, training.width, traced=True)
        learning = traced + 6 * self._hidden + picked + fitting
        curiosity = curious * config.n_steps * 4 * (inputs + CURIOSITY_WIDTH)
        sample = config.n_steps * transition + max(target, learning, curiosity)
        update = batch * sample + 2 * self._action_layer
        stepping = training.envs * (acting + 3 * transition)
        return held + update + stepping + sizes.scored * acting + weights


def _check_support(space: Space) -> None:
    lowest_top = min(space.by_name["v_max"].extremes)
    if (highest_bottom := max(space.by_name["v_min"].extremes)) >= lowest_top:
        raise InputError(
            f"space.v_min reaches {highest_bottom:g} and space.v_max {lowest_top:g}, which "
            "leaves C51 no support. Keep v_min below v_max."
        )


def _each_head(space: Space, written: Iterable[str]) -> list[Params]:
    switches: Params = {}
    if "ensemble_size" in written:
        switches["use_ensemble"] = True in (space.by_name["use_ensemble"].choices or ())
    return [switches | {"value_head": head} for head in space.by_name["value_head"].choices or ()]


def _ceilings(training: Training) -> dict[str, Ceiling]:
    steps = training.rounds * training.envs
    return {"buffer_size": Ceiling(steps, f"a trial's {steps:,} steps never fill the replay")}


_GYM_TRAINING = Training(steps=50_000, epochs=10, envs=4, steps_per_update=4, width=64)
_IMAGE_TRAINING = Training(steps=200_000, epochs=10, envs=8, steps_per_update=8, width=128)
_BASKET_TRAINING = Training(steps=640_000, epochs=4, envs=256, steps_per_update=128, width=64)

agents = [
    AgentType(
        name="rainbow",
        dimensions=DIMENSIONS,
        config=RainbowConfig,
        cost=RainbowCost,
        agent="trials.rl.agents.rainbow.building:build",
        warm_up="trials.rl.agents.rainbow.building:agent_class",
        network="trials.rl.agents.rainbow.network:QNetwork",
        presets={
            "gym": Preset(_GYM_TRAINING, ON_GYM),
            "images": Preset(_IMAGE_TRAINING, ON_IMAGES),
            "basket": Preset(_BASKET_TRAINING, ON_BASKETS),
        },
        check_space=_check_support,
        costly_choices=_each_head,
        ceilings=_ceilings,
        optional=optional_dimensions,
    )
]
