# Rainbow with all six parts of Hessel et al. (2018). Double Q-learning is always on, and the
# defaults for Gymnasium would leave out the last two below.
name: published-rainbow
task: {kind: gym, env: CartPole-v1}
space:
  use_dueling: true
  use_per: true
  n_steps: 3
  value_head: c51
  use_noisy_nets: true
  curiosity_weight: 0
search: {only: [learning_rate, tau, noisy_sigma_init]}
budget: {time: 5m}
