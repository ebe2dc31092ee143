# Swing a double pendulum up. Every step costs 1 until then, so curiosity has to lead the way.
name: acrobot
task: {kind: gym, env: Acrobot-v1, eval_episodes: 50}
training: {steps: 100_000, envs: 8, width: 128}
space:
  learning_rate: {low: 5e-4, high: 2e-3, default: 1.5e-3}
  gamma: {low: 0.985, high: 0.995}
  n_steps: {low: 1, high: 4, default: 2}
  curiosity_weight: {low: 0.05, high: 0.15, step: 0.05, default: 0.05}
  batch_size: 128
  buffer_size: 100_000
  dueling_hidden_dim: 128
  norm_type: layer
  value_head: scalar
  encoder: mlp
  entropy_coefficient: 0
  use_per: false
  use_dueling: false
  use_ensemble: false
  use_noisy_nets: false
  spectral_norm: false
budget: {trials: 3}
finalists: {count: 1, seeds: 5}
