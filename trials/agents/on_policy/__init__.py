"""PPO and IMPALA: an actor and a critic that learn from the latest rollout."""
