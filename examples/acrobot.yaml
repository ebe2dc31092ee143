# Swing a double pendulum up. Every step costs 1 until then, so curiosity has to lead the way.
name: acrobot
task: {kind: gym, env: Acrobot-v1, eval_episodes: 40}
training: {steps: 100_000, envs: 8, steps_per_update: 8}
space:
  learning_rate: {low: 3e-4, high: 2e-3, log: true}
  curiosity_weight: {low: 0.05, high: 0.3, step: 0.05, default: 0.1}
  n_steps: {low: 2, high: 8, default: 5}
  value_head: {choices: [scalar, qr]}
  entropy_coefficient: 0
  use_ensemble: false
  encoder: {choices: [mlp, residual]}
  spectral_norm: false
budget: {trials: 10}
finalists: {count: 1, seeds: 5}
