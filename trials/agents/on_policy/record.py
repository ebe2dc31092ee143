"""Registers PPO and IMPALA."""

from trials.agents.on_policy.config import PPO_METRICS, ImpalaConfig, PpoConfig
from trials.agents.on_policy.cost import OnPolicyCost
from trials.agents.on_policy.space import (
    IMPALA,
    IMPALA_ON_BASKETS,
    IMPALA_ON_CONTINUOUS,
    IMPALA_ON_GYM,
    IMPALA_ON_IMAGES,
    PPO,
    PPO_ON_BASKETS,
    PPO_ON_CONTINUOUS,
    PPO_ON_GYM,
    PPO_ON_IMAGES,
)
from trials.agents.registry import AgentType, Ceiling, Preset
from trials.contract import Training


def _ceilings(training: Training) -> dict[str, Ceiling]:
    rounds = training.rounds // training.epochs
    steps = rounds * training.envs
    return {
        "rollout_steps": Ceiling(rounds, f"an epoch has only {rounds:,} steps of each environment"),
        "batch_size": Ceiling(steps, f"an epoch has only {steps:,} steps"),
    }


_PPO_TRAINING = Training(steps=100_000, epochs=10, envs=8, width=64)
_IMPALA_TRAINING = Training(steps=300_000, epochs=10, envs=16, width=64)

agents = [
    AgentType(
        name="ppo",
        dimensions=PPO,
        config=PpoConfig,
        cost=OnPolicyCost,
        agent="trials.agents.on_policy.ppo:Ppo",
        metrics=PPO_METRICS,
        network="trials.agents.on_policy.network:ActorCritic",
        ceilings=_ceilings,
        takes_vectors=True,
        presets={
            "market": Preset(Training(steps=320_000, epochs=8, envs=64, width=64)),
            "basket": Preset(
                Training(steps=1_200_000, epochs=4, envs=256, width=64), PPO_ON_BASKETS
            ),
            "gym": Preset(_PPO_TRAINING, PPO_ON_GYM),
            "continuous": Preset(_PPO_TRAINING.model_copy(update={"envs": 16}), PPO_ON_CONTINUOUS),
            "images": Preset(Training(steps=200_000, epochs=10, envs=8), PPO_ON_IMAGES),
        },
    ),
    AgentType(
        name="impala",
        dimensions=IMPALA,
        config=ImpalaConfig,
        cost=OnPolicyCost,
        agent="trials.agents.on_policy.impala:Impala",
        network="trials.agents.on_policy.network:ActorCritic",
        ceilings=_ceilings,
        takes_vectors=True,
        presets={
            "market": Preset(Training(steps=480_000, epochs=8, envs=64, width=64)),
            "basket": Preset(
                Training(steps=2_400_000, epochs=4, envs=256, width=64), IMPALA_ON_BASKETS
            ),
            "gym": Preset(_IMPALA_TRAINING, IMPALA_ON_GYM),
            "continuous": Preset(_IMPALA_TRAINING, IMPALA_ON_CONTINUOUS),
            "images": Preset(Training(steps=300_000, epochs=10, envs=16), IMPALA_ON_IMAGES),
        },
    ),
]
