"""Registers PPO and IMPALA, and counts what a configuration of them costs."""

from trials.common.contract import Training
from trials.rl.agents.on_policy.space import (
    IMPALA,
    IMPALA_ON_BASKETS,
    IMPALA_ON_CONTINUOUS,
    IMPALA_ON_GYM,
    IMPALA_ON_IMAGES,
    PPO,
    PPO_METRICS,
    PPO_ON_BASKETS,
    PPO_ON_CONTINUOUS,
    PPO_ON_GYM,
    PPO_ON_IMAGES,
    ImpalaConfig,
    OnPolicyConfig,
    PpoConfig,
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


class OnPolicyCost:
    def __init__(self, config: OnPolicyConfig, training: Training, sizes: Sizes) -> None:
        self._config, self._training, self._sizes = config, training, sizes
        self._outputs = sizes.actions + config.num_quantiles
        width = training.width
        self._weights = width * (2 * (sizes.observation + width) + self._outputs)
        self._rollout = min(config.rollout_steps * training.envs, training.steps)

    def operations(self) -> float:
        config, training = self._config, self._training
        passes = config.update_epochs
        forward = self._weights + 2 * (
            self._sizes.convolutions + ATTENTION * (config.encoder == "attention")
        )
        sample = (2 + 3 * passes) * forward + passes * 20 * MEMORY_PASS * self._outputs
        batch = min(config.batch_size or self._rollout, self._rollout)
        return training.steps * (sample + OVERHEAD * (passes / batch + 0.25 / training.envs))

    def tensor_bytes(self) -> float:
        copies = 5 + self._config.policy_lag / 2
        row = 2 * self._sizes.state + self._sizes.observation + self._training.width + self._outputs
        return 4 * (copies * self._weights + self._rollout * (row + self._sizes.pixels))

    def peak_numbers(self) -> float:
        config, training, sizes = self._config, self._training, self._sizes
        steps = max(1, min(config.rollout_steps, training.rounds // training.epochs))
        rollout, inputs = steps * training.envs, sizes.pixels + sizes.observation
        weights = self._weights + 2 * sizes.kernel_weights
        held = (8 + config.policy_lag / 2) * weights + rollout * (2 * sizes.state + 8)
        acting = sizes.encoding(config, training.width) + 4 * sizes.actions
        traced = sizes.encoding(config, training.width, traced=True)
        learning = 1.6 * traced + 12 * self._outputs  # The two towers take turns to go backward.
        if config.batch_size:  # PPO keeps the rollout's observations, and values them in two steps.
            batch = rollout / max(1, round(rollout / config.batch_size))
            held += rollout * (inputs + self._outputs + 24)
            update = 1.7 * rollout * acting + batch * learning
        else:
            update = rollout * (learning + 24)
        stepping = training.envs * (acting + 6 * sizes.state)
        return held + update + stepping + sizes.scored * acting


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
        agent="trials.rl.agents.on_policy.ppo:Ppo",
        metrics=PPO_METRICS,
        network="trials.rl.agents.on_policy.network:ActorCritic",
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
        agent="trials.rl.agents.on_policy.impala:Impala",
        network="trials.rl.agents.on_policy.network:ActorCritic",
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
