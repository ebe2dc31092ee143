# Your own environment, from bit_flip.py beside this file. It has goals, so hindsight applies.
name: bit-flip
task: {kind: gym, env: "bit_flip:BitFlip-v0", kwargs: {bits: 12}}
training: {steps: 30_000}
space: {gamma: 0.95, curiosity_weight: 0, hindsight_ratio: {low: 0.5, high: 1}}
budget: {trials: 6}
finalists: {count: 1, seeds: 3}
