"""Writes and reads an export's `policy.json` and `weights.safetensors`. It loads no torch."""

import hashlib
import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from safetensors import safe_open
from safetensors.numpy import save

from trials.bars.hints import Hints
from trials.contract import Params
from trials.errors import InputError, shown

FORMAT_VERSION = 1
MANIFEST = "policy.json"
WEIGHTS = "weights.safetensors"
POLICY_PREFIX = "policy."

_Model = TypeVar("_Model", bound=BaseModel)


class Manifest(BaseModel, extra="allow"):
    """Describes a policy. Its task's terms are a further field, named for the kind of task."""

    format_version: int = FORMAT_VERSION
    agent: str = "rainbow"
    study: str
    trial: int
    params: Params
    width: int
    reading: Hints = Hints()
    result: dict[str, Any] | None
    """It is the study's result, or None if the policy was never tested."""
    caveat: str = ""
    """It says what is wrong with an untested policy, such as that it is only partly trained."""
    weights_sha256: str = ""

    def terms(self, kind: str) -> Any:
        return (self.model_extra or {}).get(kind)


class ExportedPolicy:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._subject = folder, f"the task of {manifest.study}"
        self.result = manifest.result
        """This is the result of the study that made it, or None if it was never tested."""

    def predict(self, bars: Any, *, start: str | None = None, position: float | None = None) -> Any:
        raise InputError(
            f"{self._folder} holds a policy for {self._subject}, which trades no bars. Run it in "
            "Python, with `hpo.load_policy(folder).act(observation)`."
        )


def manifest_part(folder: Path, model: type[_Model], fields: Any, *name: str) -> _Model:
    """Checks the manifest in `folder`, or the part of it that has this `name`."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        field = ".".join(map(str, (*name, *error.errors()[0]["loc"])))
        raise damaged(folder / MANIFEST, f"{field} is missing or wrong") from None


def export_files(checkpoint: Path, manifest: Manifest) -> dict[str, bytes]:
    with safe_open(checkpoint, framework="numpy") as file:
        names = [name for name in file.keys() if name.startswith(POLICY_PREFIX)]  # noqa: SIM118
        weights = save({name: file.get_tensor(name) for name in names})
    sealed = manifest.model_copy(update={"weights_sha256": hashlib.sha256(weights).hexdigest()})
    return {WEIGHTS: weights, MANIFEST: sealed.model_dump_json(indent=1).encode() + b"\n"}


def damaged(path: Path, why: str) -> InputError:
    return InputError(f"{path} is damaged: {why}. Export the study again with `hpo export`.")


def read_manifest(folder: Path) -> Manifest:
    """Returns the folder's manifest, after checking that the weights match its checksum."""
    path, weights = folder / MANIFEST, folder / WEIGHTS
    for needed in (path, weights):
        if not needed.is_file():
            raise InputError(f"{needed} is missing. Give a folder that `hpo export` wrote.")
    try:
        fields = json.loads(path.read_bytes())
        version = fields["format_version"]
    except (ValueError, KeyError, TypeError):
        raise damaged(path, "it is not the JSON of a policy") from None
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {shown(version)}, and this release reads "
            f"{FORMAT_VERSION}. Upgrade rainbow-hpo."
        )
    manifest = manifest_part(folder, Manifest, fields)
    if hashlib.sha256(weights.read_bytes()).hexdigest() != manifest.weights_sha256:
        raise damaged(weights, f"its checksum is not the one in {MANIFEST}")
    return manifest
