# The whole 39-dimensional space on the built-in NASDAQ bars. For your own, write `data: FILE.csv`.
name: nasdaq-daily
task:
  kind: market
  dataset: nasdaq
  fee_bps: 0.5
  spread_bps: 1.0
budget:
  time: 30m
