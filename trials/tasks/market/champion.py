"""Scores a schedule's champion on the bars that came after its own study's last."""

import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from trials.errors import InputError
from trials.maths.performance import wealth
from trials.policy.folder import read_manifest
from trials.tasks.market.policy import TradingPolicy


def champion_record(archive: Path, bars: Path) -> dict[str, Any]:
    """Takes the champion's exported policy as a zip file, and a later study's copy of its bars."""
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(archive) as packed:
        packed.extractall(folder)
        manifest = read_manifest(Path(folder))
        assert manifest.result is not None
        record = {"study": manifest.study, "since": manifest.result["test"]["end"]}
        try:
            later = TradingPolicy(Path(folder), manifest).predict(bars, start=record["since"])
        except InputError as error:
            return record | {"problem": str(error).replace(f"{bars}: ", "")}
    net = later.returns[1:]
    return record | {
        "bars": len(net),
        "score": later.sharpe if len(net) > 1 else None,
        "total_return": float(wealth(np.r_[0.0, net])[-1] - 1),
    }
