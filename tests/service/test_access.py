import httpx
import pytest

from tests.support.product import Service, market_study, named, toy_study, trainer

GUARDED = [
    "/",
    "/v1/studies",
    "/metrics",
    "/docs",
    "/openapi.json",
    "/dashboard",
    "/api/studies",
    "/csv/1",
    "/workers",
    "/nothing",
]
OUTSIDE = {"kind": "external"}


def as_visitor(service, token=None):
    return httpx.Client(
        base_url=service.url, headers={"Authorization": f"Bearer {token}"} if token else {}
    )


@pytest.mark.parametrize("token", [None, "wrong"])
def test_one_check_guards_everything_but_the_probes(service, token):
    visitor = as_visitor(service, token)
    assert {visitor.get(path).status_code for path in GUARDED} == {401}
    assert [visitor.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]


def test_the_read_token_changes_nothing_and_the_dashboard_corrupts_nothing(service):
    service.client.submit(toy_study("guarded", OUTSIDE))
    service.client.ask("guarded")
    reader, before = as_visitor(service, "reader"), service.client.study("guarded")
    number = next(
        s["study_id"]
        for s in reader.get("/api/studies").json()["study_summaries"]
        if s["study_name"] == "guarded"
    )
    dashboard = [
        ("DELETE", f"/api/studies/{number}"),
        ("POST", f"/api/studies/{number}/rename"),
        ("POST", "/api/trials/1/tell"),
        ("POST", "/api/studies"),
    ]
    ours = [
        ("POST", "/v1/studies/guarded/ask"),
        ("DELETE", "/v1/studies/guarded"),
        ("POST", "/studies/guarded/delete"),
        ("PUT", "/v1/datasets/x"),
    ]
    note = ("PUT", f"/api/studies/{number}/note")

    assert {reader.request(*each, json={}).status_code for each in (*dashboard, *ours, note)} == {
        403
    }
    assert {service.http.request(*each, json={}).status_code for each in dashboard} == {403}
    assert service.http.request(*note, json={"version": 1, "body": "hello"}).status_code == 200
    after = service.client.study("guarded")
    assert after == before.model_copy(update={"seconds": after.seconds})  # A trial is running.


def test_a_login_cookie_is_hidden_from_scripts_and_from_other_sites(service):
    browser = as_visitor(service)
    assert browser.post("/login", data={"token": "wrong"}).status_code == 401
    answer = browser.post("/login", data={"token": "writer", "next": "//elsewhere.example"})
    cookie = answer.headers["set-cookie"]
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, "writer" in cookie) == (
        True,
        True,
        False,
    )
    assert (answer.headers["location"], browser.get("/v1/studies").status_code) == ("/", 200)
    real = browser.cookies["hpo_session"]
    forged = {"Cookie": f"hpo_session={'8' if real[0] == '9' else '9'}{real[1:]}"}
    assert as_visitor(service).get("/v1/studies", headers=forged).status_code == 401


def test_another_sites_page_cannot_use_a_tokenless_service_and_limits_hold_while_streaming(
    workspace,
):
    workspace.configure(limits={"dataset_bytes": 50_000})
    running = Service(workspace, workers=0).ready()
    http, spec = running.http, toy_study(task=OUTSIDE)
    for headers in (
        {"Origin": "http://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "evil.example", "Origin": "http://evil.example"},
    ):
        assert http.post("/v1/studies", json=spec, headers=headers).status_code == 403
    assert http.get("/v1/studies", headers={"Host": "evil.example"}).status_code == 403
    assert http.post("/v1/studies", json=spec, headers={"Origin": running.url}).status_code == 201

    for method, path, key in (
        ("PUT", "/v1/datasets/big", "dataset_bytes"),
        ("POST", "/v1/studies", "file_bytes"),
    ):
        answer = http.request(method, path, content=(b" " * 10_000 for _ in range(110)))
        assert (answer.status_code, key in answer.json()["detail"]) == (413, True)
    assert not list((workspace.home / "datasets").iterdir())


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (toy_study(task={"kind": "command", "command": trainer()}), "cannot be given in a request"),
        (toy_study(task=named("unlisted")), "does not list"),
        (market_study(data="../outside.csv"), "outside the operator's data_dir"),
        (market_study(data="link.csv"), "outside the operator's data_dir"),
    ],
)
def test_a_request_names_no_command_and_no_path_outside_the_data_folder(
    service, module_workspace, tmp_path, spec, words
):
    (link := module_workspace.folder / "link.csv").unlink(missing_ok=True)
    link.symlink_to(tmp_path / "bars.csv")
    answer = service.http.post("/v1/studies", json=spec)
    assert (answer.status_code, words in answer.json()["detail"]) == (422, True)


def test_serving_beyond_loopback_needs_a_token(workspace):
    assert "HPO_TOKEN" in workspace.hpo("serve", "--host", "0.0.0.0", status=2).stderr
