"""Implements PPO and IMPALA, in which an actor and a critic learn from the latest rollout."""
