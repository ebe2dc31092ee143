"""Registers Rainbow."""

from collections.abc import Iterable

from trials.agents.rainbow.config import RainbowConfig
from trials.agents.rainbow.cost import RainbowCost
from trials.agents.rainbow.space import DIMENSIONS, ON_BASKETS, ON_GYM, ON_IMAGES
from trials.agents.registry import AgentType, Ceiling, Preset
from trials.contract import Params, Training
from trials.errors import InputError
from trials.spaces import Space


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
        agent="trials.agents.rainbow.building:build",
        warm_up="trials.agents.rainbow.building:agent_class",
        network="trials.agents.rainbow.network:QNetwork",
        presets={
            "gym": Preset(_GYM_TRAINING, ON_GYM),
            "images": Preset(_IMAGE_TRAINING, ON_IMAGES),
            "basket": Preset(_BASKET_TRAINING, ON_BASKETS),
        },
        check_space=_check_support,
        costly_choices=_each_head,
        ceilings=_ceilings,
    )
]
