# Rock a weak car out of a valley. Random play never reaches the flag, so curiosity leads the way.
name: mountain-car
task: {kind: gym, env: MountainCar-v0}
training: {steps: 120_000, envs: 8, steps_per_update: 8}
budget: {time: 10m}
