"""Hides what a token may not see.

The server's commands, paths and secrets are for admins. What a user's own trainer prints or saves
could hold any secret in any form, so it is withheld from all but the study's owner and the admins.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any, TypeVar

from pydantic import BaseModel

from hpo.schemas.access import ADMIN_NAME
from hpo.schemas.errors import AccessError
from hpo.service.context import Context
from hpo.storage.study import Study
from trials.rl.problem import problem_types
from trials.runners.runner import warning_subject

_Document = TypeVar("_Document", bound=BaseModel)

HIDDEN = "[hidden]"
WITHHELD = "[only the study's owner and the admins can see what its trainer said]"
# Only our own words and figures make up the `detail` of these.
_UNQUOTED_REASONS = (
    None,
    "inactive",
    "too_slow",
    "budget",
    "cancelled",
    "non_finite",
    "dead_gradient",
    "diverged",
    "hung",
)
_SETTINGS = ("spec", "settings", "values")
_SECRET_KEYS, _PATH_KEYS = ("command", "cwd", "optuna"), ("data", "file")
_PROSE = ("error", "message", "detail", "warnings", "reason", "last_outcome", "problem", "problems")
_FOLDERS = re.compile(r"(?<![\w.:/<…-])~?/(?!v1/)(?:[\w.@+~-]+/)+")
_OUR_EVIDENCE = re.compile(r"at epoch |after \d+ of its \d+ runs it stood at ")
_SHORTEST_SECRET = 6


class Redactor:
    def __init__(self, context: Context, *studies: Study) -> None:
        """Takes the `studies` whose commands may be quoted in what it is given."""
        self._actor, self._lifted = context.actor, context.actor.is_admin
        self.withholds = any(self._is_private(s.plan.kind.name, s.owner) for s in studies)
        self._trainers = context.operator.trainers
        self._secrets = _secrets_in([str(context.home.path)])
        for study in studies:
            self._secrets |= _secrets_in(study.plan.runner.secrets)

    def _is_private(self, kind: str, owner: str) -> bool:
        return not (self._actor.owns(owner) or kind in problem_types())

    def require_open(self, study: Study, what: str) -> None:
        if self.withholds:
            raise AccessError(
                f"The {what} of {study.name!r} may hold its trainer's secrets, so it is for "
                f"{study.owner} and the admins, and this token is {self._actor.name}'s. Ask them."
            )

    def text(self, text: str) -> str:
        if self._lifted:
            return text
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, HIDDEN)
        return _FOLDERS.sub("…/", text)

    def document(self, document: _Document) -> _Document:
        if self._lifted:
            return document
        return document.model_validate(self.fields(document.model_dump()))

    def fields(self, value: Any, key: str = "", *, local: bool = False) -> Any:
        """Redacts a document's fields. A `local` one may come from a file of the server's."""
        if self._lifted:
            return value
        if isinstance(value, list | tuple):
            return [self.fields(each, key, local=local) for each in value]
        if isinstance(value, dict) and key in _SETTINGS:
            return self.settings(value, local=local)
        # The names in these are the user's, and may be any of ours.
        if key in ("params", "metrics", "front_values", "user_attrs"):
            return value
        if isinstance(value, dict):
            self._secrets |= _secrets_in(self._commands_in(value.get("spec")))
            local = local or value.get("owner") == ADMIN_NAME
            of_a_study = "settings" in value and "owner" in value  # A sweep holds several.
            if self.withholds or (
                of_a_study and self._is_private(value["settings"]["task"]["kind"], value["owner"])
            ):
                value = _without_output(value)
            return {name: self.fields(each, name, local=local) for name, each in value.items()}
        return self.text(value) if isinstance(value, str) and key in _PROSE else value

    def settings(self, value: Any, key: str = "", *, local: bool = True) -> Any:
        """Redacts a study file or a sweep file."""
        name = key.rpartition(".")[2]
        if self._lifted or value is None or key.partition(".")[0] in ("space", "search"):
            return value
        if name in _SECRET_KEYS:
            return HIDDEN
        if isinstance(value, dict):
            return {k: self.settings(each, str(k), local=local) for k, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.settings(each, key, local=local) for each in value]
        if isinstance(value, str) and (
            value.startswith(("/", "~/")) or (local and name in _PATH_KEYS)
        ):
            return PurePath(value).name
        return value

    def _commands_in(self, value: Any, name: str = "") -> Iterator[str]:
        if isinstance(value, dict):
            for key, each in value.items():
                yield from self._commands_in(each, str(key).rpartition(".")[2])
        elif isinstance(value, list | tuple):
            for each in value:
                yield from self._commands_in(each, name)
        elif name in _SECRET_KEYS and value is not None:
            yield str(value)
        elif name == "trainer" and value in self._trainers:
            yield from self._trainers[value].command


def _without_output(fields: dict[str, Any]) -> dict[str, Any]:
    """Takes all that quotes a trainer out of a study, its result or a trial."""
    kept, detail = dict(fields), fields.get("detail")
    if fields.get("error"):
        kept["error"] = WITHHELD
    if detail and fields.get("reason") not in _UNQUOTED_REASONS:
        kept["detail"] = detail if _OUR_EVIDENCE.match(str(detail)) else WITHHELD
    if "user_attrs" in fields:
        kept["warnings"] = [WITHHELD for _ in fields["warnings"]]
        notes = fields["user_attrs"].items()
        kept["user_attrs"] = {k: v for k, v in notes if isinstance(v, int | float)}
    elif warnings := fields.get("warnings"):
        kept["warnings"] = [
            WITHHELD if w.startswith("In trial ") else warning_subject(w) for w in warnings
        ]
    if fields.get("result"):
        kept["result"] = _without_output(fields["result"])
    return kept


def _secrets_in(words: Iterable[str]) -> set[str]:
    """Returns the values among a command's words: all that is long, and is not a flag's name."""
    parts = (part for word in words for part in re.split(r"[\s='\"]+", word))
    return {part for part in parts if len(part) >= _SHORTEST_SECRET and not part.startswith("-")}
