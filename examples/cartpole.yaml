# Balance a pole in few steps. For another agent, set `agent` to ppo or impala, and remove `training`.
name: cartpole
task: {kind: gym, env: CartPole-v1}
agent: rainbow
training: {steps: 10_000}
budget: {time: 5m}
