"""Checks for the optional libraries that some features need."""

import json
import shlex
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from trials.errors import InputError


def require_extra(feature: str, extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise InputError(f"{feature} needs {module}, which is not installed. {_advice(extra)}")


def _advice(extra: str) -> str:
    """Names where the project was installed from. On an index, its name may be a stranger's."""
    records = (each.read_text("direct_url.json") for each in distributions(name="rainbow-hpo"))
    origin = json.loads(next(records, None) or "{}")
    url = urlsplit(origin.get("url", ""))
    if vcs := origin.get("vcs_info"):
        words = [f"rainbow-hpo[{extra}] @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"]
    elif url.scheme == "file" and (path := Path(url2pathname(url.path))).exists():
        words = [*["-e"] * origin.get("dir_info", {}).get("editable", False), f"{path}[{extra}]"]
    else:
        return f"In a clone of the project, run `pip install '.[{extra}]'`."
    return f"Run `pip install {shlex.join(words)}`."
