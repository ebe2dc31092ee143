"""Named tokens on Postgres: every route and page, with each role and with another's things."""

import io
import json
import re
import zipfile
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest
from sqlalchemy import select

from hpo.config import matrix
from hpo.schemas.access import Actor
from hpo.schemas.limits import Limits
from hpo.server.app import ROUTERS
from hpo.storage import schema
from hpo.sweeps.schedules import Local
from tests.support.markets import frame
from tests.support.product import Service, Workspace, market_study, named, toy_study, trainer

ROLES = {"ann": "write", "bob": "write", "rita": "read", "root": "admin"}
SECRET = "sk-live-0123456789"
OUTSIDE = {"kind": "external"}


@pytest.fixture(scope="module")
def team(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("team")
    frame().to_csv(folder / "bars.csv", index=False)
    with closing(Workspace(folder, postgres.new_database())) as workspace:
        service = Service(workspace, 1, "boss", HPO_READ_TOKEN="reader").ready()
        tokens = {"HPO_TOKEN": "boss", "HPO_READ_TOKEN": "reader", "nobody": "wrong"}
        for name, role in ROLES.items():
            tokens[name] = workspace.json("token", "create", name, "--role", role)["token"]
        http = {name: visitor(service, token) for name, token in tokens.items()}
        yield SimpleNamespace(workspace=workspace, service=service, tokens=tokens, http=http)
        assert service.stop() == 0
        assert "Traceback" not in service.log.read_text()


def visitor(service, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=service.url, headers=headers, timeout=60)


def sweep_file(name):
    study = {key: value for key, value in toy_study(task=OUTSIDE).items() if key != "name"}
    return {"name": name, "study": study, "schedule": {"cron": "0 2 1 1 *"}}


def give_ann_one_of_each(team, name):
    ann, bars = team.http["ann"], (team.workspace.folder / "bars.csv").read_bytes()
    made = [
        ann.post("/v1/studies", json=toy_study(name, OUTSIDE, 100)),
        ann.post("/v1/sweeps", json=sweep_file(name)),
        ann.post("/v1/schedules", json=sweep_file(name)),
        ann.put(f"/v1/datasets/{name}", content=bars),
    ]
    assert {answer.json()["owner"] for answer in made} == {"ann"}
    ann.post(f"/v1/studies/{name}/ask")
    return team.workspace.local().stored(name).optuna_id


def every_request(name, optuna_id):
    """Yields each route and page, and what the dashboard offers, aimed at the things of a name."""
    words = {"name": name, "number": 0, "cell": "all", "agent": "ppo", "file": "live.js"}
    for route in (route for router in ROUTERS for route in router.routes):
        choices = [p for p in route.dependant.path_params if p.name == "action"]
        actions = choices[0].field_info.annotation.__args__ if choices else [None]
        for action in actions if route.path not in ("/login", "/logout") else ():
            yield (
                *route.methods,
                route.path.format(**words, action=action).replace(
                    "/events", "/events?follow=false"
                ),
            )
    yield from (("GET", path) for path in ("/dashboard", "/api/studies", "/openapi.json"))
    yield from (("GET", f"/{path}/{optuna_id}") for path in ("api/studies", "csv"))
    yield from (("PUT", f"/api/studies/{optuna_id}/{part}note") for part in ("", "1/"))


def send(team, who, method, path, name):
    body = toy_study(name, OUTSIDE, 200) if "studies" in path else sweep_file(name)
    if path.endswith(("report", "tell")):
        body = {"attempt": 1, "score": 1.0} | ({"epoch": 1} if path.endswith("report") else {})
    if path.endswith("exchange"):
        body = {"worker": "w", "host": "h", "pid": 1, "slots": 1}
    if path.endswith("files"):
        path += "?attempt=1"
    if path.endswith("note"):
        body = {"version": 1, "body": "hello"}
    if method == "POST" and path.endswith(("/retrain", "/edit")) and "/v1/" not in path:
        more = json.dumps({"study": sweep_file(name)["study"]})
        form = {"new_name": f"{name}-again", "cron": "0 3 1 1 *", "more": more}
        return team.http[who].post(path, data=form)
    if "datasets" in path:
        other = (team.workspace.folder / "bars.csv").read_bytes() + b"\n"
        return team.http[who].request(method, path, content=other if method == "PUT" else None)
    return team.http[who].request(method, path, json=None if method == "GET" else body)


def test_every_route_and_page_with_each_role_and_anothers_things(team):
    requests = list(every_request("anns", give_ann_one_of_each(team, "anns")))
    assert len(requests) > 60

    def documents():
        kinds = ("studies", "sweeps", "schedules", "datasets")
        untimed = {"seconds": 0}  # A trial is running.
        return [team.http["ann"].get(f"/v1/{kind}/anns").json() | untimed for kind in kinds]

    before, open_to_writers = documents(), []
    for method, path in requests:
        others = ["nobody", "HPO_READ_TOKEN", "rita", "bob"]
        if method == "GET":
            got = {who: send(team, who, method, path, "anns").status_code for who in team.http}
            assert got.pop("nobody") == (200 if path.endswith("z") else 401), path
            if path.endswith("/edit"):
                assert [got.pop(who) for who in others[1:]] == [403] * 3
            if path == "/launch":  # A form that they could not send.
                assert got.pop("HPO_READ_TOKEN") == got.pop("rita") == 403
            if path.endswith(("/log", "/brief")):  # They are for her and her own workers.
                assert [got.pop(who) for who in others[1:]] == [403] * 3
            assert len(set(got.values())) == 1 and got["root"] in (200, 404, 409, 422), path
            continue
        if "anns" not in path and "note" not in path:
            open_to_writers.append(path)
            others.pop()
        got = [send(team, who, method, path, "anns").status_code for who in others]
        assert got == [401, *[403] * (len(others) - 1)], (method, path)
    assert documents() == before

    for path in open_to_writers:
        status = send(team, "bob", "POST", path, "anns").status_code
        taken = path in ("/v1/studies", "/v1/sweeps", "/v1/schedules")
        assert status == 409 if taken else status in (200, 422), path
    assert documents()[1:] == before[1:]


@pytest.mark.parametrize("who", ["ann", "root", "HPO_TOKEN"])
def test_the_owner_and_the_admins_can_make_every_change(team, who):
    requests = every_request(who, give_ann_one_of_each(team, who))
    changes = [(method, path) for method, path in requests if method != "GET"]
    for method, path in sorted(changes, key=lambda each: "delete" in str(each).lower()):
        assert send(team, who, method, path, who).status_code in (200, 204, 303, 404, 409, 422), (
            path
        )
    record = team.service.client.audit(name=who).items
    actor = "admin" if who == "HPO_TOKEN" else who
    assert {(actor, "delete", kind) for kind in ("study", "sweep", "schedule", "dataset")} | {
        ("ann", "create", "study"),
        (actor, "pause", "study"),
        (actor, "extend", "study"),
        (actor, "replace", "dataset"),
    } <= {(each.who, each.action, each.kind) for each in record}


def test_only_an_admin_sees_a_local_studys_command_and_paths(team):
    workspace, folder = team.workspace, str(team.workspace.folder)
    task = {"kind": "command", "command": [*trainer("gossip"), f"--key={SECRET}"], "cwd": folder}
    bars = f"{folder}/bars.csv"
    small = {"budget": {"trials": 1}, "finalists": {"count": 1, "seeds": 1}}
    for spec in (toy_study("local", task, 8), market_study("bars", bars, **small)):
        workspace.local().submit_file(workspace.write(spec))
    for name, study in (
        ("local", toy_study(task=task, trials=1)),
        ("bars", market_study(data=bars, **small)),
    ):
        del study["name"]
        workspace.local().add_schedule_file(workspace.write(sweep_file(name) | {"study": study}))
        workspace.local().trigger_schedule(name)
    for name in ("local", "bars", "local-all", "bars-all"):
        team.service.client.wait(name, 120)

    def seen_by(who):
        pages = [team.http[who].get("/v1/comparison?study=local&study=bars").text]
        for name in ("local", "bars"):
            for method, path in every_request(name, workspace.local().stored(name).optuna_id):
                answer = team.http[who].get(path) if method == "GET" else None
                if answer and "zip" in answer.headers.get("content-type", ""):
                    pages.append(
                        str(zipfile.ZipFile(io.BytesIO(answer.content)).read("policy.json"))
                    )
                elif answer:
                    pages.append(answer.text)
        pages.append(
            team.http[who].post("/v1/studies", json=toy_study("local", named("quick"))).text
        )
        return "\n".join(pages)

    private = f"{SECRET}|{re.escape(folder)}|tests/support"
    assert len(set(re.findall(private, seen_by("root")))) == 3
    for who in ("HPO_READ_TOKEN", "bob"):
        assert re.findall(f"(?:{private}).{{0,60}}", seen_by(who)) == []


LEAKY = """
key=$(printf 'hunter%s' 2); echo "key $key" | tee "$2/settings.txt"
echo '{"epoch": 1, "score": "'$key'"}'
[ "$1" = 0 ] && echo "bad key $key" && exit 1
echo '{"epoch": 1, "score": 1}'
"""


def test_what_a_trainer_prints_and_saves_is_for_its_owner_and_the_admins(workspace):
    command = ["sh", "-c", f"echo {SECRET}" + LEAKY, "sh", "{number}", "{checkpoint_dir}"]
    workspace.configure(trainers={"leaky": {"command": command}})
    service = Service(workspace, 1, "boss").ready()
    tokens = {
        n: workspace.json("token", "create", n, "--role", r)["token"] for n, r in ROLES.items()
    }
    ann, study = visitor(service, tokens["ann"]), toy_study("mixed", named("leaky"), 2)
    ann.post("/v1/studies", json=study)
    ann.post("/v1/studies", json=toy_study("failed", named("leaky"), 1))
    cell = {key: value for key, value in study.items() if key != "name"} | {"budget": {"trials": 1}}
    ann.post("/v1/sweeps", json={"name": "failed", "study": cell})
    states = [service.client.wait(name, 60).state for name in ("mixed", "failed", "failed-all")]
    assert states == ["finished", "failed", "failed"]

    def leaks(who, secret):
        http, found = visitor(service, tokens[who]), set()
        for name in ("mixed", "failed"):
            at = workspace.local().stored(name).optuna_id
            odd = [f"/api/studies/{chr(0x660 + at)}", f"/api/studies/{at}/plot/timeline"]
            paths = [path for method, path in every_request(name, at) if method == "GET"]
            found |= {path for path in (*paths, *odd) if secret.encode() in http.get(path).content}
        return found

    own = {"/v1/studies/mixed/policy", "/v1/studies/mixed/trials/0/log", "/v1/sweeps/failed"}
    assert leaks("ann", "hunter2") == leaks("root", "hunter2") > own
    assert leaks("rita", "hunter2") == leaks("bob", "hunter2") == leaks("ann", SECRET) == set()
    assert visitor(service, tokens["rita"]).get("/v1/studies/mixed/trials/0").json()["reason"]


def test_only_collaborators_work_on_anothers_study_and_on_the_record(team):
    ann, bob, study = team.http["ann"], team.http["bob"], toy_study("shared", OUTSIDE)
    ann.post("/v1/studies", json=study)
    ann.post("/v1/studies/shared/ask")
    assert "`collaborators: [bob]`" in bob.post("/v1/studies/shared/ask").json()["detail"]
    ann.patch("/v1/studies/shared", json=study | {"collaborators": ["bob", "rita"]})
    assert team.http["rita"].post("/v1/studies/shared/ask").status_code == 403
    for epoch in (1, 2):
        sent = {"attempt": 1, "epoch": epoch, "score": 1}
        assert bob.post("/v1/studies/shared/trials/0/report", json=sent).status_code == 200
    assert bob.post("/v1/studies/shared/trials/0/tell", json={"attempt": 1}).json()["score"] == 1
    record = [
        f"{each.who} {each.action}" for each in team.service.client.audit(name="shared").items
    ]
    assert record[::-1] == ["ann create", "ann ask", "ann share", "bob report", "bob tell"]
    assert bob.post("/v1/studies/shared/pause").status_code == 403


def test_a_new_home_is_closed_to_other_users(on_both):
    on_both.run(toy_study(trials=1))
    assert on_both.home.stat().st_mode & 0o777 == 0o700


def test_a_matrix_of_commands_shows_none_and_ordinary_settings_are_left_alone(workspace):
    local, reading = workspace.local(), Local(workspace.context().acting_as(Actor("rita", "read")))
    commands = [["true", SECRET, word] for word in ("minimize", "command")]
    study = {key: value for key, value in toy_study().items() if key != "name"}
    study["task"] = {"kind": "command", "direction": "minimize"}
    path = workspace.write({"name": "s", "study": study, "matrix": {"task.command": commands}})
    local.submit_sweep_file(path)
    seen = reading.sweep("s")
    assert "0123456789" not in seen.model_dump_json()
    assert seen.studies[0].spec["task"] == study["task"] | {"command": "[hidden]"}

    of_the_release = {"true_sk_live_0123456789_minimize", "true_sk_live_0123456789_command"}
    kept = matrix.cells({"task.command": commands}, Limits(), lambda: of_the_release)
    assert dict(kept).keys() == of_the_release


def test_logging_out_ends_one_login_and_revoking_ends_the_token_at_once(team):
    workspace, service = team.workspace, team.service
    token = workspace.hpo("token", "create", "tom").stdout.strip()

    def logged_in(token):
        (browser := visitor(service)).post("/login", data={"token": token})
        return {"Cookie": f"hpo_session={browser.cookies['hpo_session']}"}

    def status(headers):
        return visitor(service).get("/v1/studies", headers=headers).status_code

    first, second, admins = logged_in(token), logged_in(token), logged_in("boss")
    bearer = {"Authorization": f"Bearer {token}"}
    assert [status(each) for each in (first, second, admins, bearer)] == [200] * 4
    for cookie in (first, admins):
        visitor(service).post("/logout", headers=cookie)
    assert [status(each) for each in (first, second, admins)] == [401, 200, 401]
    with workspace.context().database.reading() as connection:
        stored = [connection.execute(select(t)).all() for t in (schema.tokens, schema.sessions)]
    assert token not in str(stored) and second["Cookie"][12:40] not in str(stored)

    visitor(service, token).post("/v1/studies", json=toy_study("toms", OUTSIDE))
    assert "There is a token named" in workspace.hpo("token", "create", "tom", status=2).stderr
    with visitor(service, token).stream("GET", "/v1/studies/toms/events") as following:
        workspace.hpo("token", "revoke", "tom")
        assert b"event: study" in following.read()
    again = workspace.json("token", "create", "tom")["token"]
    assert [status(each) for each in (second, bearer)] == [401, 401]
    assert visitor(service, again).delete("/v1/studies/toms").status_code == 204
    assert [each["action"] for each in workspace.json("audit", "tom")] == [
        "create",
        "revoke",
        "create",
    ]
    assert {each["name"] for each in workspace.json("token", "list")} == {*ROLES, "tom"}


def test_an_ended_studys_stream_tells_a_browser_not_to_reconnect(team):
    ann = team.http["ann"]
    ann.post("/v1/studies", json=toy_study("ended", OUTSIDE))
    last = ann.post("/v1/studies/ended/cancel").json()["last_event"]
    answers = [
        ann.get("/v1/studies/ended/events", headers={"Last-Event-ID": str(seen)})
        for seen in (last - 1, last)
    ]
    assert [answer.status_code for answer in answers] == [200, 204]


def test_the_first_named_token_locks_a_service_that_had_none_for_good(workspace):
    service = Service(workspace, workers=0).ready()
    assert service.http.get("/v1/studies").status_code == 200
    token = workspace.json("token", "create", "ann")["token"]
    assert visitor(service, token).get("/v1/studies").status_code == 200
    workspace.hpo("token", "revoke", "ann")
    assert service.http.get("/v1/studies").status_code == 401


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["create", "ann", "--role", "wirte"], "Did you mean 'write'?"),
        (["create", "admin"], "--role admin"),
        (["create", "a/b"], "The token's name"),
        (["revoke", "nobody"], "hpo token list"),
        (["list", "--server", "localhost:1"], "managed on the database"),
    ],
)
def test_a_bad_token_command_names_its_fix(workspace, arguments, words):
    assert words in workspace.hpo("token", *arguments, status=2).stderr
