"""Drives a study from outside, by ask and tell. Start `hpo serve` first."""

import os
import time

from hpo.client import Client

STUDY = {
    "name": "parabola",
    "task": {"kind": "external", "direction": "minimize"},
    "agent": "none",
    "space": {"x": {"low": -10.0, "high": 10.0}},
    "budget": {"trials": 30},
}

server = os.environ.get("HPO_SERVER", "http://localhost:8000")
with Client(server, os.environ.get("HPO_TOKEN")) as client:
    name = client.submit(STUDY).name
    while client.study(name).state == "running":
        trial = client.ask(name)
        if trial is None:
            time.sleep(2)
            continue
        for epoch in range(trial.last_epoch + 1, trial.planned_epochs + 1):
            error = (float(trial.params["x"]) - 2) ** 2 + 1 / epoch
            if client.report_epoch(name, trial, epoch, error):
                break
        client.tell(name, trial)
    print(client.study(name).best)
