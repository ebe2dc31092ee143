# `hpo sweep run` runs it once; `hpo schedule add` has the service run it on weeknights.
# For your own bars, replace task.dataset by `task.data: [bars/*.csv]`.
name: nightly
study:
  task: {kind: market}
  space: {dueling_hidden_dim: 128, use_ensemble: false}
  budget: {trials: 8}
  training: {steps: 16000, steps_per_update: 16, epochs: 4, width: 64}
  finalists: {count: 2, seeds: 2}
matrix:
  task.dataset: [nasdaq, planted]
  space.value_head: [scalar, qr]
schedule: {cron: "0 2 * * 1-5", timezone: America/New_York}
warm_start: true
keep: 10
