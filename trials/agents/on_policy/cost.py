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
