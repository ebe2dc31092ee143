"""Writes trials' curves as TensorBoard's event files, with a run for each trial or seed."""

import time
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from hpo.schemas.documents import TrialDocument
from trials.common.choices import as_scalar
from trials.common.files import replacing


def write_runs(trials: Iterable[TrialDocument], objective: str, folder: Path) -> None:
    """Replaces the trials' runs in `folder`. Their scores are filed under `objective`."""
    for trial in trials:
        _write(_events(trial, objective), folder / f"trial-{trial.number:04}")


def write_seeds(rows: list[dict[str, Any]], folder: Path) -> None:
    """Writes a finalist's curves, by environment steps, with a chart for each environment."""
    for seed, own in groupby(sorted(rows, key=itemgetter("seed")), itemgetter("seed")):
        events = (_scalars(row["step"], {f"fresh seeds/{row['env']}": row["score"]}) for row in own)
        _write(events, folder / f"seed-{seed}")


def _write(events: Iterable[Event], run: Path) -> None:
    run.mkdir(parents=True, exist_ok=True)
    with replacing(run / "events.out.tfevents.hpo") as path, path.open("wb") as file:
        for event in (Event(wall_time=time.time(), file_version="brain.Event:2"), *events):
            RecordWriter(file).write(event.SerializeToString())


def _scalars(step: int, figures: dict[str, float | None]) -> Event:
    known = [Summary.Value(tag=k, simple_value=v) for k, v in figures.items() if v is not None]
    return Event(wall_time=time.time(), step=step, summary=Summary(value=known))


def _events(trial: TrialDocument, objective: str) -> Iterator[Event]:
    params = {k: as_scalar(v) for k, v in trial.params.items()}
    yield Event(wall_time=time.time(), summary=hparams_pb(params, trial_id=f"trial {trial.number}"))
    for epoch in trial.epochs:
        own = {"loss": epoch.loss, "grad_norm": epoch.grad_norm, objective: epoch.score}
        yield _scalars(epoch.epoch, {**own, **epoch.metrics})
    finals = {**trial.metrics, objective: trial.score}
    last = trial.epochs[-1].epoch if trial.epochs else 0
    yield _scalars(last, {f"final/{name}": value for name, value in finals.items()})
