"""Creates, lists and revokes named tokens. Only their hashes are stored."""

import hashlib
import secrets
from typing import Any, get_args

from sqlalchemy import Row, delete, exc, insert, select, update

from hpo.schemas.access import ADMIN_NAME, NewToken, TokenDocument, TokenRole
from hpo.schemas.errors import ConflictError, NotFoundError
from hpo.service.context import Context
from hpo.storage import audit
from hpo.storage.database import Now
from hpo.storage.queries import storable
from hpo.storage.schema import sessions, tokens
from hpo.storage.study import iso_time
from trials.common.errors import InputError, shown, suggestion
from trials.common.fields import check_name


def digest(secret: str) -> str:
    """Hashes a secret of ours. They hold 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _described(row: Row[Any]) -> TokenDocument:
    revoked = None if row.revoked is None else iso_time(row.revoked)
    return TokenDocument(
        name=row.name, role=row.role, created=iso_time(row.created), revoked=revoked
    )


def create(context: Context, name: str, role: str) -> NewToken:
    """Makes a token. A revoked name can be given a new one, which owns all that the old one did."""
    check_name(name, "The token's name", context.limits.name_length)
    if role not in get_args(TokenRole):
        raise InputError(f"--role is {shown(role)}. {suggestion(role, get_args(TokenRole))}")
    if name == ADMIN_NAME and role != "admin":
        raise InputError(
            f"The token's name is {name!r}, which owns what HPO_TOKEN and local commands make. "
            "Use another name, or --role admin."
        )
    secret = f"hpo_{secrets.token_urlsafe(32)}"
    added = insert(tokens).values(name=name, role=role, digest=digest(secret), created=Now())
    try:
        with context.database.writing() as connection:
            revoked = tokens.c.revoked.is_not(None)
            connection.execute(delete(tokens).filter_by(name=name).where(revoked))
            row = connection.execute(added.returning(tokens)).one()
            audit.record(connection, context.actor, "create", "token", name)
    except exc.IntegrityError:
        raise ConflictError(
            f"There is a token named {name!r}. Use another name or, to replace it, run "
            "`hpo token revoke` first."
        ) from None
    return NewToken(**dict(_described(row)), token=secret)


def listed(context: Context) -> list[TokenDocument]:
    with context.database.reading() as connection:
        return list(map(_described, connection.execute(select(tokens).order_by(tokens.c.name))))


def revoke(context: Context, name: str) -> TokenDocument:
    """Ends the token and its logins. What it made stays, and its schedules go on firing."""
    with context.database.writing() as connection:
        living = update(tokens).filter_by(name=storable(name), revoked=None)
        if connection.execute(living.values(revoked=Now())).rowcount:
            connection.execute(delete(sessions).filter_by(token=name))
            audit.record(connection, context.actor, "revoke", "token", name)
        row = connection.execute(select(tokens).filter_by(name=storable(name))).first()
    if row is None:
        raise NotFoundError(f"There is no token named {shown(name)}. `hpo token list` lists them.")
    return _described(row)
