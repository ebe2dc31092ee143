"""What a configuration costs, counted from its sizes and never from a clock."""

from dataclasses import dataclass

from trials.contract import Params, Training

# The many small tensor operations of any update, as the multiply-adds that take as long.
_OVERHEAD = 12e6
# Multiply-adds that fit in the time of moving one number through memory.
_MEMORY_PASS = 12
_ATTENTION = 60_000


@dataclass(frozen=True)
class Sizes:
    """A task's. The defaults are a market's, whose state is a bar's index and an exposure."""

    observation: int = 20
    actions: int = 45
    state: int = 2


class RainbowCost:
    def __init__(self, params: Params, training: Training, sizes: Sizes) -> None:
        self._params, self._training, self._sizes = params, training, sizes
        self._outputs = int(params.get("num_atoms", params.get("num_quantiles", 1)))
        self._heads = int(params.get("ensemble_size", 1))
        self._hidden = self._heads * int(params["dueling_hidden_dim"])
        streams = 2 if params["use_dueling"] else 1
        # Weights in the layers that every sample passes, and in the action layer.
        self._shared = training.width * (
            sizes.observation + training.width + streams * self._hidden
        )
        self._action_layer = self._hidden * sizes.actions * self._outputs

    def operations(self) -> float:
        """Multiply-adds in one whole trial, roughly; only ratios between configurations count."""
        params, heads, outputs = self._params, self._heads, self._outputs
        horizons = int(params["n_steps"]) if float(params.get("gae_lambda", 1)) < 1 else 1
        passes = 3 + 2 * horizons
        sample = passes * (self._shared + _MEMORY_PASS * self._hidden * outputs * (outputs > 1))
        if params["value_head"] == "c51":
            softmax = 4 * _MEMORY_PASS * heads * self._sizes.actions * outputs
            sample += horizons * (self._action_layer + softmax)
        elif params["value_head"] == "qr":
            sample += horizons * 3 * _MEMORY_PASS * heads * outputs**2
        else:
            sample += passes * self._action_layer
        sample += passes * _ATTENTION * (params["encoder"] == "attention")
        weight_passes = (14 if params["use_noisy_nets"] else 8) * _MEMORY_PASS
        update = int(params["batch_size"]) * sample + weight_passes * (
            self._shared + self._action_layer
        )
        return (_OVERHEAD + update) * self._training.steps / self._training.steps_per_update

    def tensor_bytes(self) -> float:
        """A lower estimate, so that it refuses only what certainly cannot fit."""
        params, training = self._params, self._training
        weights = (12 if params["use_noisy_nets"] else 7) * (self._shared + self._action_layer)
        row = training.width + (self._hidden + self._heads * self._sizes.actions) * self._outputs
        activations = (int(params["batch_size"]) + training.envs) * row
        transition = 2 * self._sizes.state + 5 + self._heads
        replay = min(int(params["buffer_size"]), training.steps) * transition
        return 4 * (weights + activations + replay)


class OnPolicyCost:
    def __init__(self, params: Params, training: Training, sizes: Sizes) -> None:
        self._params, self._training, self._sizes = params, training, sizes
        self._outputs = sizes.actions + int(params.get("num_quantiles", 1))
        width = training.width
        self._weights = width * (2 * (sizes.observation + width) + self._outputs)
        self._rollout = min(int(params["rollout_steps"]) * training.envs, training.steps)

    def operations(self) -> float:
        params, training = self._params, self._training
        passes = int(params.get("update_epochs", 1))
        forward = self._weights + 2 * _ATTENTION * (params["encoder"] == "attention")
        sample = (2 + 3 * passes) * forward + passes * 20 * _MEMORY_PASS * self._outputs
        batch = min(int(params.get("batch_size", self._rollout)), self._rollout)
        return training.steps * (sample + _OVERHEAD * (passes / batch + 0.25 / training.envs))

    def tensor_bytes(self) -> float:
        copies = 5 + int(self._params.get("policy_lag", 0)) / 2
        row = 2 * self._sizes.state + self._sizes.observation + self._training.width + self._outputs
        return 4 * (copies * self._weights + self._rollout * row)


def cost_of(
    agent: str, params: Params, training: Training, sizes: Sizes
) -> RainbowCost | OnPolicyCost:
    return (RainbowCost if agent == "rainbow" else OnPolicyCost)(params, training, sizes)
