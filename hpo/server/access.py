"""Checks access in one place, in front of the API, the pages and the dashboard."""

import hashlib
import hmac
import ipaddress
import re
import secrets
from contextlib import suppress
from urllib.parse import quote, urlsplit

from sqlalchemy import Executable, bindparam, delete, insert, select
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hpo.schemas.access import ADMIN, Actor
from hpo.schemas.errors import SqlError, UnavailableError
from hpo.server.problems import answer_error, problem, wants_page
from hpo.service.context import Context
from hpo.service.tokens import digest
from hpo.storage.database import Database, Now
from hpo.storage.schema import sessions, tokens
from trials.common.errors import shown

SESSION_SECONDS = 14 * 86_400
COOKIE = "hpo_session"
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_PROBES = ("/healthz", "/readyz")
_STYLE = "/assets/style.css"

_VALID = select(tokens.c.name, tokens.c.role).filter_by(revoked=None)
_BY_DIGEST, _BY_NAME = (_VALID.filter_by(**{key: bindparam("value")}) for key in ("digest", "name"))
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
        return fixed[0] if fixed else self._named(_BY_DIGEST, digest(offered))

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
            return self._named(_BY_NAME, session.token)
        fixed = (who for token, who in self._fixed.items() if _same(_check(token, login), check))
        return next(fixed, None)

    def _named(self, query: Executable, value: str) -> Actor | None:
        with self._database.reading() as connection:
            row = connection.execute(query, {"value": value}).first()
        return Actor(row.name, row.role) if row else None


_OPEN = ("/login", "/logout", _STYLE)
_UPLOADING_FORMS = ("/launch", "/datasets")
_RUN_FILES = re.compile(r"/v1/studies/[^/]+/trials/\d+/files")
_FORM_OVERHEAD = 1 << 16
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "SAMEORIGIN",
    "Referrer-Policy": "same-origin",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; "
        "object-src 'none'; base-uri 'none'; form-action 'self'"
    ),
}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


async def identify(request: Request) -> Actor | None:
    credentials: Credentials = request.app.state.credentials
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else None
    return await run_in_threadpool(credentials.identify, bearer, request.cookies.get(COOKIE, ""))


def _hostname(netloc: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{netloc}").hostname or ""
    return ""


class Guard:
    def __init__(self, app: ASGIApp, credentials: Credentials, context: Context) -> None:
        self._app, self._credentials, self._context = app, credentials, context

    @property
    def _hosts(self) -> set[str]:
        return {host.lower() for host in self._context.operator.hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        request.state.actor, answer = None, self._app
        try:
            if scope["path"] not in (*_PROBES, _STYLE):
                request.state.actor = await identify(request)
            answer = self._refusal(request) or answer
        except (UnavailableError, SqlError) as error:
            answer = answer_error(request, error)
        return await answer(scope, self._bounded(request, receive), send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        path, changes = request.scope["path"], request.method not in _SAFE_METHODS
        if path in _PROBES:
            return None
        host = request.headers.get("host", "").lower()
        # Another site's name, pointed at this machine, would count as the same origin.
        if not (
            self._credentials.locked
            or is_loopback(_hostname(host))
            or _hostname(host) in self._hosts
        ):
            detail = f"Host is {shown(host)}. Use localhost, or add it to the operator's `hosts`."
            return problem(request, 403, detail)
        if changes and not self._same_site(request, host):
            return problem(request, 403, "Another site's page sent this request, so it is refused.")
        if path not in _OPEN:
            if request.state.actor is None:
                return self._unknown(request)
            if changes and not request.state.actor.writes:
                return problem(
                    request,
                    403,
                    "This token can only look. Use one with the role write to change things.",
                )
        declared, (most, key) = request.headers.get("content-length", ""), self._most_bytes(request)
        if declared.isascii() and declared.isdigit() and int(declared[:20]) > most:
            return problem(request, 413, _too_large(most, key))
        return None

    def _unknown(self, request: Request) -> Response:
        if request.method == "GET" and wants_page(request):
            query = request.scope["query_string"].decode("latin-1")
            wanted = quote(request.scope["path"]) + f"?{query}" * bool(query)
            return RedirectResponse(f"/login?next={quote(wanted)}", 303)
        detail = (
            "The token is missing or wrong. Send `Authorization: Bearer TOKEN`, or set HPO_TOKEN."
        )
        return problem(request, 401, detail, {"WWW-Authenticate": "Bearer"})

    def _same_site(self, request: Request, host: str) -> bool:
        """Says whether a request came from our own pages or from a program, not another site.

        Programs send none of these headers, and browsers send one with every change.
        """
        headers = request.headers
        if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return False
        origin = headers.get("origin") or headers.get("referer")
        if origin is None:
            return True
        netloc = origin.lower().partition("://")[2].partition("/")[0]
        return bool(netloc) and (netloc == host or netloc in self._hosts)

    def _most_bytes(self, request: Request) -> tuple[int, str]:
        path, limits = request.scope["path"], self._context.limits
        if request.method == "PUT" and path.startswith("/v1/datasets/"):
            return limits.dataset_bytes, "dataset_bytes"
        if request.method == "PUT" and _RUN_FILES.fullmatch(path):  # The archive has headers too.
            return limits.policy_bytes + limits.policy_bytes // 10 + _FORM_OVERHEAD, "policy_bytes"
        if path in _UPLOADING_FORMS:
            return limits.dataset_bytes + _FORM_OVERHEAD, "dataset_bytes"
        return limits.file_bytes, "file_bytes"

    def _bounded(self, request: Request, receive: Receive) -> Receive:
        """Wraps `receive` to refuse a body past its limit, since it need not declare its length."""
        (most, key), seen = self._most_bytes(request), 0

        async def counting() -> Message:
            nonlocal seen
            message = await receive()
            seen += len(message.get("body", b""))
            if seen > most:
                raise HTTPException(413, _too_large(most, key))
            return message

        return counting


def _too_large(most: int, key: str) -> str:
    return f"The body is larger than the limit of {most:,} bytes (limits.{key}). Send less."
