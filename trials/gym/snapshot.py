"""Finds a study's Gymnasium environment, and learns its spec before any trial runs."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path

from trials.common.errors import InputError, printable, shown, suggestion
from trials.common.files import write_atomically
from trials.common.origin import Origin
from trials.common.processes import without_secrets
from trials.common.task import Snapshot
from trials.gym.making import wrapping
from trials.gym.problem import EnvironmentEntry, GymProblem, GymSpec, Question
from trials.gym.sources import hash_of, packed_sources
from trials.gym.spec import Recipe
from trials.gym.suite import Suite
from trials.rl.export.folder import folder_name

_PROBE_SECONDS = 60
_PROBES_AT_ONCE = 2
# These would draw on the server's screen, read one of its files, or import a module.
_LOCAL_ARGUMENTS = {"render_mode", "xml_file", "env_id"}


def take_snapshot(task: GymSpec, origin: Origin) -> Snapshot:
    if isinstance(task.env, str):
        return _snapshot(task.entries[0], origin, in_suite=False)
    names = _names(entries := task.entries)
    with ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
        taken = list(pool.map(partial(_snapshot, origin=origin, in_suite=True), entries))
    environments = {
        name: each.task.model_copy(update={"copy_name": f"environment-{at}.json"})
        for at, (name, each) in enumerate(zip(names, taken, strict=True))
    }
    writers = {f"{at}.sources": each.writers["sources"] for at, each in enumerate(taken)}
    code = "".join(each.task.code_hash or "" for each in taken).encode()
    suite = Suite(environments=environments, code_hash=hash_of(code) if code else None)
    return Snapshot(suite, writers)


def _names(entries: list[EnvironmentEntry]) -> list[str]:
    """Names a suite's environments. Each name is also that of its folder in an export."""
    names = [each.name or each.env for each in entries]
    folders = [folder_name(name).casefold() for name in names]
    for at, name in enumerate(names):
        if folders[at] in folders[:at]:
            raise InputError(
                f"task.env.{at} is {shown(name)}, like an earlier entry. Remove it, or give it a "
                "name of its own, as in {env: FrozenLake-v1, name: slippery}."
            )
    return names


def _snapshot(task: EnvironmentEntry, origin: Origin, *, in_suite: bool) -> Snapshot:
    """Probes the environment, and returns its task with a copy of the user's own code.

    Only a local file may name a module to import.
    """
    wrappers = [wrapping(each, f"task.wrappers[{at}]") for at, each in enumerate(task.wrappers)]
    env, module, folder = task.env, None, None
    if origin.folder is None:
        env = _allowed(task, origin)
    elif ":" in env or task.kwargs:  # Gymnasium's own open no file, unless an argument names one.
        folder = (origin.folder / (task.cwd or "")).resolve()
        if not folder.is_dir():
            raise InputError(f"task.cwd is {shown(task.cwd)}, which is no folder. Correct it.")
        module = _beside(folder, env.partition(":")[0]) if ":" in env else None
    recipe = Recipe(
        env=env,
        arguments=task.kwargs,
        max_episode_steps=task.max_episode_steps,
        wrappers=tuple(wrappers),
    )
    question = Question(
        recipe=recipe,
        module=module,
        folder=folder,
        action_mask=task.action_mask,
        stepping=task.stepping,
        one_copy=origin.envs == 1,
        needs_references=in_suite and not task.references,
    )
    packed = packed_sources(module) if module else b""
    code_hash = hash_of(packed) if module else None
    try:
        found = _probe(question.model_dump_json(), code_hash)
    except InputError as error:
        raise InputError(
            f"task.env {'has' if in_suite else 'is'} {shown(task.env)}, but {error}"
        ) from None
    spec = found.spec.model_copy(update={"value_scale": task.value_scale})
    settled = {"spec": spec, "eval_episodes": task.eval_episodes, "code_hash": code_hash}
    settled["references"] = task.references or found.references
    writers = {"sources": partial(write_atomically, content=packed)}
    return Snapshot(found.model_copy(update=settled), writers)


def _allowed(task: EnvironmentEntry, origin: Origin) -> str:
    """Checks that a request may use the environment, and returns the operator's spelling of its id.

    That spelling may name a module, which a request may not.
    """
    if task.cwd is not None:
        raise InputError("task.cwd cannot be given in a request. Remove it.")
    if local := sorted(_LOCAL_ARGUMENTS & task.kwargs.keys()):
        raise InputError(f"task.kwargs.{local[0]} cannot be given in a request. Remove it.")
    listed = origin.permissions.environments
    if listed is None:
        from gymnasium import registry

        listed = tuple(registry)
    known = {each.rpartition(":")[2]: each for each in listed}
    if task.env in listed or task.env in known:
        return known.get(task.env, task.env)
    advice = suggestion(task.env[:100], known) if known else "It allows none."
    raise InputError(
        f"task.env is {shown(task.env)}, which a request may not use: see `environments` in the "
        f"operator's file (HPO_CONFIG). {advice}"
    )


def _beside(folder: Path, dotted: str) -> Path | None:
    """Returns the user's file or package in `folder`, or None to leave it to installed packages."""
    name = dotted.partition(".")[0]
    candidates = (folder / f"{name}.py", folder / name) if name.isidentifier() else ()
    return next((path for path in candidates if path.exists()), None)


@lru_cache(maxsize=32)
def _probe(request: str, code_hash: str | None) -> GymProblem:
    """Runs the probe in a process of its own.

    The answer is cached, since a sweep asks about one environment many times. `code_hash` is only
    part of the cache's key.
    """
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", "trials.gym.probe"],
            input=request.encode(),
            capture_output=True,
            timeout=_PROBE_SECONDS,
            env=without_secrets(),
        )
        answer = json.loads(done.stdout)
    except subprocess.TimeoutExpired:
        raise InputError(
            f"it took over {_PROBE_SECONDS} s to be made and take a few steps. Check that its "
            "`reset` and `step` return, each within about 5 s."
        ) from None
    except ValueError:
        tail = printable(done.stderr[-300:].decode(errors="replace"))
        raise InputError(
            f"it ended its process with status {done.returncode} ({tail}). Try it in Python first."
        ) from None
    if "error" in answer:
        raise InputError(printable(answer["error"]))
    return GymProblem(**answer["task"])
