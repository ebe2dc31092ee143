"""The exported folder: `policy.json` and `weights.safetensors`. Loads no torch."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from safetensors import safe_open
from safetensors.numpy import save

from trials.bars.hints import Hints
from trials.contract import AgentName, GymTerms, MarketTerms, Params
from trials.errors import InputError, shown

FORMAT_VERSION = 1
MANIFEST = "policy.json"
WEIGHTS = "weights.safetensors"
POLICY_PREFIX = "policy."


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    agent: AgentName = "rainbow"
    study: str
    trial: int
    params: Params
    width: int
    market: MarketTerms | None = None
    reading: Hints = Hints()
    gym: GymTerms | None = None
    result: dict[str, Any] | None
    """The study's result; None if the policy was never tested."""
    weights_sha256: str = ""


def export_files(checkpoint: Path, manifest: Manifest) -> dict[str, bytes]:
    with safe_open(checkpoint, framework="numpy") as file:
        names = [name for name in file.keys() if name.startswith(POLICY_PREFIX)]  # noqa: SIM118
        weights = save({name: file.get_tensor(name) for name in names})
    sealed = manifest.model_copy(update={"weights_sha256": hashlib.sha256(weights).hexdigest()})
    return {WEIGHTS: weights, MANIFEST: sealed.model_dump_json(indent=1).encode() + b"\n"}


def damaged(path: Path, why: str) -> InputError:
    return InputError(f"{path} is damaged: {why}. Export the study again with `hpo export`.")


def read_manifest(folder: Path) -> Manifest:
    """Also checks that the weights are the ones that it was written with."""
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
    try:
        manifest = Manifest.model_validate(fields)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise damaged(path, f"{field} is missing or wrong") from None
    if (manifest.market is None) == (manifest.gym is None):
        raise damaged(path, "it needs exactly one of market and gym")
    if hashlib.sha256(weights.read_bytes()).hexdigest() != manifest.weights_sha256:
        raise damaged(weights, f"its checksum is not the one in {MANIFEST}")
    return manifest
