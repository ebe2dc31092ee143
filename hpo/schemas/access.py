"""Defines who is acting, what they may change, and the documents about tokens and changes."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from pydantic import BaseModel, Field

from hpo.schemas.errors import AccessError, ConflictError

TokenRole: TypeAlias = Literal["read", "write", "admin"]
Subject: TypeAlias = Literal["study", "sweep", "schedule", "dataset", "token"]
ADMIN_NAME = "admin"


@dataclass(frozen=True)
class Actor:
    name: str
    role: TokenRole

    @property
    def writes(self) -> bool:
        return self.role != "read"

    @property
    def is_admin(self) -> bool:
        return self.role == "admin"

    def may_change(self, owner: str) -> bool:
        return self.is_admin or (self.writes and owner == self.name)

    def owns(self, owner: str) -> bool:
        return self.is_admin or owner == self.name

    def require_owner(
        self, kind: Subject, name: str, owner: str, *, creating: bool = False
    ) -> None:
        """Raises `AccessError` or, when `creating` one of that name, `ConflictError`."""
        if self.may_change(owner):
            return
        if creating:
            raise ConflictError(f"The {kind} {name!r} exists, and is {owner}'s. Use another name.")
        raise AccessError(
            f"The {kind} {name!r} is {owner}'s, and this token is {self.name}'s. Only its owner or "
            "an admin can change it. Ask them, or make your own under another name."
        )


ADMIN = Actor(ADMIN_NAME, "admin")
"""The actor for `HPO_TOKEN`, for local commands, and for everyone where no token is set."""


class TokenDocument(BaseModel):
    name: str
    role: TokenRole
    created: str
    revoked: str | None


class NewToken(TokenDocument):
    token: str


class AuditDocument(BaseModel):
    """Says who changed what."""

    time: str
    who: str
    action: str = Field(description="Such as `create`, `extend`, `pause` or `delete`.")
    kind: Subject
    name: str
