"""Ways to use the pages, as a person would."""

import re

import pandas as pd

from tests.support.markets import frame
from tests.support.product import TINY_MARKET, toy_study

OUTSIDE = {"kind": "external"}
QUICK_MARKET = TINY_MARKET | {"budget": {"trials": 1}, "finalists": {"count": 1, "seeds": 1}}


def log_in(page, site, path="/", token="writer"):
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(site.url + path)
    page.get_by_label("Token").fill(token)
    press(page, "Log in")
    page.wait_for_url(site.url + path)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def fill(page, **fields):
    for label, text in fields.items():
        page.get_by_label(re.compile(f"^{label.replace('_', ' ')}")).fill(text)


def told_study(site, name, scores, **keys):
    site.client.submit(toy_study(name, OUTSIDE, **{"trials": 200} | keys))
    for score in scores:
        told = {"error": score} if isinstance(score, str) else {"score": score}
        site.client.tell(name, site.client.ask(name), **told)


def column(page, place):
    return page.locator(f"#trial-table td:nth-child({place})").all_inner_texts()


def two_instruments(site):
    both = pd.concat([frame(seed=n).assign(Ticker=name) for n, name in enumerate(("SPY", "QQQ"))])
    both.to_csv(path := site.workspace.folder / "two.csv", index=False)
    return path
