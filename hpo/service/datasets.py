"""Manages datasets, which are named files of price bars, either built in or uploaded."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from sqlalchemy import Connection, delete, exc, insert, select

from hpo.config.uploads import bars_hash, dataset_name, file_hash, settings_of
from hpo.controller.cleanup import Pending
from hpo.reporting.sentences import datasets_of
from hpo.schemas.documents import DataDocument, DatasetDocument
from hpo.schemas.errors import AccessError, ConflictError, NotFoundError
from hpo.schemas.page import Page
from hpo.service.context import Context
from hpo.service.data_check import check, check_feature
from hpo.storage import audit
from hpo.storage.queries import storable
from hpo.storage.schema import datasets
from hpo.storage.study import Study
from trials.common.errors import InputError, shown
from trials.common.fields import check_name
from trials.common.files import remove as remove_file
from trials.common.files import replacing, temporary_in, without_hash
from trials.market.io.basket_reader import ALL, Source
from trials.market.io.builtin import BASKETS, BUILTIN
from trials.market.io.hints import Hints, parsed_symbols
from trials.market.io.table import Bounds
from trials.market.spec import MarketSpec, hints_of


def bounds_of(context: Context) -> Bounds:
    return Bounds(context.limits.dataset_bytes, context.limits.dataset_bars)


@cache
def _built_in(name: str) -> DatasetDocument:
    described = check([Source(BUILTIN[name](), name, name)], ALL if name in BASKETS else None)
    return DatasetDocument(**described.model_dump(), name=name, built_in=True)


def _stored(context: Context, name: str) -> tuple[Path, DatasetDocument]:
    with context.database.reading() as connection:
        row = connection.execute(select(datasets).filter_by(name=storable(name))).first()
    if row is None:
        raise NotFoundError(
            f"There is no dataset named {shown(name)}. Use {', '.join(BUILTIN)}, or upload it with "
            "PUT /v1/datasets/NAME, or name a file in task.data."
        )
    document = DatasetDocument.model_validate_json(row.body)
    return context.home.datasets / row.file, document.model_copy(update={"owner": row.owner})


def source(context: Context, name: str) -> Path | pd.DataFrame:
    if name in BUILTIN:
        return BUILTIN[name]()
    path, document = _stored(context, name)
    if not _is_whole(path, document):  # Cut off at the end of a line, it would read cleanly.
        raise ConflictError(
            f"The file of the dataset {name!r} is missing or damaged. Upload it again, with "
            "PUT /v1/datasets/NAME."
        )
    return path


def _is_whole(path: Path, document: DatasetDocument) -> bool:
    with suppress(OSError):
        return document.sha256 in (None, file_hash(path))
    return False


def get(context: Context, name: str) -> DatasetDocument:
    return _built_in(name) if name in BUILTIN else _stored(context, name)[1]


def version(dataset: DatasetDocument) -> str:
    return bars_hash(dataset.sha256 or dataset.name, dataset.settings)


def identity(context: Context, name: str) -> tuple[str, dict[str, Any]]:
    """Returns a dataset's version and its settings, without reading its bars."""
    if name in BUILTIN:
        return name, {}
    return version(found := _stored(context, name)[1]), found.settings


def still_held(context: Context, study: Study) -> list[str]:
    """Names those of a study's datasets that still hold the bars that it was made with."""
    held = []
    for name in dict.fromkeys([*datasets_of(study.document()), *study.plan.datasets]):
        with suppress(NotFoundError):
            now, _ = identity(context, name)
            # A stored study may have no record. A name that ends in a hash is never used again.
            lasting = name in BUILTIN or without_hash(name) != name
            held += [name] * (study.plan.datasets.get(name, now if lasting else None) == now)
    return held


def read(context: Context, named: list[str], task: MarketSpec) -> DataDocument:
    """Describes datasets as a study of this task would read them."""
    sources = [
        Source(source(context, n), without_hash(n), f"The dataset {n!r}", identity(context, n)[1])
        for n in named
    ]
    whole = ALL if named[0] in BASKETS and not task.symbol else None
    options: dict[str, Any] = {"features": task.own_features, "adjusted": task.adjusted}
    symbols, bounds = task.symbols or whole, bounds_of(context)
    return check(sources, symbols, hints=hints_of(task), bounds=bounds, **options)


def names(context: Context) -> list[str]:
    with context.database.reading() as connection:
        return sorted({*connection.scalars(select(datasets.c.name)), *BUILTIN})


def page(context: Context, limit: int, cursor: str | None) -> Page[DatasetDocument]:
    onward = [name for name in names(context) if name > (cursor or "")]
    items = []
    for name in onward[:limit]:
        with suppress(NotFoundError):  # It has just been deleted.
            items.append(get(context, name))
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
    path = temporary_in(context.home.datasets)
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def put(
    context: Context,
    name: str,
    upload: Path,
    hints: Hints | None = None,
    symbols: Any = None,
    feature: str | None = None,
) -> tuple[DatasetDocument, bool]:
    """Stores an upload as a dataset. Returns its document, and whether the name is new.

    Studies keep their own copies of a dataset that is replaced. The upload is checked as a basket
    with `symbols`, and as a feature's file with that `feature`'s column.
    """
    check_upload_name(context, name)
    source = Source(upload, name, f"The dataset {name!r}")
    described = _checked(source, hints or Hints(), bounds_of(context), symbols, feature)
    document = DatasetDocument(**described.model_dump(), name=name, sha256=file_hash(upload))
    document.settings = settings_of(hints or Hints(), symbols, feature)
    with suppress(NotFoundError):
        path, stored = _stored(context, name)
        document.owner = stored.owner
        # Uploads are named by their content, so colleagues often send the very same file.
        same = version(stored) == version(document) and not context.actor.may_change(stored.owner)
        if (same or stored == document) and _is_whole(path, stored):
            return document, False
    path, pending = context.home.datasets / uuid.uuid4().hex, _pending(context)
    with pending.changing(path):
        with replacing(path) as temporary:
            upload.rename(temporary)
        try:
            return document, _store(context, document, path)
        except AccessError:
            path.unlink()
            raise
        except exc.IntegrityError:  # Another upload of this name came at the same moment.
            path.rename(upload)
    return put(context, name, upload, hints, symbols, feature)


def put_snapshot(context: Context, stem: str, snapshot: Path, *, basket: bool) -> str:
    """Makes a dataset of a study's own copy of its bars, and returns its name."""
    name = dataset_name(stem, snapshot)
    if name not in names(context):
        described = check([Source(snapshot, stem, stem)], ALL if basket else None)
        document = DatasetDocument(**described.model_dump(), name=name, sha256=file_hash(snapshot))
        # The reader trusts this suffix, which no upload gets.
        path = context.home.datasets / f"{uuid.uuid4().hex[:20]}{snapshot.suffix}"
        context.make_folder(path.parent)
        with _pending(context).changing(path):
            with replacing(path) as temporary:
                shutil.copyfile(snapshot, temporary)
            _store(context, document, path)
    return name


def _pending(context: Context) -> Pending:
    return Pending(context.home, context.database)


def _store(context: Context, document: DatasetDocument, path: Path) -> bool:
    with _dropping(context, document.name) as (connection, owner):
        document.owner = owner or context.actor.name
        row = {"name": document.name, "file": path.name, "body": document.model_dump_json()}
        connection.execute(insert(datasets), row | {"owner": document.owner})
        action = "replace" if owner else "create"
        audit.record(connection, context.actor, action, "dataset", document.name)
    return owner is None


@contextmanager
def _dropping(context: Context, name: str) -> Iterator[tuple[Connection, str | None]]:
    """Deletes any dataset of this name in a transaction, and yields that with its owner."""
    with ExitStack() as unowned:
        with context.database.writing() as connection:
            removal = delete(datasets).filter_by(name=storable(name)).returning(datasets)
            if row := connection.execute(removal).first():
                context.actor.require_owner("dataset", name, row.owner)
                unowned.enter_context(_pending(context).changing(context.home.datasets / row.file))
            yield connection, row.owner if row else None
        if row:
            remove_file(context.home.datasets / row.file)


def _checked(
    source: Source, hints: Hints, bounds: Bounds, symbols: Any, feature: str | None
) -> DataDocument:
    if feature is not None:
        return check_feature(source, feature, hints, bounds)
    try:
        return check([source], parsed_symbols(symbols), hints=hints, bounds=bounds)
    except InputError:
        if symbols or hints.symbol:
            raise
        with suppress(InputError):
            if len((basket := check([source], ALL, hints=hints, bounds=bounds)).instruments) > 1:
                return basket
        raise


def remove(context: Context, name: str) -> None:
    if name in BUILTIN:
        raise ConflictError(f"The dataset {name!r} is built in, and cannot be deleted.")
    _stored(context, name)
    with _dropping(context, name) as (connection, _):
        audit.record(connection, context.actor, "delete", "dataset", name)
