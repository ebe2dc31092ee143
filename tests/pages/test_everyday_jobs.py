"""Winners, dimensions, schedules and datasets, as a newcomer meets them in Chromium."""

import io
import json
import re

import httpx
import pandas as pd
import pytest
import yaml
from playwright.sync_api import expect

from hpo.client import Client
from hpo.service import tokens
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
from tests.support.product import market_study, named, toy_study, wait_for
from trials.common.errors import InputError
from trials.market.data.basket import Basket

NEVER = {"cron": "0 2 1 1 *"}


def nameless(spec):
    return {key: value for key, value in spec.items() if key != "name"}


def bars_file(site, name, seed):
    frame(seed=seed).to_csv(path := site.workspace.folder / f"{name}.csv", index=False)
    return path


def launch(page, site, name):
    """Returns the study that the form makes, which is cancelled at once."""
    fill(page, Name=name)
    press(page, "Launch")
    page.wait_for_url(f"**/studies/{name}")
    return site.client.cancel(name)


def bars_of(site, name):
    return site.workspace.local().stored(name).plan.task.content_hash


def test_the_winner_is_marked_copied_retrained_and_started_from(page, site):
    site.client.submit(toy_study("won", OUTSIDE, 3, finalists={"count": 2, "seeds": 2}))
    while site.client.study("won").state == "running":
        trial = site.client.ask("won")  # Trial 1 is lucky in the search, and trial 2 is better.
        score = 9 if trial.number == 1 else trial.source + trial.seed % 10 / 100
        site.client.tell("won", trial, score=score)
    log_in(page, site, "/studies/won")
    expect(page.locator("#winner").get_by_role("link", name="trial 2")).to_be_visible()
    assert column(page, 1) == ["2 winner", "1 led the search", "0"]
    page.context.grant_permissions(["clipboard-read"])
    press(page, "Copy its settings")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert yaml.safe_load(copied) == site.client.trial("won", 2).params
    table = pd.read_csv(io.StringIO(site.http.get("/studies/won/trials.csv").text))
    assert list(table["winner"]) == [False, False, True]
    follow(page, "Start a study from it")
    press(page, "Launch")
    page.wait_for_url("**/studies/won-2")
    assert site.client.ask("won-2").params == yaml.safe_load(copied)

    site.client.submit(toy_study("own", named("quick"), 2))
    best = site.client.wait("own", 60).best
    page.goto(f"{site.url}/studies/own")
    fill(page, Fresh_seeds="some")
    press(page, "Retrain")
    expect(page.get_by_role("alert")).to_have_text("seeds is 'some'. Use a whole number.")
    fill(page, Fresh_seeds="2")
    press(page, "Retrain")
    page.wait_for_url("**/studies/own-retrained")
    result = site.client.wait("own-retrained", 60).result
    assert (result.params, len(result.validation.seeds)) == (best.params, 2)


def test_dimensions_are_narrowed_and_fixed_for_a_suite_and_copied_with_their_agent(page, site):
    log_in(page, site, "/launch")
    page.get_by_role("radio", name="A Gymnasium environment").check()
    page.get_by_text("Search, narrow or fix").click()
    expect(page.locator("#dimension-num_atoms")).to_be_visible()
    page.get_by_label("Agent").select_option("ppo")
    fill(page, Environment="CartPole-v1, Acrobot-v1")
    page.keyboard.press("Tab")
    expect(page.locator("#dimensions")).to_contain_text("for the task that you chose")
    expect(page.locator("#dimension-gamma")).to_contain_text("By default 0.99")
    expect(page.locator("#dimension-num_atoms")).to_have_count(0)
    ways = {"learning_rate": "narrow", "gamma": "fix", "encoder": "narrow", "spectral_norm": "fix"}
    for name, how in ways.items():
        page.get_by_label(f"What to do with {name}", exact=True).select_option(how)
    page.get_by_label("Lowest learning_rate").fill("1e-4")
    page.get_by_label("Highest learning_rate").fill("0.001")
    page.get_by_label("Value of gamma").fill("7")
    page.get_by_label("Value of spectral_norm").select_option("true")
    for tick in page.locator("#dimension-encoder :checked[type=checkbox]").all()[:0:-1]:
        tick.uncheck()
    fill(page, Name="suite")
    press(page, "Launch")
    expect(page.get_by_role("alert")).to_contain_text("space.gamma is 7")
    page.get_by_label("Value of gamma").fill("0.95")
    spec = launch(page, site, "suite").spec
    assert spec["task"]["env"] == ["CartPole-v1", "Acrobot-v1"]
    rate, encoder = {"low": 1e-4, "high": 1e-3}, {"choices": ["mlp"]}
    assert spec["space"] == dict(zip(ways, (rate, 0.95, encoder, True), strict=True))

    site.client.cancel(site.client.submit(spec | {"name": "capitals", "agent": "PPO"}).name)
    page.goto(f"{site.url}/launch?copy=capitals")
    assert nameless(launch(page, site, "copied").spec) == nameless(spec)


def test_going_back_to_the_form_launches_on_the_same_file(page, site):
    log_in(page, site, "/launch")
    page.get_by_label("Upload files").set_input_files(bars_file(site, "zebra", 11))
    fill(page, More_settings=json.dumps(QUICK_MARKET))
    first = launch(page, site, "forth")
    page.go_back()
    assert nameless(launch(page, site, "back").spec) == nameless(first.spec)
    assert first.spec["task"]["dataset"].startswith("zebra-")


def test_the_reading_follows_the_ticks_and_checks_symbols_and_features(page, site):
    log_in(page, site, "/launch?dataset=nasdaq")
    reading = page.locator("#reading")
    expect(reading).to_contain_text("5,031 bars")
    page.get_by_label("Upload files").set_input_files(bars_file(site, "one", 1))
    expect(reading).to_contain_text("It has 900 bars")
    page.get_by_label("Upload files").set_input_files(bars_file(site, "other", 2))
    expect(reading).to_contain_text("basket of 2 instruments: one, other")
    page.get_by_role("checkbox", name=re.compile("^other-")).uncheck()
    expect(reading).not_to_contain_text("basket")
    fill(page, Feature_columns="vix")
    press(page, "Check the data")
    expect(reading.get_by_role("alert")).to_contain_text("vix")
    fill(page, Feature_columns="", One_instrument="ZZZ")
    press(page, "Check the data")
    expect(reading.get_by_role("alert")).to_contain_text("'ZZZ', but the file names no instrument")
    page.get_by_role("checkbox", name=re.compile("^one-")).uncheck()
    expect(reading).to_be_empty()
    page.get_by_label("Upload files").set_input_files(two_instruments(site))
    expect(reading.get_by_role("alert")).to_contain_text("'ZZZ', which")


def test_an_upload_follows_the_forms_settings_and_replaces_its_earlier_version(page, site):
    log_in(page, site, "/launch")
    for seed in (21, 22):
        page.get_by_label("Upload files").set_input_files(bars_file(site, "mended", seed))
        expect(page.locator("#reading")).to_contain_text(f"{frame(seed=seed)['Close'][1]:.7g}")
    page.get_by_text("How to read the file").click()
    fill(page, Zone="Asia/Tokyo", More_settings=json.dumps(QUICK_MARKET))
    name = launch(page, site, "zoned").spec["task"]["dataset"]
    assert site.client.dataset(name).settings == {"timezone": "Asia/Tokyo"}
    both = [each.name for each in site.client.datasets() if each.name.startswith("mended-")][:2]
    with pytest.raises(InputError, match="both hold 'mended'"):
        site.client.submit({"name": "twice", "task": {"kind": "market", "dataset": both}})


def test_a_dataset_remembers_its_settings_and_a_study_its_bars(page, site):
    def upload(path, **settings):
        page.goto(f"{site.url}/datasets")
        page.get_by_label("File", exact=True).set_input_files(path)
        page.get_by_text("How to read the file").click()
        fill(page, Name="mine", **settings)
        press(page, "Upload")

    log_in(page, site)
    (bars := frame(seed=3))[bars.columns[0]] = pd.date_range("2020-01-06", periods=900, freq="h")
    bars = bars[[bars.columns[0], "Close"]].assign(Settle=bars["Close"] * 2)
    bars.to_csv(path := site.workspace.folder / "settle.csv", index=False)
    upload(path, Columns="close=Settle", Zone="Asia/Tokyo")
    follow(page, "New study on it")
    fill(page, More_settings=json.dumps(QUICK_MARKET))
    launch(page, site, "settled")
    written = {"columns": {"close": "Settle"}, "timezone": "Asia/Tokyo"}
    local = site.workspace.local()
    for name, task in (("spelt-out", written), ("plain", {})):
        local.submit_file(site.workspace.write(market_study(name, "settle.csv", task)))
        local.cancel(name)
    assert bars_of(site, "settled") == bars_of(site, "spelt-out") != bars_of(site, "plain")

    before = site.client.dataset("mine").sha256
    upload(bars_file(site, "newer", 4))
    expect(page.get_by_role("alert")).to_contain_text("Replace it, or use another name")
    assert site.client.dataset("mine").sha256 == before
    press(page, "Replace mine")
    page.wait_for_url("**/datasets/mine")
    assert site.client.dataset("mine").settings == {} and not page.locator("#uses").count()
    page.goto(f"{site.url}/studies/settled")
    expect(page.locator("#settings")).to_contain_text("mine, as it was then")
    follow(page, "Copy")
    launch(page, site, "same-bars")
    assert bars_of(site, "same-bars") == bars_of(site, "settled")


def test_each_dataset_of_a_basket_keeps_its_settings_and_an_upload_lends_none(site):
    folder = site.workspace.folder
    for seed, name in enumerate("ab"):
        bars = frame(seed=seed)
        bars[[bars.columns[0], "Close"]].assign(Other=bars["Close"] * 2).to_csv(
            folder / f"{name}.csv", index=False
        )
    site.client.upload("a", folder / "a.csv", columns={"close": "Other"})
    site.client.upload("b", folder / "b.csv")
    task = {"kind": "market", "dataset": ["a", "b"]}
    site.client.cancel(site.client.submit({"name": "mixed", "task": task, **QUICK_MARKET}).name)
    site.client.write_bars("mixed", kept := folder / "mixed.bars")
    firsts = [each.close[0] for each in Basket.load(kept).instruments.values()]
    assert firsts == pytest.approx([frame(seed=0)["Close"][0] * 2, frame(seed=1)["Close"][0]])
    for name, task in (("other", {"columns": {"close": "Other"}}), ("usual", {})):
        site.client.submit_file(site.workspace.write(market_study(name, "a.csv", task)))
        site.client.cancel(name)
    assert bars_of(site, "other") != bars_of(site, "usual")


def test_a_schedule_is_edited_in_place_and_outlives_its_runs(page, site):
    told_study(site, "weekly-all", [])  # The name that its first study would have.
    study = nameless(toy_study(task=OUTSIDE, trials=1))
    site.client.add_schedule({"name": "weekly", "study": study, "schedule": NEVER})
    log_in(page, site, "/schedules/weekly")
    press(page, "Run now")
    press(page, "Run now")
    expect(page.locator("#outcome")).to_contain_text("run 1 is still going")
    (first,) = site.client.sweep("weekly").studies
    site.client.tell(first.name, site.client.ask(first.name), score=1)
    expect(page.locator("#outcome")).to_contain_text("run 1 finished")
    expect(page.locator("main")).not_to_contain_text("still going")

    follow(page, "Edit")
    more = page.get_by_label("More settings").input_value()
    fill(page, Timetable="daily", More_settings=more.replace("trials: 1", "trials: 5"))
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("schedule.cron is 'daily'")
    fill(page, Timetable="0 3 2 1 *")
    press(page, "Save")
    expect(page.locator("#about")).to_contain_text("01-02 03:00")
    assert page.locator("#firings tr").count() == 3
    press(page, "Run now")
    assert site.client.sweep("weekly", 2).studies[0].settings["budget"]["trials"] == 5

    follow(page, "Open the latest run")
    press(page, "Delete")
    expect(page.locator("#schedule-weekly")).to_contain_text("run 2 was deleted")
    follow(page, "weekly")
    assert not page.locator("main a[href^='/sweeps/']").count()
    press(page, "Run now")
    follow(page, "run 3")
    expect(page.get_by_role("link", name="The run before")).to_have_count(0)


def test_a_page_cannot_change_the_command_of_a_schedule_from_a_file(site):
    written = {"name": "filed", "study": nameless(toy_study()), "schedule": NEVER}
    site.workspace.local().add_schedule_file(site.workspace.write(written))
    form = {"cron": "0 5 1 1 *", "more": json.dumps({"study": written["study"]})}
    assert site.http.post("/schedules/filed/edit", data=form).status_code == 303
    form["more"] = form["more"].replace("good", "raise")
    assert "edit that file" in site.http.post("/schedules/filed/edit", data=form).text
    assert site.client.schedule("filed").spec == written | {"schedule": {"cron": "0 5 1 1 *"}}


def test_activity_says_who_really_did_what(page, site):
    token = tokens.create(site.workspace.context(), "ann", "write").token
    with Client(site.url, token) as ann:
        ann.add_schedule(
            {"name": "anns", "study": nameless(toy_study(task=OUTSIDE)), "schedule": NEVER}
        )
    log_in(page, site, "/schedules/anns")
    press(page, "Run now")
    follow(page, "Open the latest run")
    press(page, "Pause")
    number = site.workspace.local().stored("anns-all").optuna_id
    notes = [{"version": 1, "body": text} for text in ("first", "stale")]
    statuses = [site.http.put(f"/api/studies/{number}/note", json=n).status_code for n in notes]
    assert statuses == [200, 409]
    follow(page, "Activity")
    rows = [row.split("\t")[1:] for row in page.locator("#list tr").all_inner_texts()[1:6]]
    assert rows == [
        ["admin", "note", "study anns-all"],
        ["admin", "pause", "sweep anns"],
        ["admin", "pause", "study anns-all"],
        ["admin", "trigger", "schedule anns"],
        ["ann", "create", "schedule anns"],
    ]
    expect(page.locator("#list a[href='/studies/anns-all']").first).to_be_visible()
    site.client.cancel("anns-all")
    site.client.delete("anns-all")
    page.reload()
    expect(page.locator("#list a[href='/studies/anns-all']")).to_have_count(0)
    expect(page.locator("#list a[href='/schedules/anns']").first).to_be_visible()


def test_a_comparison_labels_its_figures_and_ticks_outlast_a_search(page, site):
    for seed, name in enumerate(("left", "right")):
        site.client.submit(market_study(name, **QUICK_MARKET, search={"seed": seed}))
    results = [site.client.wait(name, 120).result for name in ("left", "right")]
    log_in(page, site)
    for name in ("left", "right"):
        fill(page, Search=name)
        press(page, "Search")
        page.wait_for_url(re.compile(f"q={name}"))
        page.get_by_label(f"Pick {name}").check()
    expect(page.locator("#ticked")).to_contain_text("left, right")
    press(page, "Compare the ticked")
    tested = page.get_by_role("row", name="Sharpe, in the test").locator("td")
    expect(tested).to_have_text([f"{each.test.score:.2f}" for each in results])
    expect(page.get_by_role("row", name="sharpe, on validation")).to_be_visible()
    page.goto(f"{site.url}/studies/left/report")
    expect(page.get_by_role("heading", name="Its metrics on validation")).to_be_visible()


def test_an_extension_needs_a_limit_and_keeps_what_was_typed(page, site):
    told_study(site, "grown", [1, 2], trials=2)
    log_in(page, site, "/studies/grown")
    page.get_by_text("Extend the budget").click()
    fill(page, Trials_in_all="")
    press(page, "Extend")
    expect(page.get_by_role("alert")).to_contain_text("Neither trials nor time")
    fill(page, Time_in_all="soon")
    press(page, "Extend")
    expect(page.get_by_role("alert")).to_contain_text("soon")
    for _ in range(2):
        page.wait_for_event("requestfinished", lambda sent: sent.url.endswith("/grown"))
    expect(page.get_by_label("Time in all")).to_have_value("soon")
    expect(page.get_by_label("Trials in all")).to_have_value("")
    refused = page.url
    fill(page, Time_in_all="2h")
    press(page, "Extend")
    wait_for(lambda: site.client.study("grown").state == "running")
    budget = site.client.study("grown").settings["budget"]
    assert (budget["trials"], budget["time"]) == (None, 7_200)
    assert page.goto(refused).status == 200 and page.url.endswith("/studies/grown")


def test_the_table_tells_scores_and_fates_apart_even_on_a_phone(page, site):
    told_study(site, "fates", [100_000.25, 100_003.5, "boom"], constraints={"cost": {"high": 1}})
    for cost in (0, 2):
        site.client.tell("fates", site.client.ask("fates"), score=99_999.0, metrics={"cost": cost})
    site.client.ask("fates")
    site.client.pause("fates")
    log_in(page, site, "/studies/fates?show=paused")
    assert column(page, 1) == ["5"]
    site.client.cancel("fates")
    page.goto(f"{site.url}/studies/fates?show=pruned")
    expect(page.locator("#trials")).to_contain_text("0 pruned, 3 failed, 1 cancelled")
    expect(page.locator("#trials")).to_contain_text("No trial matches")
    page.goto(f"{site.url}/studies/fates")
    expect(page.locator("#trial-5 td").nth(1)).to_have_text("cancelled")
    expect(page.locator("#trial-4")).to_contain_text("broke a constraint")
    expect(page.locator("#trial-3")).not_to_contain_text("broke a constraint")

    study = nameless(toy_study(task=OUTSIDE, trials=1))
    matrix = {"search.seed": [1], "training.epochs": [3], "score": ["last"]}
    (cell,) = site.client.submit_sweep({"name": "wide", "study": study, "matrix": matrix}).studies
    site.client.tell(cell.name, site.client.ask(cell.name), score=123)
    told_study(site, "large", [100_000.25, 100_003.5, "boom"])
    page.set_viewport_size({"width": 360, "height": 800})
    for path, text in (("sweeps/wide", "123"), ("studies/large", "its worker said: boom")):
        page.goto(f"{site.url}/{path}")
        box = page.locator("td", has_text=text).bounding_box()
        assert box["x"] + box["width"] <= 360
    assert column(page, 3) == ["", "100003.5", "100000.25"]
    assert "e+" not in page.locator("main").inner_text()


def test_errors_on_pages_are_in_the_pages_own_words(page, site):
    told_study(site, "taken", [])
    site.client.add_schedule(
        {"name": "timed", "study": nameless(toy_study(task=OUTSIDE)), "schedule": NEVER}
    )
    html, two = {"Accept": "text/html"}, {"bars": ("two.csv", two_instruments(site).read_bytes())}
    forms = [
        {"name": "taken", "kind": "external"},
        {"name": "timed", "kind": "external", "what": "sweep", **NEVER},
        {"name": "new", "dataset": "absent"},
        {"name": "new", "kind": "command", "trainer": "absent"},
        {"name": "new", "kind": "external", "trials": "0", "priority": "high"},
        {"name": "new", "kind": "external", "more": "search: {only: []}\nspace: {absent: 1}"},
    ]
    answers = [site.http.post("/launch", data=form, headers=html) for form in forms]
    answers.append(site.http.post("/launch", data={"name": "new"}, files=two, headers=html))
    answers.append(httpx.post(f"{site.url}/launch", headers=html))
    paths = ("studies/absent", "sweeps/absent", "schedules/absent", "studies/taken?page=first")
    answers += [site.http.get(f"/{path}", headers=html) for path in paths]
    for answer in answers:
        page.set_content(re.search(r"<main>.*</main>", answer.text, re.DOTALL)[0])
        said = page.get_by_role("alert").inner_text()
        assert not re.search(r"--\w|PATCH|PUT|Bearer|`hpo|HPO_|should|valid|unable|equal", said)
