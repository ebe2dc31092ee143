"""Lets a browser trade the token for a cookie."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from hpo.api.access import COOKIE
from hpo.api.credentials import SESSION_SECONDS
from hpo.api.pages.rendering import page

router = APIRouter(include_in_schema=False)

_OWN_PATH = re.compile(r"/([\w%][\w.+/%~-]*)?(\?[!-\[\]-~]*)?")


@router.get("/login")
def login_form(request: Request, next: str = "/") -> Response:
    if not request.app.state.credentials.locked:
        return RedirectResponse("/", 303)
    return page(request, "login.html", next=next, refused=False)


@router.post("/login")
def log_in(
    request: Request, token: Annotated[str, Form()] = "", next: Annotated[str, Form()] = "/"
) -> Response:
    if (cookie := request.app.state.credentials.log_in(token.strip())) is None:
        return page(request, "login.html", status=401, next=next, refused=True)
    response = RedirectResponse(next if _OWN_PATH.fullmatch(next) else "/", 303)
    response.set_cookie(
        COOKIE,
        cookie,
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="lax",
        secure=request.url.scheme == "https"
        or request.headers.get("origin", "").startswith("https:"),
    )
    return response


@router.post("/logout")
def log_out(request: Request) -> Response:
    request.app.state.credentials.log_out(request.cookies.get(COOKIE, ""))
    response = RedirectResponse("/login", 303)
    response.delete_cookie(COOKIE, httponly=True)
    return response
