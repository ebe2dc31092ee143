"""Defines a page of a list, which can also be iterated to the list's end."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, Field, PrivateAttr

_Item = TypeVar("_Item")


class Page(BaseModel, Generic[_Item]):
    items: list[_Item]
    next: str | None = Field(None, description="The `cursor` of the next page; null on the last.")
    _fetch: Callable[[str], Self] | None = PrivateAttr(None)

    @classmethod
    def of(cls, items: list[_Item], limit: int, first: int | None) -> Self:
        """Cuts a page of up to `limit` items from a whole list, starting at the index `first`."""
        end = (first or 0) + limit
        return cls(items=items[first:end], next=str(end) if end < len(items) else None)

    def followed_by(self, fetch: Callable[[str], Self]) -> Self:
        """Says how to get the page at a cursor, so that iteration goes on past this one."""
        self._fetch = fetch
        return self

    def __iter__(self) -> Iterator[_Item]:  # type: ignore[override]
        page = self
        yield from page.items
        while page.next and self._fetch:
            page = self._fetch(page.next)
            yield from page.items

    # With these two, `dict(page)` gives the fields, as it does for any other document.
    def keys(self) -> list[str]:
        return list(type(self).model_fields)

    def __getitem__(self, key: str | int | slice) -> Any:
        return getattr(self, key) if isinstance(key, str) else self.items[key]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Page) and (self.items, self.next) == (other.items, other.next)

    def __getstate__(self) -> dict[Any, Any]:
        return super().__getstate__() | {"__pydantic_private__": {"_fetch": None}}
