"""Lists the public names of the code that is installed: routes, flags, JSON fields and Python."""

import importlib
import inspect
import json
import re
from contextlib import chdir

import typer
from typer.testing import CliRunner

import hpo
from hpo.cli.app import app

_MODULES = ("hpo", "hpo.client")
_MATHS = ("returns", "distributions", "clipping", "performance")
_PRINTED = {
    "train": ("train", "market.json"),
    "export": ("export", "market", "-o", "named"),
    "predict": ("predict", "named", "bars.csv"),
    "report": ("report", "market"),
    "logs": ("logs", "market", "0"),
    "space": ("space",),
    "data check": ("data", "check", "bars.csv"),
    "db upgrade": ("db", "upgrade"),
}
_PAGES = ("/", "/dashboard", "/docs", "/workers", "/sweeps", "/sweeps/batch", "/schedules/nightly")


def public_names(workspace, service):
    """The workspace holds the studies that `record` makes, and the service runs on it."""
    openapi = service.http.get("/openapi.json").json()
    pages = (*_PAGES, "/studies/market", "/studies/market/trials/0")
    found = {
        "routes": _routes(openapi),
        "pages": [path for path in pages if service.http.get(path).status_code == 200],
        "metrics": re.findall(r"# TYPE (hpo_\w+)", service.http.get("/metrics").text),
        "flags": _flags(typer.main.get_command(app), "hpo"),
        "fields": _fields(openapi),
        "printed": list(_printed(workspace)),
        "python": _python(workspace.folder),
    }
    return {part: sorted(set(names)) for part, names in found.items()}


def _operations(openapi):
    for path, methods in openapi["paths"].items():
        yield from ((f"{method.upper()} {path}", each) for method, each in methods.items())


def _routes(openapi):
    for route, operation in _operations(openapi):
        yield from (f"{route} -> {status}" for status in operation["responses"])
        yield from (f"{route} ?{each['name']}" for each in operation.get("parameters", ()))


def _fields(openapi):
    """Each field by its path from a body, so that a renamed class does not count as a change."""
    schemas = openapi["components"]["schemas"]

    def walk(schema, path, above):
        if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in above:
            yield from walk(schemas[name], path, {*above, name})
        for key, inner in schema.get("properties", {}).items():
            yield f"{path}.{key}"
            yield from walk(inner, f"{path}.{key}", above)
        words = [*schema.get("enum", ()), *([schema["const"]] if "const" in schema else ())]
        yield from (f"{path} = {word}" for word in words)
        for inner in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
            yield from walk(inner, path, above)
        for inner in (schema.get("items"), schema.get("additionalProperties")):
            yield from walk(inner, path, above) if isinstance(inner, dict) else ()

    bodies = {
        "study file": ("POST /v1/studies", None),
        "sweep file": ("POST /v1/sweeps", None),
        "report": ("POST /v1/studies/{name}/trials/{number}/report", None),
        "tell": ("POST /v1/studies/{name}/trials/{number}/tell", None),
        "advice": ("POST /v1/studies/{name}/trials/{number}/report", "200"),
        "leased trial": ("POST /v1/studies/{name}/ask", "200"),
        "problem": ("GET /v1/studies", "422"),
        "trials": ("GET /v1/studies/{name}/trials", "200"),
        "space": ("GET /v1/spaces/{agent}", "200"),
        **{
            noun: (f"GET /v1/{noun}", "200")
            for noun in ("studies", "sweeps", "schedules", "datasets", "workers")
        },
    }
    operations = dict(_operations(openapi))
    for label, (route, status) in bodies.items():
        body = (
            operations[route]["responses"][status] if status else operations[route]["requestBody"]
        )
        yield from walk(next(iter(body["content"].values()))["schema"], label, set())


def _flags(command, path):
    yield path
    for parameter in command.params:
        flags = [flag for flag in parameter.opts if flag.startswith("-")]
        yield from (f"{path} {flag}" for flag in flags)
    for name, inner in getattr(command, "commands", {}).items():
        yield from _flags(inner, f"{path} {name}")


def _keys(document, path):
    for each in document if isinstance(document, list) else [document]:
        for key, inner in each.items() if isinstance(each, dict) else ():
            yield f"{path}.{key}"
            yield from _keys(inner, f"{path}.{key}")


def _printed(workspace):
    def printed(*arguments):
        with chdir(workspace.folder):
            done = CliRunner().invoke(app, arguments, env=workspace.environment())
        assert done.exit_code == 0, done.output
        return done.stdout

    for label, arguments in _PRINTED.items():
        yield from _keys(json.loads(printed(*arguments, "--json")), f"hpo {label}")
    for arguments in (("trials", "command"), ("sweep", "show", "batch")):
        header = printed(*arguments, "--csv").splitlines()[0]
        yield from (f"hpo {arguments[0]} --csv {column}" for column in header.split(","))


def _members(owner, path):
    for name, member in inspect.getmembers(owner):
        if not name.startswith("_") or name == "__init__":
            yield from _signature(member, f"{path}.{name}")


def _signature(member, path):
    yield path
    if inspect.isfunction(member):
        for place, (name, each) in enumerate(inspect.signature(member).parameters.items()):
            yield f"{path}({name if each.kind == each.KEYWORD_ONLY else f'{place}: {name}'})"


def _python(folder):
    public = {name: importlib.import_module(name).__all__ for name in _MODULES}
    for name in (f"trials.maths.{each}" for each in _MATHS):
        members = inspect.getmembers(importlib.import_module(name))
        public[name] = [
            key for key, each in members if key[0] != "_" and getattr(each, "__module__", 0) == name
        ]
    for module, names in public.items():
        for name in names:
            member = getattr(importlib.import_module(module), name)
            yield from _signature(member, f"{module}.{name}")
    yield from _members(importlib.import_module("hpo.client").Client, "hpo.client.Client")
    for name in ("market-rainbow", "gym-ppo"):
        policy = hpo.load_policy(folder / "policies" / name)
        yield from (f"{name} policy.{each}" for each in dir(policy) if not each.startswith("_"))
        for each in ("act", "predict", "next_action"):
            if method := getattr(type(policy), each, None):
                yield from _signature(method, f"{name} policy.{each}")
