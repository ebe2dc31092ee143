"""Counts what a configuration of PPO or IMPALA costs."""

from trials.agents.cost import ATTENTION, MEMORY_PASS, OVERHEAD, Sizes
from trials.agents.on_policy.config import OnPolicyConfig
from trials.contract import Training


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
