import gc
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from hpo.storage import migrate
from tests.support import warm
from tests.support.gpus import install_driver
from tests.support.markets import frame, market_task
from tests.support.postgres import Postgres, find_binaries
from tests.support.product import ROOT, Workspace
from trials.common.collector import collect_seldom
from trials.rl.runtime import tune_process

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
tune_process()
threadpool_limits(1, "blas")  # As the product does for its own controllers.
collect_seldom()


pytest_plugins = ["pytester", "tests.support.skips"]


def pytest_configure(config):
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        # A shell's `&` ignores it, and so would the scripts that tests interrupt.
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _warm_workers():
    with warm.workers():
        yield


@pytest.fixture
def warm_orders():
    with warm.orders():
        yield


@pytest.fixture(autouse=True, scope="module")
def _spare_the_collector():
    """Every trial begins with a full collection, which would walk all that earlier tests loaded."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _copy_new_databases():
    """This process migrates one empty SQLite file, and copies it. Others migrate their own."""
    template, require_current = (
        sqlite3.connect(":memory:", check_same_thread=False),
        migrate.require_current,
    )

    def from_template(database):
        if not database.is_sqlite or Path(database.url.database).exists():
            return require_current(database)
        first = not template.execute("SELECT 1 FROM sqlite_master").fetchone()
        if first:
            require_current(database)
        with database.reading() as connection:
            own = connection.connection.dbapi_connection
            own.backup(template) if first else template.backup(own)

    with closing(template), pytest.MonkeyPatch.context() as patch:
        patch.setattr(migrate, "require_current", from_template)
        yield


@pytest.fixture(scope="session")
def outside_data():
    folder = Path(os.environ.get("HPO_SHARED", ROOT.parent / "shared"))
    if not (folder / "bar-files").is_dir():
        pytest.skip(f"the outside files are not in {folder}; set HPO_SHARED")
    return folder


@pytest.fixture(scope="session")
def postgres():
    if find_binaries() is None:
        pytest.skip("Postgres's binaries (initdb) are not installed")
    server = Postgres()
    yield server
    server.close()


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return (
        request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    )


def _workspace(folder, db=None):
    frame().to_csv(folder / "bars.csv", index=False)
    made = Workspace(folder, db)
    yield made
    made.close()


@pytest.fixture
def workspace(tmp_path):
    yield from _workspace(tmp_path)


@pytest.fixture(scope="module")
def module_workspace(tmp_path_factory):
    yield from _workspace(tmp_path_factory.mktemp("module"))


@pytest.fixture
def on_both(tmp_path, db):
    """A workspace on each database."""
    yield from _workspace(tmp_path, db)


@pytest.fixture
def on_postgres(tmp_path, postgres):
    yield from _workspace(tmp_path, postgres.new_database())


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """Call it to give this machine a driver, and the GPUs described."""

    def install(*listing, **options):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setenv("PYTHONPATH", install_driver(tmp_path, *listing, **options), prepend=":")

    return install


@pytest.fixture(autouse=True, scope="session")
def _on_the_cpu(request):
    """On a machine with GPUs, only `make test-gpu` sees them."""
    if request.config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    return market_task(tmp_path_factory.mktemp("market"))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """It has a profile on disk, in which it keeps the compiled code of the large scripts."""
    from playwright.sync_api import sync_playwright

    # The first draws no window around the page, which saves processor time.
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("Chromium is not installed")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    quiet += ["--disable-gpu", "--disable-software-rasterizer", "--disable-smooth-scrolling"]
    loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch_persistent_context(
            tmp_path_factory.mktemp("profile"),
            executable_path=program,
            args=[*quiet, loopback_only],
        )
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """Fails the test if a script breaks, or if the page reaches beyond this machine."""
    browser.clear_cookies()
    opened, trouble = browser.new_page(), []
    local = ("http://127.0.0.1", "file:", "data:", "blob:")
    opened.on("pageerror", lambda error: trouble.append(str(error)))
    # Chromium logs every answer of 400 and up, such as a refused form, as an error.
    opened.on(
        "console",
        lambda said: (
            said.type != "error"
            or "Failed to load resource" in said.text
            or trouble.append(said.text)
        ),
    )
    opened.on("request", lambda r: r.url.startswith(local) or trouble.append(r.url))
    yield opened
    for each in browser.pages[1:]:
        each.close()
    assert not trouble
