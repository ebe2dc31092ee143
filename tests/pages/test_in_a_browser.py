"""The whole job, from the pages and the dashboard, in Chromium."""

import json
import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.support.markets import frame
from tests.support.pages import (
    OUTSIDE,
    QUICK_MARKET,
    column,
    fill,
    follow,
    log_in,
    press,
    told_study,
    two_instruments,
)
from tests.support.product import Service, market_study, named, toy_study, wait_for

SCRIPT = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
ONE_DIMENSION = "space: {x: {low: 0.0, high: 1.0}}\ntraining: {epochs: 3}\nfinalists: {count: 0}"


def test_upload_settle_launch_watch_extend_and_copy(page, site):
    log_in(page, site)
    follow(page, "New study")
    page.get_by_label("Upload files").set_input_files(two_instruments(site))
    expect(page.get_by_role("alert")).to_contain_text("task.symbol")
    fill(page, Name="spy", One_instrument="SPY", More_settings=json.dumps(QUICK_MARKET))
    press(page, "Check the data")
    expect(page.locator("#reading")).to_contain_text("It has 900 bars")
    press(page, "Launch")

    expect(page.get_by_role("heading", name="dge found")).to_be_visible(timeout=120_000)
    page.wait_for_selector("#curves .main-svg")
    expect(page.locator("#settings")).to_contain_text("Price bars: two (SPY)")
    with page.expect_download() as download:
        follow(page, "Download the trials")
    assert pd.read_csv(download.value.path())["score"][0] == pytest.approx(
        site.client.trial("spy", 0).score
    )
    follow(page, "Report")
    page.wait_for_selector("#equity .main-svg")
    follow(page, "← Back to the study")

    page.get_by_text("Extend the budget").click()
    press(page, "Extend")
    expect(page.get_by_role("alert")).to_contain_text("no larger than the study's")
    fill(page, Trials_in_all="500")
    press(page, "Extend")
    expect(page.locator("#verdict")).to_contain_text("This result is from before")
    wait_for(lambda: site.client.study("spy").trials.running)
    press(page, "Pause")
    expect(page.locator("#about")).to_contain_text("paused")
    assert "running" not in page.locator("#trial-table, #trials > .note").all_inner_texts()[-1]

    follow(page, "Copy")
    expect(page.get_by_label("Name")).to_have_value("spy-2")
    fill(page, Trials="1")
    press(page, "Launch")
    page.wait_for_url("**/studies/spy-2")
    assert site.client.study("spy-2").spec["task"] == site.client.study("spy").spec["task"]
    press(page, "Delete")
    follow(page, "spy")
    page.locator("#settings").get_by_role("link", name=re.compile("^two-")).click()
    expect(page.locator("#uses")).to_contain_text("spy")


def test_a_refused_upload_is_kept_and_never_replaced_by_another_dataset(page, site):
    (ambiguous := site.workspace.folder / "dates.csv").write_text(
        "Date,Close\n"
        + "".join(f"{d:02}/{m:02}/2020,{m}.{d}\n" for m in (1,) for d in range(1, 13))
    )
    files = {"bars": ("dates.csv", ambiguous.read_bytes())}
    refused = site.http.post("/launch", data={"name": "held"}, files=files)
    assert refused.status_code == 422 and "task.date_format" in refused.text
    held = re.search(r'name="held" value="([^"]+)" checked', refused.text)[1]
    again = {
        "name": "held",
        "held": held,
        "more": "task: {date_format: '%d/%m/%Y'}",
        "step": "check",
    }
    assert "from 2020-01-01 to 2020-01-12" in site.http.post("/launch", data=again).text
    assert "is no longer here" in site.http.post("/launch", data=again).text
    assert "task.dataset" in site.http.post("/launch", data={"name": "held"}).text

    log_in(page, site, "/launch")
    page.get_by_label("Upload files").set_input_files(two_instruments(site))
    expect(page.get_by_role("alert")).to_be_visible()
    fill(page, Name="by-setting", More_settings="task: {symbol: QQQ}")
    press(page, "Launch")
    press(page, "Cancel")
    assert site.client.study("by-setting").spec["task"]["dataset"].startswith("two-")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"trials": "3", "more": "budget: {trials: 40}"}, "budget.trials is 3 in the form, and 40"),
        ({"more": "task: {dataset: planted}"}, "task.dataset is &#39;nasdaq&#39; in the form"),
        ({"more": "task: {data: bars.csv}"}, "a dataset or an upload is chosen too"),
        ({"more": "task: {kind: gym, env: CartPole-v1}"}, "task.kind is &#39;market&#39; in the"),
        ({"more": "name: other"}, "name is &#39;mine&#39; in the form"),
        ({"more": "  agent: ppo\r\n  score: worst"}, "score is &#39;worst&#39;"),
        ({"more": "# nothing yet", "time": "soon"}, "budget.time is &#39;soon&#39;"),
        ({"more": "task: {symbols: [1, [2]]}"}, "task.symbols"),
        ({"more": "task: 5", "step": "check"}, "task is"),
        ({"more": "task: {kind: [1]}", "kind": "absent"}, "task.kind is"),
        ({"priority": "nan"}, "priority is"),
        ({"what": "sweep", "matrix": "agnet: [ppo]"}, "Did you mean &#39;agent&#39;?"),
        ({"what": "sweep", "cron": "nightly"}, "schedule.cron is"),
    ],
)
def test_the_form_names_what_conflicts_and_reads_yaml_as_it_is_pasted(site, fields, words):
    answer = site.http.post("/launch", data={"name": "mine", "dataset": "nasdaq"} | fields)
    assert (answer.status_code, words in answer.text) == (422, True)


def test_the_form_launches_every_kind_of_task_and_a_basket(page, site):
    folder = site.workspace.folder
    frame(seed=5).to_csv(folder / "other.csv", index=False)

    def basket():
        page.get_by_label("Upload files").set_input_files(
            [folder / "bars.csv", folder / "other.csv"]
        )
        expect(page.locator("#reading")).to_contain_text("basket of 2 instruments: bars, other")

    ways = {
        "Price bars": (basket, "market"),
        "A Gymnasium environment": (lambda: fill(page, Environment="CartPole-v1"), "gym"),
        "A trainer on": (
            lambda: page.get_by_role("combobox", name="Trainer").select_option("slow"),
            "command",
        ),
        "Your own workers": (
            lambda: page.get_by_label("Direction").select_option("minimize"),
            "external",
        ),
    }
    log_in(page, site)
    for label, (choose, kind) in ways.items():
        page.goto(f"{site.url}/launch")
        page.get_by_role("radio", name=label).check()
        choose()
        fill(page, Name=kind)
        press(page, "Launch")
        page.wait_for_url(f"**/studies/{kind}")
        assert site.client.cancel(kind).settings["task"]["kind"] == kind
    assert len(site.client.study("market").data.instruments) == 2
    assert site.client.study("external").settings["task"]["direction"] == "minimize"


def test_a_study_of_a_local_file_can_be_copied_from_its_own_bars(page, site):
    local = site.workspace.local()
    local.submit_file(
        site.workspace.write(market_study("local", task={"fee_bps": 3}, **QUICK_MARKET))
    )
    local.cancel("local")
    log_in(page, site, "/launch?copy=local")
    press(page, "Launch")
    page.wait_for_url("**/studies/local-2")
    copied, original = (local.study(name).data for name in ("local-2", "local"))
    assert copied.model_dump(exclude={"warnings"}) == original.model_dump(exclude={"warnings"})


def test_a_cancelled_name_and_a_spent_budget_each_have_a_way_forward(page, site):
    def launch():
        page.goto(f"{site.url}/launch")
        page.get_by_role("radio", name="Your own workers").check()
        fill(page, Name="again")
        press(page, "Launch")

    log_in(page, site)
    launch()
    press(page, "Cancel")
    launch()
    expect(page.get_by_role("alert")).to_contain_text("is cancelled.Open again to go on")
    press(page, "Launch")
    page.wait_for_url("**/studies/again-2")

    told_study(site, "spent", ["broken"], trials=1)
    page.goto(f"{site.url}/studies/spent")
    press(page, "Resume")
    expect(page.get_by_role("alert")).to_contain_text("extend its budget")
    fill(page, Trials_in_all="2")
    press(page, "Extend")
    expect(page.locator("#about")).to_contain_text("running")


def test_trials_sort_and_filter_and_studies_are_searched_and_compared(page, site):
    told_study(site, "pair-a", [2, "boom", 3, 1])
    told_study(site, "pair-b", [5], score="last")
    log_in(page, site, "/studies/pair-a?sort=number&order=asc")
    assert column(page, 3) == ["2", "", "3", "1"]
    follow(page, "Score ↕")
    page.wait_for_url(re.compile("sort=score"))
    assert column(page, 3) == ["3", "2", "1", ""]
    page.get_by_label("Show only").select_option("crashed")
    page.wait_for_url(re.compile("show=crashed"))
    assert column(page, 1) == ["1"]

    follow(page, "Studies")
    fill(page, Search="PAIR- extern")
    press(page, "Search")
    expect(page.get_by_role("checkbox")).to_have_count(2)
    for name in ("pair-a", "pair-b"):
        page.get_by_label(f"Pick {name}").check()
    press(page, "Compare the ticked")
    # The columns are in the order of ticking.
    expect(page.locator("#differences tr").last).to_have_text("scoretaillast")
    page.wait_for_selector("#race .main-svg")


def test_a_refresh_keeps_scroll_focus_typing_and_a_click_in_progress(page, site):
    space = {name: {"low": 0.0, "high": 1.0} for name in "abcdef"}  # So that its table scrolls.
    told_study(site, "watched", range(20), space=space)
    page.set_viewport_size({"width": 660, "height": 700})
    log_in(page, site, "/studies/watched")
    page.get_by_text("Extend the budget").click()
    fill(page, Trials_in_all="777")
    scrolled = "[scrollY, document.getElementById('trial-table').scrollLeft]"
    page.evaluate("document.getElementById('trial-table').scrollLeft = 90; scrollTo(0, 400)")
    site.client.tell("watched", site.client.ask("watched"), score=7.5)
    page.wait_for_selector("#trial-20", state="attached")
    page.wait_for_function("() => document.getElementById('history').data.at(-1).y.includes(7.5)")
    expect(page.get_by_label("Trials in all")).to_be_focused()
    expect(page.get_by_label("Trials in all")).to_have_value("777")
    assert page.evaluate(scrolled) == [400, 90]

    page.get_by_role("link", name="12", exact=True).hover()
    page.mouse.down()
    site.client.tell("watched", site.client.ask("watched"), score=1)
    page.wait_for_event("requestfinished")
    page.wait_for_timeout(200)
    page.mouse.up()
    page.wait_for_url("**/trials/12")


def test_an_open_page_says_when_its_study_its_login_or_its_service_has_gone(page, workspace):
    service = Service(workspace, 0, "writer").ready()
    told_study(service, "doomed", [])
    log_in(page, service, "/studies/doomed")
    notice = page.get_by_role("status")
    service.client.delete("doomed")
    expect(notice).to_contain_text("has been deleted", use_inner_text=True)
    page.request.post(f"{service.url}/logout")
    expect(notice).to_contain_text("You are logged out", use_inner_text=True)
    service.stop()
    expect(notice).to_contain_text("not answering", use_inner_text=True)


def test_a_schedule_is_launched_triggered_paused_resumed_and_removed(page, site):
    log_in(page, site, "/sweeps")
    follow(page, "New sweep or schedule")
    page.get_by_role("radio", name="A trainer on").check()
    page.get_by_role("combobox", name="Trainer").select_option("quick")
    page.get_by_label("Agent").select_option("none")
    fill(page, Name="nightly", Trials="2", What_to_vary="search.seed: [1, 2]")
    fill(page, Timetable="0 2 1 1 *", More_settings=ONE_DIMENSION)
    press(page, "Launch")
    press(page, "Run now")
    expect(page.locator("#outcome")).to_contain_text("run 1 finished")
    press(page, "Pause")
    expect(page.locator("#about")).to_contain_text("paused")
    press(page, "Resume")
    expect(page.locator("#about")).to_contain_text(re.compile(r"next at \d{4}-01-01 02:00 UTC"))

    follow(page, "Open the latest run")
    site.client.trigger_schedule("nightly")
    expect(page.locator("#newer")).to_contain_text("run 2")
    expect(page.get_by_role("heading", name="nightly, run 1")).to_be_visible()
    assert page.locator("#board a[href*=run2]").count() == 0
    follow(page, "1")
    follow(page, "run 1 of nightly")
    follow(page, "Its schedule")
    press(page, "Remove")
    expect(page.locator("#schedules")).to_contain_text("There are none yet")


def test_a_sweep_of_cartpole_is_controlled_and_shows_returns_without_market_columns(page, site):
    log_in(page, site, "/launch?what=sweep")
    pasted = """
        name: poles
        study:
          task: {kind: gym, env: CartPole-v1, eval_episodes: 2}
          agent: ppo
          budget: {trials: 1}
          training: {steps: 600, epochs: 2, width: 16}
          finalists: {count: 1, seeds: 1}
        matrix: {search.seed: [1]}"""
    fill(page, More_settings=pasted)
    press(page, "Launch")
    expect(page.locator("#board")).to_contain_text("finished", timeout=120_000)
    headings = [
        "Study",
        "search.seed",
        "State",
        "Test mean return",
        "90% interval",
        "Search's best",
    ]
    assert page.locator("#board th").all_inner_texts() == headings
    press(page, "Delete")

    study = {key: value for key, value in toy_study(task=OUTSIDE).items() if key != "name"}
    site.client.submit_sweep({"name": "endless", "study": study})
    follow(page, "endless")  # It cannot finish between two presses, as the one above can.
    press(page, "Pause")
    press(page, "Resume")
    press(page, "Cancel")
    expect(page.locator("#about")).to_contain_text("cancelled")


def test_the_dashboard_keeps_notes_explains_refusals_and_links_back(page, site):
    told_study(site, "noted", [1, 2])
    log_in(page, site, "/studies/noted")
    follow(page, "Open in the dashboard")
    page.get_by_role("link", name="Note").click()
    for text in ("first thought", "second thought"):
        page.get_by_test_id("EditIcon").click()
        page.locator("textarea").first.fill(text)
        press(page, "Save")
        expect(page.locator("p", has_text=text)).to_be_visible()
    follow(page, "← Back to rainbow-hpo")
    page.wait_for_url("**/studies/noted")

    follow(page, "Optuna dashboard")
    expect(page.get_by_text("noted").first).to_be_visible()
    expect(page.get_by_label("delete study").first).to_be_hidden()
    press(page, "Create")
    page.get_by_label("Study name").fill("another")
    page.get_by_role("dialog").get_by_role("button", name="Create").click()
    expect(page.get_by_text("The dashboard only looks, and keeps notes")).to_be_visible()


def test_the_dashboard_names_our_best_trial_under_constraints_and_our_importances(page, site):
    space = {"x": {"low": 0.0, "high": 1.0}, "y": {"low": 0.0, "high": 1.0}}
    site.client.submit(
        toy_study("bound", OUTSIDE, 12, space=space, constraints={"x": {"high": 0.6}})
    )
    for _ in range(12):
        x = (trial := site.client.ask("bound")).params["x"]
        site.client.tell("bound", trial, score=x, metrics={"x": x})
    best, trials = site.client.study("bound").best, site.client.trials("bound").items
    assert best.score < max(trial.score for trial in trials)
    log_in(page, site, "/studies/bound")
    follow(page, "Open in the dashboard")
    expect(page.get_by_text(f"Best Trial (number={best.number})")).to_be_visible()
    path = f"/api/studies/{site.workspace.local().stored('bound').optuna_id}/param_importances"
    (shown,) = site.http.get(path).json()["param_importances"]
    assert {each["name"]: each["importance"] for each in shown} == site.client.importances("bound")


def test_the_dashboard_marks_the_winner(page, site):
    site.client.submit(toy_study("won", named("quick"), finalists={"count": 2, "seeds": 1}))
    winner = site.client.wait("won", 60).result.trial
    number = site.workspace.local().stored("won").optuna_id
    log_in(page, site, "/studies/won")
    follow(page, "Open in the dashboard")
    expect(page.get_by_role("row", name=f"winner {winner}")).to_be_visible()
    page.goto(f"{site.url}/dashboard/studies/{number}/trials?numbers={winner}")
    expect(page.get_by_text("winner True")).to_be_visible()
    trials = site.http.get(f"/api/studies/{number}").json()["trials"]
    marked = [t["number"] for t in trials if any(a["key"] == "winner" for a in t["user_attrs"])]
    assert marked == [winner]


def test_on_sqlite_the_dashboard_forgets_a_deleted_study_whose_id_is_given_again(site):
    seen = []
    for name in ("x", "y"):
        told_study(site, "reused", range(6), space={name: {"low": 0.0, "high": 1.0}})
        path = f"/api/studies/{site.workspace.local().stored('reused').optuna_id}"
        (shares,) = site.http.get(f"{path}/param_importances").json()["param_importances"]
        (dimension,) = site.http.get(path).json()["union_search_space"]
        seen.append((path, shares[0]["name"], dimension["name"]))
        site.client.delete("reused")
    assert seen == [(path, "x", "x"), (path, "y", "y")]


def test_users_text_stays_text_and_a_reader_is_offered_no_change(page, site):
    space = {"x": {"low": 0.0, "high": 1.0}, "word": {"choices": ["=SUM(1)", SCRIPT]}}
    told_study(site, "hostile", [SCRIPT, 1, 2, 3], space=space)
    log_in(page, site, "/studies/hostile", "reader")
    assert page.locator("main").get_by_role("button").all_inner_texts() == ["Copy its settings"]
    expect(page.locator("#trial-0")).to_contain_text("only the study's owner and the admins")
    page.context.clear_cookies()
    log_in(page, site, "/studies/hostile")
    dashboard = page.get_by_role("link", name="Open in the dashboard").get_attribute("href")
    own = [f"/studies/hostile{part}" for part in ("", "/trials/0", "/report")]
    for path in (*own, f"{dashboard}/trials?numbers=0"):
        page.goto(site.url + path)
        expect(page.locator("body")).to_contain_text(f"its worker said: {SCRIPT}")
        assert page.evaluate("window.ran") is None
    for path in (dashboard.replace("dashboard/studies", "csv"), "/studies/hostile/trials.csv"):
        assert ",'=SUM(1)" in site.http.get(path).text


def test_errors_are_pages_with_the_navigation_and_the_api_documentation_links_back(page, site):
    told_study(site, "outside", [1])
    log_in(page, site, "/docs")
    expect(page.get_by_text("/v1/studies/{name}/ask")).to_be_visible()
    for path in ("/docs", "/nothing", "/studies/absent", "/v1/studies/outside/policy", "/compare"):
        page.goto(site.url + path)
        expect(page.get_by_role("navigation").get_by_role("link", name="Sweeps")).to_be_visible()


def test_every_page_fits_a_phone_and_spells_times_in_one_way(page, site):
    long = "w" * 90
    told_study(site, long, [1e300, -1e-300])
    study = {
        key: value
        for key, value in toy_study(task=named("broken"), trials=1).items()
        if key != "name"
    }
    site.client.add_schedule({"name": long[:80], "study": study, "schedule": {"cron": "0 2 1 1 *"}})
    site.client.trigger_schedule(long[:80])
    site.client.upload(long, site.workspace.folder / "bars.csv")
    page.set_viewport_size({"width": 360, "height": 800})
    log_in(page, site)
    for path in (
        *(
            "",
            "workers",
            "activity",
            "sweeps",
            "datasets",
            "launch?what=sweep",
            f"launch?copy={long}",
        ),
        *(f"studies/{long}{part}" for part in ("", "/trials/0", "/report")),
        *(f"{kind}/{long[:80]}" for kind in ("sweeps", "schedules")),
        *(f"datasets/{long}", f"compare?study={long}&study={long[:80]}-all"),
    ):
        assert page.goto(f"{site.url}/{path}").status == 200
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert not re.search(r"\d\dT\d\d|\d\d:\d\d(?! UTC)", page.locator("main").inner_text()), (
            path
        )
