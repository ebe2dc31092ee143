"""Writes and reads an export's `policy.json` and `weights.safetensors`. It loads no torch."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError
from safetensors import safe_open

from trials.common.contract import Params
from trials.common.errors import InputError, shown

FORMAT_VERSION = 4
MANIFEST = "policy.json"
WEIGHTS = "weights.safetensors"
POLICY_PREFIX = "policy."

_Model = TypeVar("_Model", bound=BaseModel)


class Manifest(BaseModel, extra="allow"):
    """Describes a policy. Its task's config is a further field, named for the kind of task."""

    format_version: int = FORMAT_VERSION
    agent: str = "rainbow"
    study: str
    trial: int
    params: Params
    width: int
    seeds: int | None = Field(None, ge=1, le=1_000)
    """How many networks act together."""
    reading: dict[str, Any] = {}
    """How a market's files of bars were read."""
    result: dict[str, Any] | None
    caveat: str = ""
    """What is wrong with an untested policy, such as that it is only partly trained."""
    weights_sha256: str = ""
    sha256: str | None = None
    """The checksum of all the other fields. Format 1 may lack it."""

    def section(self, kind: str) -> Any:
        return (self.model_extra or {}).get(kind)


class ExportedPolicy:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._subject = folder, f"the task of {manifest.study}"
        self.result = manifest.result

    def write_onnx(self, path: Path) -> None:
        raise InputError(f"--onnx cannot export a policy for {self._subject}. Leave it out.")

    def record(self, path: str | Path, *, episodes: int = 1, seed: int = 0) -> list[float]:
        raise InputError(
            f"{self._folder} holds a policy for {self._subject}, which has nothing to show. Only a "
            "Gymnasium policy can be recorded; for a market, use `hpo predict`."
        )

    def predict(self, bars: Any, **options: Any) -> Any:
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


def folder_name(environment: str) -> str:
    """Names the folder of one environment's policy, within a suite's export."""
    return re.sub(r"[^\w.+-]+", "_", environment.rpartition(":")[2]).strip("._") or "_"


def seed_prefix(index: int) -> str:
    return f"seed{index + 1}." if index else ""


def export_files(checkpoints: Sequence[Path], manifest: Manifest) -> dict[str, bytes]:
    from safetensors.numpy import save  # A worker that runs a command needs no NumPy.

    tensors: dict[str, Any] = {}
    for index, checkpoint in enumerate(checkpoints):
        with safe_open(checkpoint, framework="numpy") as file:
            names = [name for name in file.keys() if name.startswith(POLICY_PREFIX)]  # noqa: SIM118
            tensors |= {seed_prefix(index) + name: file.get_tensor(name) for name in names}
    weights = save(tensors)
    facts = {"weights_sha256": hashlib.sha256(weights).hexdigest(), "seeds": len(checkpoints)}
    signed = manifest.model_copy(update=facts)
    signed.sha256 = _checksum(json.loads(signed.model_dump_json()))
    return {WEIGHTS: weights, MANIFEST: signed.model_dump_json(indent=1).encode() + b"\n"}


def _checksum(fields: dict[str, Any]) -> str:
    """Hashes the values, and not their layout, so that a tool may indent the file anew."""
    others = {name: value for name, value in fields.items() if name != "sha256"}
    return hashlib.sha256(json.dumps(others, sort_keys=True).encode()).hexdigest()


def damaged(path: Path, why: str) -> InputError:
    return InputError(f"{path} is damaged: {why}. Export the study again with `hpo export`.")


def read_manifest(folder: Path) -> Manifest:
    """Returns the folder's manifest, after checking that the weights match its checksum."""
    path, weights = folder / MANIFEST, folder / WEIGHTS
    for needed in (path, weights):
        if not needed.is_file():
            if inner := sorted(each.parent.name for each in folder.glob(f"*/{MANIFEST}")):
                raise InputError(
                    f"{folder} holds a policy for each of {shown(inner)}. Name one, as in "
                    f"{folder / inner[0]}."
                )
            raise InputError(f"{needed} is missing. Give a folder that `hpo export` wrote.")
    try:
        fields = json.loads(path.read_bytes())
        version = fields["format_version"]
    except (ValueError, KeyError, TypeError):
        raise damaged(path, "it is not the JSON of a policy") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format_version {shown(version)}, and this release reads "
            f"up to {FORMAT_VERSION}. Upgrade rainbow-hpo."
        )
    if version > 1 and not fields.get("seeds"):
        raise InputError(
            f"{path} has format_version {version}, but lacks that format's `seeds`. Upgrade "
            "rainbow-hpo, or export the study again."
        )
    manifest = manifest_part(folder, Manifest, fields)
    if manifest.sha256 not in (None, _checksum(fields)):
        raise damaged(path, "its values no longer match its checksum")
    if hashlib.sha256(weights.read_bytes()).hexdigest() != manifest.weights_sha256:
        raise damaged(weights, f"its checksum is not the one in {MANIFEST}")
    return manifest
