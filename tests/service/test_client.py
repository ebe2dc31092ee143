"""The client takes Python's own objects, and its lists page by themselves."""

import pandas as pd
import pytest

from hpo import InputError
from tests.support.product import TINY_MARKET, named, toy_study


def test_dataframes_and_paths_are_uploaded(service, module_workspace):
    path, client = module_workspace.folder / "bars.csv", service.client
    bars, hashes = pd.read_csv(path), set()
    indexed = bars.set_index(pd.to_datetime(bars.pop(bars.columns[0])))
    basket = {"A/B": indexed, "../c": path}
    for name, given in {"frame": indexed, "path": path, "basket": basket}.items():
        study = client.submit({"name": name, **TINY_MARKET}, bars=given)
        client.cancel(name)
        assert client.submit({"name": name, **TINY_MARKET}, bars=given).created == study.created
        hashes.add(module_workspace.local().stored(name).plan.task.content_hash)
    assert {each.symbol for each in study.data.instruments} == set(basket)
    assert len(hashes) == 2
    assert client.upload("mine", indexed).bars == len(indexed)
    assert "task.dataset" in client.compare("frame", "path").differences


def test_lists_iterate_past_their_pages_and_keep_their_fields(service, module_workspace, tmp_path):
    client = service.client
    client.wait(
        client.submit(module_workspace.write(toy_study(task=named("quick"), trials=5))).name
    )
    page = client.trials("toy", limit=2)
    assert [trial.number for trial in page] == [0, 1, 2, 3, 4]
    assert (len(page.items), page.next, set(dict(page))) == (2, "2", {"items", "next"})
    assert "toy" in [study.name for study in client.studies(limit=1)]
    client.write_policy("toy", tmp_path / "policy.zip")
    assert (tmp_path / "policy.zip").read_bytes().startswith(b"PK")


def test_an_outside_workers_metrics_are_kept(service):
    client = service.client
    client.submit(toy_study("outside", {"kind": "external"}, constraints={"cost": {"high": 1}}))
    trial = client.ask("outside")
    client.report_epoch("outside", trial, 1, 0.5, metrics={"cost": 3})
    told = client.tell("outside", trial, score=0.7, metrics={"size": 2})
    assert (told.score, told.metrics, told.feasible) == (0.7, {"cost": 3, "size": 2}, False)


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        (toy_study(task={"kind": "function"}), "cannot carry code"),
        (toy_study(task=named("quick"), space={"x": {"choices": [len]}}), "space.x.choices holds"),
    ],
)
def test_no_request_carries_code(service, spec, said):
    with pytest.raises(InputError, match=said):
        service.client.submit(spec)
