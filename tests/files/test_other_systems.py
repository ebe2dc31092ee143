"""Homes on a network disk, and machines without Linux's calls."""

import errno
import fcntl
import os
from types import SimpleNamespace

import psutil
import pytest

from hpo.service.planning import draft_study
from hpo.service.train_once import first_assignment, train_defaults
from tests.support.faults import truncate
from tests.support.product import market_study, toy_study
from trials.market.env import tables


@pytest.mark.parametrize("locks", ["as on NFS", "none"])
def test_large_bars_are_shared_on_a_network_disk_and_rebuilt_if_cut(workspace, monkeypatch, locks):
    def network_flock(file, operation):
        writable = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
        if locks == "none" or (operation & fcntl.LOCK_EX and not writable):
            raise OSError(errno.ENOLCK if locks == "none" else errno.EBADF, "no lock")

    draft = draft_study(market_study(), workspace.context(), workspace.folder)
    path = first_assignment(draft, workspace.folder).inputs["search_bars"]
    plain = tables.load_tables(path, draft.plan.task.config)
    monkeypatch.setattr(fcntl, "flock", network_flock)
    monkeypatch.setattr(tables, "SHARED_FROM_BYTES", 0)
    for _ in range(2):
        assert (tables.load_tables(path, draft.plan.task.config).fills == plain.fills).all()
        truncate(*workspace.folder.glob("*.tables"))


def test_sqlite_gives_up_its_write_ahead_log_on_a_network_disk(workspace, monkeypatch):
    def journal():
        context = workspace.context()
        with context.database.reading() as connection:
            mode = connection.exec_driver_sql("PRAGMA journal_mode").scalar()
        context.close()
        return mode

    assert journal() == "wal"
    mounts = {"/": "ext4", str(workspace.folder): "nfs4", f"{workspace.home}-other": "ext4"}
    listed = [SimpleNamespace(mountpoint=path, fstype=kind) for path, kind in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda _: listed)
    assert journal() == "delete"
    assert workspace.run(toy_study())[0].state == "finished"
    assert not list(workspace.home.glob("*-wal"))


def test_a_trainer_command_runs_without_waitid(workspace, monkeypatch):
    draft = draft_study(toy_study(), workspace.context(), workspace.folder)
    monkeypatch.delattr(os, "waitid")
    trained = train_defaults(draft, "cpu", print)
    assert (trained["state"], [each["epoch"] for each in trained["epochs"]]) == (
        "complete",
        [1, 2, 3],
    )
