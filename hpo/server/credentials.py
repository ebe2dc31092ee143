"""Finds out who sent a token or a cookie, and keeps browsers' logins."""

import hashlib
import hmac
import secrets
from contextlib import suppress

from sqlalchemy import ColumnElement, delete, insert, select

from hpo.schemas.access import ADMIN, Actor
from hpo.schemas.errors import UnavailableError
from hpo.service.tokens import digest
from hpo.storage.database import Database, Now
from hpo.storage.schema import sessions, tokens

SESSION_SECONDS = 14 * 86_400
_READER = Actor("HPO_READ_TOKEN", "read")


def _same(first: str, second: str) -> bool:
    return hmac.compare_digest(digest(first), digest(second))


def _check(token: str, login: str) -> str:
    """Ties a login to a token of the environment, so that changing the token ends it."""
    return hmac.new(digest(token).encode(), digest(login).encode(), hashlib.sha256).hexdigest()


class Credentials:
    def __init__(self, database: Database, admin: str | None, read: str | None) -> None:
        """Takes the values of `HPO_TOKEN` and `HPO_READ_TOKEN`."""
        self._database = database
        self._fixed = {token: actor for token, actor in ((admin, ADMIN), (read, _READER)) if token}
        self.locked = bool(admin)
        """Whether a token is needed, as of the last `identify`."""
        self._notice_tokens()

    def identify(self, token: str | None, cookie: str) -> Actor | None:
        with suppress(UnavailableError):  # Whatever the request wants of the database says so.
            self._notice_tokens()
        if not self.locked:
            return ADMIN
        return self._of_cookie(cookie) if token is None else self._of_token(token)

    def log_in(self, token: str) -> str | None:
        """Returns a cookie that stands for the token without holding it, or None if it is wrong."""
        if (actor := self._of_token(token)) is None:
            return None
        login, name = secrets.token_urlsafe(32), None if token in self._fixed else actor.name
        with self._database.writing() as connection:
            connection.execute(delete(sessions).where(sessions.c.expires < Now()))
            row = {"digest": digest(login), "token": name, "expires": Now() + SESSION_SECONDS}
            connection.execute(insert(sessions).values(row))
        return f"{login}.{_check(token, login)}"

    def log_out(self, cookie: str) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(sessions).filter_by(digest=digest(cookie.partition(".")[0])))

    def _notice_tokens(self) -> None:
        if not self.locked:
            with self._database.reading() as connection:
                self.locked = connection.scalar(select(tokens.c.name).limit(1)) is not None

    def _of_token(self, offered: str) -> Actor | None:
        fixed = [actor for token, actor in self._fixed.items() if _same(token, offered)]
        return fixed[0] if fixed else self._named(tokens.c.digest == digest(offered))

    def _of_cookie(self, cookie: str) -> Actor | None:
        login, _, check = cookie.partition(".")
        if not login:
            return None
        query = select(sessions).filter_by(digest=digest(login)).where(sessions.c.expires > Now())
        with self._database.reading() as connection:
            session = connection.execute(query).first()
        if session is None:
            return None
        if session.token is not None:
            return self._named(tokens.c.name == session.token)
        fixed = (who for token, who in self._fixed.items() if _same(_check(token, login), check))
        return next(fixed, None)

    def _named(self, condition: ColumnElement[bool]) -> Actor | None:
        with self._database.reading() as connection:
            row = connection.execute(
                select(tokens).filter_by(revoked=None).where(condition)
            ).first()
        return Actor(row.name, row.role) if row else None
