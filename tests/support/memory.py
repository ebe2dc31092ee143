"""Measures a trial's tensors on the simulated GPU."""

import itertools

from tests.support.simulated_gpu import simulated_gpu
from trials.rl.agents.registry import AGENTS, gpu_bytes
from trials.rl.runtime import to_host
from trials.rl.training import Trainer


def estimate_and_peak(work):
    """Returns the estimate, the peak and the largest tensor, in bytes.

    A replay allocates nothing, so each step runs only until it has been captured.
    """
    with simulated_gpu() as gpu:
        trainer = Trainer(work.model_copy(update={"device": "cuda"}))
        agent, steps = trainer.agent, trainer.steps
        agent.begin_epoch(0)
        trainer.envs.begin_epoch(0)
        rounds = range(work.training.rounds)
        acting = dict.fromkeys(map(agent.deciding, rounds))
        learning = dict.fromkeys(itertools.chain.from_iterable(map(agent.learning, rounds)))
        for _ in range(max(5, getattr(work.config, "n_steps", 0))):
            for step in acting:
                steps.run(step)
            trainer.envs.advance(agent.actions, last=False)
            steps.run(agent.remember)
        while not all(step in steps.replays for step in learning):
            for step in learning:
                steps.run(step)
            assert not steps.refusals
        to_host(*trainer.measure())
        trainer.session.close()
    cost = AGENTS[work.agent].cost(work.config, work.training, work.problem.sizes())
    return gpu_bytes(cost, work.problem.sizes()), gpu.memory.peak, gpu.memory.largest
