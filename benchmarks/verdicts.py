"""Do studies say `edge` where one is planted, and `no_edge` on noise, however it was spoilt?"""

import argparse
import statistics
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common import EXAMPLES, Saved, Targets, check_out, hpo
from benchmarks.edgeless import KINDS, edgeless_market
from benchmarks.markets import write_bouncing_market, write_market
from hpo.backends import machine

SMALL_STUDY = {
    "space": {
        "value_head": "scalar",
        "dueling_hidden_dim": 128,
        "use_ensemble": False,
        "learning_rate": {"low": 1e-4, "high": 5e-4},
    },
    "budget": {"trials": 10},
    "training": {"steps": 32_000, "steps_per_update": 16, "epochs": 8, "width": 64},
    "finalists": {"count": 2, "seeds": 2},
}
# A spoilt file's false edge is so strong that one quick trial finds it.
ONE_TRIAL = {
    "space": {"learning_rate": 0.002},
    "budget": {"trials": 1},
    "training": {"steps": 8_000, "steps_per_update": 4, "epochs": 2, "width": 64},
    "finalists": {"count": 1, "seeds": 1},
}
PLANTED = (0.2, 0.2, 0.2, -0.2, -0.2, -0.2)
FORMS = ("cents", "closes", "gaps")


class Case(NamedTuple):
    kind: str
    strength: float
    seed: int


def _write(case: Case, path: Path) -> dict[str, Any]:
    """Writes the bars, and returns the study's task and any reference Sharpe ratio."""
    kind, strength, seed = case
    if kind in KINDS:
        (bars := edgeless_market(kind, strength, seed)).to_csv(path, index=False)
        return {"features": ["signal"]} if "signal" in bars else {}
    if kind == "bounce":
        write_bouncing_market(path, seed, tick=strength)
        return {"fee_bps": 0, "spread_bps": 0}
    known = write_market(path, seed, **{"drift" if kind == "rising" else "phi": strength})
    if kind in FORMS:
        _in_form(pd.read_csv(path), kind, seed).to_csv(path, index=False)
    return {"reference": known["test"]}


def _in_form(bars: pd.DataFrame, form: str, seed: int) -> pd.DataFrame:
    """Writes an honest market as vendors do, which must raise no doubt."""
    prices = ["Open", "High", "Low", "Close"]
    if form == "closes":
        return bars[["Date", "Close"]]
    if form == "cents":
        return bars.assign(**(bars[prices] * 20 / bars["Close"].min()).round(2))
    nights = np.exp(np.random.default_rng(seed).normal(0, 0.003, len(bars)).cumsum())
    return bars.assign(**bars[prices].mul(nights, axis=0))


def _study(case: Case, source: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        task = {"kind": "market", "data": "bars.csv", **_write(case, folder / "bars.csv")}
        reference = task.pop("reference", 0.0)
        keys = ONE_TRIAL if case.kind in (*KINDS, *FORMS) else SMALL_STUDY
        spec = {"name": "small", "task": task, "search": {"seed": case.seed}, **keys}
        result = hpo("run", spec, folder, "--workers", 1, source=source)["result"]
    return {
        "edge": result["verdict"] == "edge",
        "score": result["test"]["score"],
        "reference": reference,
        "doubts": result.get("doubts", []),
    }


class Runner:
    """Runs a study on each core, with the project's source at `source`."""

    def __init__(self, saved: Saved, source: Path, label: str) -> None:
        self._saved, self._source, self._label = saved, source, label

    def __call__(self, cases: list[Case]) -> list[dict[str, Any]]:
        with ThreadPoolExecutor(machine.cores()) as pool:
            return list(pool.map(self._one, cases))

    def _one(self, case: Case) -> dict[str, Any]:
        key = f"{self._label}, {case.kind} {case.strength:g}, seed {case.seed}"
        return self._saved.once(key, lambda: _study(case, self._source))


def _edges_by_kind(cases: list[Case], results: list[dict[str, Any]]) -> Counter[str]:
    return Counter(case.kind for case, found in zip(cases, results, strict=True) if found["edge"])


def _check_honest(run: Runner, first: int, targets: Targets) -> None:
    planted = run([Case("planted", phi, seed) for seed, phi in enumerate(PLANTED, first)])
    forms = run([Case(form, phi, first + 20) for form in FORMS for phi in (0.25, -0.25)])
    for what, results in (("planted markets", planted), ("in other forms", forms)):
        edges, doubts = (sum(bool(each[key]) for each in results) for key in ("edge", "doubts"))
        claim = f"{edges} of {len(results)} {what} say edge, and {doubts} raise a doubt"
        targets.check(edges == len(results) and not doubts, claim)
    score, reference = (statistics.fmean(e[key] for e in planted) for key in ("score", "reference"))
    share = score / reference
    targets.check(share >= 0.75, f"their mean test Sharpe is {share:.0%} of the reference")
    rising, bouncing = run([Case("rising", 0.001, first + 6), Case("bounce", 0.25, first + 7)])
    targets.check(not rising["edge"], "a rising market says no_edge")
    targets.check(not bouncing["edge"], "a bounce between bid and ask says no_edge")
    noise = sum(each["edge"] for each in run([Case("noise", 0, first + n) for n in range(10, 20)]))
    targets.check(noise <= 2, f"{noise} of 10 noise markets say edge")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--save", type=Path, help="a file of results, to resume from")
    parser.add_argument("--beside", metavar="COMMIT", help="also run the spoilt markets there")
    options, targets = parser.parse_args(), Targets()
    pairs = [(name, strength) for name, kind in KINDS.items() for strength in kind.strengths]
    invalid = [Case(*pair, seed) for seed, pair in enumerate(pairs, options.first_seed + 100)]
    with tempfile.TemporaryDirectory() as scratch:
        saved = Saved(options.save)
        run = Runner(saved, EXAMPLES.parent, "here")
        edges = _edges_by_kind(invalid, run(invalid))
        claim = f"{edges.total()} of {len(invalid)} spoilt markets say edge: {dict(edges)}"
        once = max(edges.values(), default=0) < 2
        targets.check(edges.total() <= len(invalid) / 10 and once, claim)
        _check_honest(run, options.first_seed, targets)
        if commit := options.beside:
            earlier = Runner(saved, check_out(commit, Path(scratch, "earlier")), commit)
            fooled = _edges_by_kind(invalid, earlier(invalid))
            print(f"At {commit}, {fooled.total()} of {len(invalid)} say edge: {dict(fooled)}")
    targets.exit()


if __name__ == "__main__":
    main()
