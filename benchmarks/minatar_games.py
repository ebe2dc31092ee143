"""Registers MinAtar's games. They are under the GPL, so only the benchmarks use them."""

from minatar.gym import register_envs

register_envs()
