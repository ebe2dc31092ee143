"""Sends requests to the service, and raises its problems as the errors that commands raise."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from hpo.config.from_python import ALONE, Table, is_frame
from hpo.config.uploads import as_query, dataset_name, local_files, settings_of
from hpo.schemas import errors
from hpo.schemas.documents import DatasetDocument
from hpo.schemas.page import Page
from trials.common.errors import InputError
from trials.common.fields import validated
from trials.common.files import symbol_of
from trials.common.task import Upload
from trials.market.io.hints import Hints

if TYPE_CHECKING:
    from pandas import DataFrame


@contextmanager
def as_files(tables: "Mapping[str, DataFrame | Path]") -> Iterator[dict[str, Path]]:
    """Yields a file for each table, under a safe name of its own, until the block ends."""
    with tempfile.TemporaryDirectory() as folder:
        files = {}
        for place, (symbol, table) in enumerate(tables.items()):
            stem = re.sub(r"\W+", "_", symbol)[:30] + f"_{place}" if symbol else "bars"
            files[symbol] = path = Path(folder, stem)
            if not isinstance(table, Path):
                _write(table, path)
            elif table.is_file():
                path.symlink_to(table)
            else:
                raise InputError(f"bars names {table}, which is no file. Check the path.")
        yield files


def _write(frame: "DataFrame", path: Path) -> None:
    try:
        frame.to_parquet(path)
    except (ValueError, TypeError, NotImplementedError):  # Parquet takes no column of mixed types.
        frame.to_csv(path, index=frame.index.dtype.kind != "i" or frame.index.name is not None)


_Model = TypeVar("_Model", bound=BaseModel)
_Page = TypeVar("_Page", bound=Page[Any])
_ERRORS: dict[int, type[InputError]] = {
    401: errors.AccessError,
    403: errors.AccessError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.TooLargeError,
}


def route(*parts: object) -> str:
    # Dots are escaped too, or a name such as ".." would be resolved as a path.
    escaped = (quote(str(part), safe="", errors="replace").replace(".", "%2E") for part in parts)
    return "/v1/" + "/".join(part or "%20" for part in escaped)


class Transport:
    def __init__(self, server: str, token: str | None = None, *, timeout: float = 600) -> None:
        try:
            url = httpx.URL(server if "://" in server else f"http://{server}")
            headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
            self._http = httpx.Client(
                base_url=url, headers=headers, timeout=httpx.Timeout(timeout, connect=5)
            )
        except (httpx.InvalidURL, UnicodeError):
            raise InputError(
                "HPO_SERVER (--server) must be a URL such as http://localhost:8000, and HPO_TOKEN "
                "plain ASCII. Check both."
            ) from None
        self._label = str(url.copy_with(userinfo=b""))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def upload(self, name: str, path: "Table", **settings: Any) -> DatasetDocument:
        """Uploads a file or a DataFrame of price bars as the dataset `name`.

        `settings` say how to read an ambiguous file: `columns`, `date_format`, `symbol` and so on.
        `symbols="all"` says that it is a basket, and `feature=COLUMN` that it holds no prices.
        The dataset remembers them for every study on it.
        """
        if is_frame(path):
            with as_files({ALONE: cast("DataFrame", path)}) as files:
                return self.upload(name, files[ALONE], **settings)
        uses = {key: settings.pop(key, None) for key in ("symbols", "feature")}
        query = as_query(validated(Hints, settings))
        query |= {key: value for key, value in uses.items() if value is not None}
        with Path(path).open("rb") as file:
            return self._call(
                DatasetDocument, "PUT", route("datasets", name), content=file, params=query
            )

    def datasets(self, limit: int = 100, cursor: str | None = None) -> Page[DatasetDocument]:
        return self._page(Page[DatasetDocument], route("datasets"), limit, cursor)

    def dataset(self, name: str) -> DatasetDocument:
        return self._call(DatasetDocument, "GET", route("datasets", name))

    def delete_dataset(self, name: str) -> None:
        self._send("DELETE", route("datasets", name))

    @contextmanager
    def _uploading(self, folder: Path) -> Iterator[Upload]:
        """Yields a function that uploads files, named from `folder`, and returns their datasets.

        If the block raises an `InputError`, the datasets that were new are deleted again.
        """
        new = []

        def upload(patterns: Sequence[str], reading: dict[str, Any]) -> dict[str, str]:
            found = [local_files(pattern, folder) for pattern in patterns]
            paths = [folder / name for names in found for name in names] if all(found) else []
            names, files = {}, dict[str, Path]()
            hints = Hints(**{key: reading[key] for key in Hints.model_fields})
            settings = settings_of(hints, reading.get("symbols"), reading.get("feature"))
            for path in paths:
                if files.setdefault(symbol := symbol_of(path.name), path) != path:
                    raise InputError(
                        f"{path} and {files[symbol]} both hold {symbol!r}. Rename one file, or "
                        "leave it out of task.data."
                    )
                names[symbol] = name = dataset_name(path.stem, path, settings)
                try:
                    self.dataset(name)
                except errors.NotFoundError:
                    new.append(self.upload(name, path, **reading).name)
            return names

        try:
            yield upload
        except InputError:
            for name in new:
                with suppress(InputError):
                    self.delete_dataset(name)
            raise

    @contextmanager
    def _open(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._error(response)
                yield response
        except httpx.HTTPError as error:
            raise errors.UnavailableError(
                f"The service at {self._label} cannot be reached ({type(error).__name__}). Check "
                "HPO_SERVER (--server), and that `hpo serve` is running."
            ) from None

    def _error(self, response: httpx.Response) -> InputError:
        response.read()
        status = response.status_code
        kind = errors.UnavailableError if status >= 500 else _ERRORS.get(status, InputError)
        with suppress(ValueError, KeyError, TypeError):
            return kind(response.json()["detail"])
        return kind(
            f"{self._label} answered {status}. Check that HPO_SERVER (--server) is `hpo serve`."
        )

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        with self._open(method, path, **options) as response:
            response.read()
            return response

    def _call(self, model: type[_Model], method: str, path: str, **options: Any) -> _Model:
        try:
            return model.model_validate_json(self._send(method, path, **options).content)
        except ValidationError:
            raise InputError(
                f"{self._label} did not answer as this release of `hpo serve` does. Check "
                "HPO_SERVER (--server), and its version."
            ) from None

    def _page(
        self, model: type[_Page], path: str, limit: int, cursor: str | None, **only: str
    ) -> _Page:
        params = {"limit": limit, **only} | ({"cursor": cursor} if cursor else {})
        page = self._call(model, "GET", path, params=params)
        return page.followed_by(lambda following: self._page(model, path, limit, following, **only))
