# Rock a weak car out of a valley. Random play never reaches the flag.
name: mountain-car
task: {kind: gym, env: MountainCar-v0}
training: {steps: 120_000, envs: 8, steps_per_update: 8}
space:
  learning_rate: {low: 3e-4, high: 2e-3, log: true}
  curiosity_weight: {low: 0.1, high: 0.5, step: 0.1}
  value_head: {choices: [scalar, qr]}
  entropy_coefficient: 0
  use_ensemble: false
  encoder: {choices: [mlp, residual]}
  spectral_norm: false
budget: {trials: 6}
finalists: {count: 1, seeds: 5}
