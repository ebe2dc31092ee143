# Swing a double pendulum up. PPO's defaults seldom get there, so there is much for tuning to gain.
name: acrobot
task: {kind: gym, env: Acrobot-v1}
agent: ppo
budget: {time: 5m}
