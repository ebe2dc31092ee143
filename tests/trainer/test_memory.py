"""The estimate of a trial's memory, beside the tensors that it really holds."""

import numpy as np
import pytest

from tests.support.baskets import closes, pin
from tests.support.environments import habit
from tests.support.markets import assignment, frame
from tests.support.memory import estimate_and_peak
from trials.rl.agents.registry import AGENTS
from trials.rl.training import Trainer


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("memory") for _ in range(3)]
    closes().to_csv(folders[0] / "a.csv")
    bars, names = frame(), [f"signal_{n}" for n in range(30)]
    bars[names] = np.random.default_rng(0).normal(size=(len(bars), 30))
    for folder in folders[1:]:
        bars.to_csv(folder / "a.csv", index=False)
    return {
        "basket": pin(folders[0], data="a.csv", symbols="all"),
        "plain": pin(folders[1], data="a.csv"),
        "features": pin(folders[2], data="a.csv", features=names),
        "images": habit("Lamp", shape=(40, 40, 4)),
    }


@pytest.mark.parametrize("kind", ["plain", "features", "basket"])
def test_a_markets_tables_are_counted(tasks, kind):
    market = Trainer(assignment(task := tasks[kind])).session._market
    tables = (market.features, market._fills, market.next_return, market.size)
    a_bar = sum(each.nbytes for each in tables) / len(market.features)
    assert task.sizes().table_bytes == pytest.approx(a_bar * task._rows, rel=0.1)


@pytest.mark.parametrize("agent", ["rainbow", "ppo"])
def test_images_are_counted(tasks, agent):
    params = {"buffer_size": 2_000, "rollout_steps": 64, "curiosity_weight": 0}
    work = assignment(tasks["images"], params, {"steps": 2_000, "epochs": 1}, agent)
    trainer = Trainer(work)
    held = [*trainer.agent.tensors().values(), getattr(trainer.agent, "_samples", np.zeros(0))]
    estimate = AGENTS[agent].cost(work.config, work.training, work.problem.sizes()).tensor_bytes()
    assert estimate == pytest.approx(sum(each.nbytes for each in held), rel=0.15)


CORNER = {
    **{"value_head": "c51", "num_atoms": 201, "use_ensemble": True, "ensemble_size": 3},
    **{"batch_size": 160, "dueling_hidden_dim": 128, "n_steps": 5, "gae_lambda": 0.5},
    "hindsight_ratio": 0.0,
}


@pytest.mark.parametrize(
    ("kind", "agent", "params"),
    [
        ("plain", "rainbow", CORNER),
        ("plain", "rainbow", CORNER | {"value_head": "qr", "num_quantiles": 64}),
        ("basket", "rainbow", {"use_noisy_nets": False}),
        ("images", "rainbow", {"batch_size": 64}),
        ("features", "ppo", {"encoder": "attention", "rollout_steps": 64}),
        ("images", "impala", {"norm_type": "rms"}),
    ],
    ids=["c51", "qr", "basket", "images", "ppo", "impala"],
)
def test_the_peak_on_a_gpu_is_within_its_estimate(tasks, kind, agent, params):
    estimate, peak, largest = estimate_and_peak(assignment(tasks[kind], params, {}, agent))
    assert peak <= estimate <= 3 * peak
    assert largest < 100e6, "a copy of its weight table for each sample would take 247 MB"
