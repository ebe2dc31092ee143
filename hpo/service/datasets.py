"""Manages datasets, which are named files of price bars, either built in or uploaded."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
from sqlalchemy import delete, exc, insert, select

from hpo.domain.documents import Bar, DataDocument, DatasetDocument, Page
from hpo.domain.errors import ConflictError, NotFoundError
from hpo.service.context import Context
from hpo.specs.uploads import file_hash
from hpo.store.queries import storable
from hpo.store.schema import datasets
from trials.bars.builtin import BUILTIN
from trials.bars.hints import Hints
from trials.bars.reader import Reading, read_bars
from trials.bars.reading.table import Bounds
from trials.bars.screening import screen
from trials.bars.segments import DEFAULT_SPLIT, brevity_warnings, dated, segments, shortfall
from trials.bars.series import Bars
from trials.errors import shown
from trials.fields import check_name
from trials.files import replacing

_SHOWN_BARS = 3


def read(context: Context, source: Path | pd.DataFrame, label: str, **options: Any) -> Reading:
    """Reads price bars within the operator's limits. `options` are those of `read_bars`."""
    bounds = Bounds(context.limits.dataset_bytes, context.limits.dataset_bars)
    return read_bars(source, label=label, bounds=bounds, **options)


def describe(reading: Reading, split: Sequence[float] = DEFAULT_SPLIT) -> DataDocument:
    bars, count = reading.bars, min(_SHOWN_BARS, len(reading.bars))
    spans = segments(bars, split)
    seconds = bars[: max(2, len(spans["train"]))].bar_seconds
    yearly = partial(Bars.yearly, usual=bars.bars_per_year, usual_seconds=seconds)
    described = dated(bars, spans, yearly)
    why = shortfall(spans, split)
    brief = [f"For a study, it {why}"] if why else brevity_warnings(described["test"])

    def shown_bar(row: int) -> Bar:
        prices = {
            name: float(getattr(bars, name)[row]) for name in Bar.model_fields if name != "time"
        }
        return Bar(time=bars.timestamp(row), **prices)

    return DataDocument(
        bars=len(bars),
        first=bars.timestamp(0),
        last=bars.timestamp(-1),
        first_close=float(bars.close[0]),
        last_close=float(bars.close[-1]),
        bars_per_year=bars.bars_per_year,
        columns=reading.columns,
        spellings=reading.spellings,
        first_bars=[shown_bar(row) for row in range(count)],
        last_bars=[shown_bar(row) for row in range(-count, 0)],
        segments=described,
        warnings=reading.warnings + screen(bars),
        length_warnings=brief,
    )


@cache
def _built_in(name: str) -> DatasetDocument:
    described = describe(read_bars(BUILTIN[name]()))
    return DatasetDocument(**described.model_dump(), name=name, built_in=True)


def _stored(context: Context, name: str) -> tuple[Path, DatasetDocument]:
    with context.database.reading() as connection:
        row = connection.execute(select(datasets).filter_by(name=storable(name))).first()
    if row is None:
        raise NotFoundError(
            f"There is no dataset named {shown(name)}. Use {' or '.join(BUILTIN)}, upload it with "
            "PUT /v1/datasets/NAME, or name a file in task.data."
        )
    return context.home.datasets / row.file, DatasetDocument.model_validate_json(row.body)


def source(context: Context, name: str) -> Path | pd.DataFrame:
    return BUILTIN[name]() if name in BUILTIN else _stored(context, name)[0]


def get(context: Context, name: str) -> DatasetDocument:
    return _built_in(name) if name in BUILTIN else _stored(context, name)[1]


def names(context: Context) -> list[str]:
    with context.database.reading() as connection:
        return sorted({*connection.scalars(select(datasets.c.name)), *BUILTIN})


def page(context: Context, limit: int, cursor: str | None) -> Page[DatasetDocument]:
    onward = [name for name in names(context) if name > (cursor or "")]
    items = [get(context, name) for name in onward[:limit]]
    return Page(items=items, next=onward[limit - 1] if len(onward) > limit else None)


def check_upload_name(context: Context, name: str) -> None:
    check_name(name, "The dataset's name", context.limits.name_length)
    if name in BUILTIN:
        raise ConflictError(
            f"The dataset {name!r} is built in, and stays as it is. Use another name."
        )


@contextmanager
def receiving(context: Context) -> Iterator[Path]:
    """Yields where to write a file for `put`, and removes whatever is left there."""
    context.make_folder(context.home.datasets)
    path = context.home.datasets / f".{uuid.uuid4().hex}.upload"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def put(
    context: Context, name: str, upload: Path, hints: Hints | None = None
) -> tuple[DatasetDocument, bool]:
    """Stores an upload as a dataset. Returns its document, and whether the name is new.

    Studies keep their own copies of a dataset that is replaced.
    """
    check_upload_name(context, name)
    described = describe(read(context, upload, f"The dataset {name!r}", hints=hints))
    document = DatasetDocument(**described.model_dump(), name=name, sha256=file_hash(upload))
    try:
        if (stored := _stored(context, name))[1] == document and stored[0].is_file():
            return document, False
    except NotFoundError:
        pass
    path = context.home.datasets / uuid.uuid4().hex
    with replacing(path) as temporary:
        upload.rename(temporary)
    try:
        with context.database.writing() as connection:
            removal = delete(datasets).filter_by(name=name).returning(datasets.c.file)
            replaced = connection.scalar(removal)
            row = {"name": name, "file": path.name, "body": document.model_dump_json()}
            connection.execute(insert(datasets), row)
    except exc.IntegrityError:  # Another upload of this name came at the same moment.
        path.rename(upload)
        return put(context, name, upload, hints)
    if replaced:
        (context.home.datasets / replaced).unlink(missing_ok=True)
    return document, replaced is None


def remove(context: Context, name: str) -> None:
    if name in BUILTIN:
        raise ConflictError(f"The dataset {name!r} is built in, and cannot be deleted.")
    path, _ = _stored(context, name)
    with context.database.writing() as connection:
        connection.execute(delete(datasets).filter_by(name=name, file=path.name))
    path.unlink(missing_ok=True)
