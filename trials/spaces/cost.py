"""What a Rainbow configuration costs, counted from its sizes and never from a clock."""

from trials.contract import Params, Training

_ACTIONS = 45
_OBSERVATION = 20
# The many small tensor operations of any update, as the multiply-adds that take as long.
_OVERHEAD = 25e6
# Multiply-adds that fit in the time of moving one number through memory.
_MEMORY_PASS = 12
_WORKER_BYTES = 400e6


def _outputs(params: Params) -> int:
    return int(params.get("num_atoms", params.get("num_quantiles", 1)))


def _layer_sizes(params: Params, training: Training) -> tuple[int, int]:
    """Weights in the layers that every sample passes, and in the action layer."""
    heads, hidden = int(params.get("ensemble_size", 1)), int(params["dueling_hidden_dim"])
    streams = 2 if params["use_dueling"] else 1
    shared = training.width * (_OBSERVATION + training.width + heads * streams * hidden)
    return shared, heads * hidden * _ACTIONS * _outputs(params)


def operations(params: Params, training: Training) -> float:
    """Multiply-adds in one whole trial, roughly; only ratios between configurations are used."""
    shared, action_layer = _layer_sizes(params, training)
    heads, outputs = int(params.get("ensemble_size", 1)), _outputs(params)
    horizons = int(params["n_steps"]) if float(params.get("gae_lambda", 1)) < 1 else 1
    passes = 3 + 2 * horizons
    sample = passes * (shared + _MEMORY_PASS * action_layer / _ACTIONS * (outputs > 1))
    if params["value_head"] == "c51":
        sample += horizons * (action_layer + 4 * _MEMORY_PASS * heads * _ACTIONS * outputs)
    elif params["value_head"] == "qr":
        sample += horizons * 3 * _MEMORY_PASS * heads * outputs**2
    else:
        sample += passes * action_layer
    if params["encoder"] == "attention":
        sample += passes * 60_000
    sweeps = 14 if params["use_noisy_nets"] else 8
    update = int(params["batch_size"]) * sample + sweeps * _MEMORY_PASS * (shared + action_layer)
    return (_OVERHEAD + update) * training.steps / training.steps_per_update


def memory_bytes(params: Params, training: Training) -> float:
    """A lower estimate of a worker's memory: it refuses only what certainly cannot fit."""
    weights = sum(_layer_sizes(params, training))
    copies = 12 if params["use_noisy_nets"] else 7
    heads, outputs = int(params.get("ensemble_size", 1)), _outputs(params)
    row = training.width + heads * (int(params["dueling_hidden_dim"]) + _ACTIONS) * outputs
    activations = (int(params["batch_size"]) + training.envs) * row
    replay = min(int(params["buffer_size"]), training.steps) * (9 + heads)
    return _WORKER_BYTES + 4 * (copies * weights + activations + replay)
