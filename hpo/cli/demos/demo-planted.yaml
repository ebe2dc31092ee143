name: demo-planted
task: {kind: market, dataset: planted}
space:  # The costly ranges are narrowed, to fit a laptop and a few minutes.
  dueling_hidden_dim: 128
  num_atoms: 51
  num_quantiles: 16
  ensemble_size: 3
  learning_rate: {low: 1e-4, high: 5e-4}
budget: {trials: 24, time: 140s}
training: {steps: 24000, steps_per_update: 16, epochs: 6, width: 64}
finalists: {count: 2, seeds: 2}
