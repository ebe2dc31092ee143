# Your own environment, from bit_flip.py beside this file. It has goals, so hindsight applies.
name: bit-flip
task: {kind: gym, env: "bit_flip:BitFlip-v0", kwargs: {bits: 12}}
training: {steps: 30_000}
budget: {time: 5m}
