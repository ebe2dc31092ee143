"""The pages and the dashboard, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.product import TINY_MARKET, toy_study

SCRIPT = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"


def log_in(page, service, token="writer", path="/"):
    page.goto(service.url + path)
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url(service.url + path)


def test_log_in_launch_watch_it_finish_and_open_the_dashboard(page, service, module_workspace):
    log_in(page, service)
    page.get_by_label("Name").fill("from-form")
    page.get_by_label("Bars").set_input_files(module_workspace.folder / "bars.csv")
    page.get_by_label("Time").fill("soon")
    page.get_by_label("More settings").fill(json.dumps(TINY_MARKET))
    page.get_by_role("button", name="Launch").click()
    expect(page.get_by_role("alert")).to_contain_text("budget.time is 'soon'")

    page.get_by_label("Time").fill("")
    page.get_by_role("button", name="Launch").click()
    expect(page.get_by_role("heading", name="dge found")).to_be_visible(timeout=120_000)
    assert service.client.study("from-form").data.segments["test"].bars == 180
    page.get_by_role("link", name="Report").click()
    page.wait_for_selector("#equity .main-svg")
    page.go_back()
    page.get_by_role("link", name="Open in the dashboard").click()
    expect(page.get_by_text("from-form").first).to_be_visible(timeout=30_000)
    page.wait_for_selector(".main-svg")


def test_users_text_stays_text_and_reasons_reach_the_dashboard(page, service):
    space = {"x": {"low": 0.0, "high": 1.0}, "word": {"choices": ["=SUM(1)", SCRIPT]}}
    service.client.submit(toy_study("hostile", {"kind": "external"}, space=space))
    for told in ({"error": SCRIPT}, {"score": 1}, {"score": 2}, {"score": 3}):
        service.client.tell("hostile", service.client.ask("hostile"), **told)
    log_in(page, service, "reader", "/studies/hostile")
    assert page.get_by_role("button", name="Delete").count() == 0
    dashboard = page.get_by_role("link", name="Open in the dashboard").get_attribute("href")

    for path in (
        "/studies/hostile",
        "/studies/hostile/trials/0",
        "/v1/studies/hostile/report",
        f"{dashboard}/trials?numbers=0",
    ):
        page.goto(service.url + path)
        expect(page.locator("body")).to_contain_text(f"its worker said: {SCRIPT}", timeout=30_000)
        assert page.evaluate("window.ran") is None
    assert ",'=SUM(1)" in service.http.get(dashboard.replace("dashboard/studies", "csv")).text


def test_the_api_documentation_works_offline(page, service):
    log_in(page, service, path="/docs")
    expect(page.get_by_text("/v1/studies/{name}/ask")).to_be_visible(timeout=30_000)


@pytest.mark.parametrize("path", ["/", "/workers", "/sweeps"])
def test_pages_fit_a_phone(page, service, path):
    page.set_viewport_size({"width": 390, "height": 800})
    log_in(page, service, path=path)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
