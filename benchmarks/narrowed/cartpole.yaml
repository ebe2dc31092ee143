# Balance a pole. For another agent, change `agent` to ppo or impala, and remove `training`.
name: cartpole
task: {kind: gym, env: CartPole-v1}
agent: rainbow
training: {steps: 50_000}
budget: {trials: 6}
finalists: {count: 1, seeds: 5}
