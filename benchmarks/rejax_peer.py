"""The fastest peer: rejax's DQN, which JAX compiles whole, together with gymnax's CartPole."""

from collections.abc import Callable

import jax
from flax import linen
from rejax import DQN
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy

from trials.rl.work import Assignment


def rejax_turns(work: Assignment, *, double: bool) -> Callable[[], int]:
    """With the environments, layers, batch and steps an update of `work`."""
    params, training = work.params, work.training
    updates, rounds = training.envs // training.steps_per_update, training.rounds // training.epochs
    layers = training.width, training.width, params["dueling_hidden_dim"]
    peer = DQN.create(
        env="CartPole-v1",
        num_envs=training.envs,
        num_epochs=updates,
        batch_size=params["batch_size"],
        buffer_size=params["buffer_size"],
        fill_buffer=params["batch_size"],
        total_timesteps=training.steps,
        ddqn=double,
    )
    network = EpsilonGreedyPolicy(DiscreteQNetwork)
    peer = peer.replace(agent=network(layers, action_dim=2, activation=linen.relu))
    state = peer.init_state(jax.random.PRNGKey(0))
    trained = jax.jit(
        lambda first: jax.lax.fori_loop(0, rounds, lambda _, s: peer.train_iteration(s), first)
    )

    def turn() -> int:
        nonlocal state
        state = jax.block_until_ready(trained(state))
        return rounds * updates

    return turn
