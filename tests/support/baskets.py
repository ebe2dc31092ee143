"""Small baskets, their studies, and exported policies of random weights."""

import pandas as pd
import torch
from safetensors.torch import save

import hpo
from tests.support.markets import SMALL
from tests.support.product import market_study
from trials.common.fields import validated
from trials.common.origin import Origin, Permissions
from trials.market.env.environments import market_shape
from trials.market.io.builtin import planted_basket
from trials.market.snapshot import take_snapshot
from trials.market.spec import MarketSpec
from trials.rl.agents.rainbow.network import QNetwork
from trials.rl.agents.registry import AGENTS
from trials.rl.export.folder import POLICY_PREFIX, Manifest
from trials.rl.work import FinalTest
from trials.runners.runner import runner_of


def closes(dates=1_100, trend=0.2, seed=3):
    """A trades throughout, B lists late, C delists, and D keeps other holidays."""
    table = planted_basket(dates, 12, trend, seed=seed).dropna(axis=1).iloc[:, :4]
    table.columns = list("ABCD")
    table.iloc[: dates // 2, 1] = table.iloc[-dates // 10 :, 2] = table.iloc[3::7, 3] = None
    return table


def write_files(folder, table, hours=(21, 21, 16, 6)):
    """Writes a file for each instrument, stamped with the hour of its own close."""
    folder.mkdir(exist_ok=True)
    for hour, (symbol, prices) in zip(hours, table.items(), strict=False):
        own = prices.dropna().rename("Close")
        own.set_axis(own.index + pd.Timedelta(hours=hour)).to_csv(folder / f"{symbol}.csv")


def basket_study(name="basket", data="bars/*.csv", task=None, **keys):
    return market_study(name, data, task, **{"budget": {"trials": 2}, **keys})


def pin(folder, **keys):
    """Pins a market task whose files are in `folder`, and writes its inputs there."""
    origin = Origin(folder, Permissions(), lambda name: folder / name, 10**9, 10**7)
    task, writers, *_ = take_snapshot(validated(MarketSpec, keys, "task"), origin)
    for name, path in task.inputs(folder, test=True).items():
        writers[name](path)
    return task


def random_checkpoints(folder, task, count):
    params = task.space(AGENTS["rainbow"]).configure(SMALL)
    config, paths = AGENTS["rainbow"].configure(params), []
    layout = QNetwork(config, market_shape(task.config), 8, torch.device("cpu")).layout
    for seed in range(count):
        flat = torch.randn(layout.size, generator=torch.Generator().manual_seed(seed))
        paths.append(folder / f"seed-{seed}.safetensors")
        paths[-1].write_bytes(
            save({POLICY_PREFIX + name: t.clone() for name, t in layout.views(flat).items()})
        )
    return params, paths


def final_test(folder, task, seeds=1):
    refits = [index for index in range(task.refits - 1) for _ in range(seeds)]
    params, paths = random_checkpoints(folder, task, len(refits) or seeds)
    return FinalTest(
        problem=task,
        inputs=task.inputs(folder, test=True),
        params=params,
        seed=0,
        width=8,
        checkpoints=paths,
        chosen=0,
        refits=refits,
        folder=folder,
    )


def random_policy(folder, task, seeds=2):
    params, paths = random_checkpoints(folder, task, seeds)
    manifest = Manifest(study="random", trial=0, params=params, width=8, result=None)
    (folder / "policy").mkdir()
    for name, content in runner_of(task).export(paths, manifest, folder).items():
        (folder / "policy" / name).write_bytes(content)
    return hpo.load_policy(folder / "policy")


def sharpe_of_rows(rows, yearly):
    daily = rows.groupby(rows["time"].str[:10])["net_return"].sum()
    return daily.mean() / daily.std() * yearly**0.5
