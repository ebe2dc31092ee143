"""Runs a schedule's champion on the bars that came after its own study's last.

As a program, it reads a JSON list of pairs of a champion and its bars, and prints a line for each.
"""

import json
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from trials.common.errors import InputError
from trials.market.live.policy import TradingPolicy
from trials.maths.performance import wealth
from trials.rl.export.folder import read_manifest
from trials.rl.runtime import tune_process


@contextmanager
def _opened(archive: Path) -> Iterator[tuple[str, TradingPolicy]]:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(archive) as packed:
        packed.extractall(folder)
        manifest = read_manifest(Path(folder))
        yield manifest.study, TradingPolicy(Path(folder), manifest)


def champion_record(archive: Path, bars: Path) -> dict[str, Any]:
    """Takes the champion's exported policy as a zip file, and a copy of later bars."""
    with _opened(archive) as (study, policy):
        return _record(study, policy, bars)


def _record(study: str, policy: TradingPolicy, bars: Path) -> dict[str, Any]:
    assert policy.result is not None
    record = {"study": study, "since": policy.result["test"]["end"]}
    try:
        later = policy.predict(bars, start=record["since"])
    except InputError as error:
        return record | _problem(error, bars)
    net = later.returns[1:]
    return record | {
        "bars": len(net),
        "score": later.sharpe if len(net) > 1 else None,
        "total_return": float(wealth(np.r_[0.0, net])[-1] - 1),
    }


def champion_orders(archive: Path, bars: Path) -> dict[str, Any]:
    try:
        with _opened(archive) as (study, policy):
            found, record = policy.predict(bars), _record(study, policy, bars)
    except InputError as error:
        return _problem(error, bars)
    return {
        "time": found.table["time"].iloc[-1],
        "orders": [asdict(order) for order in found.orders],
        "warnings": found.warnings,
        "record": record,
    }


def _problem(error: InputError, bars: Path) -> dict[str, Any]:
    return {"problem": str(error).replace(f"{bars}: ", "")}


if __name__ == "__main__":
    tune_process()
    for pair in json.load(sys.stdin):
        try:
            answer = champion_orders(*map(Path, pair))
        except Exception as error:  # One champion's fault must not cost the others their orders.
            answer = {"problem": f"The champion could not be run: {error!r}"}
        print(json.dumps(answer), flush=True)
