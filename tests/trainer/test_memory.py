"""The estimate of a trial's memory, beside the tensors that it really holds."""

import numpy as np
import pytest

from tests.support.baskets import closes, pin
from tests.support.environments import habit
from tests.support.markets import assignment, frame
from trials.agents.registry import AGENTS
from trials.training import Trainer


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
    estimate = AGENTS[agent].cost(work.config, work.training, work.task.sizes()).tensor_bytes()
    assert estimate == pytest.approx(sum(each.nbytes for each in held), rel=0.15)
