"""Watches the file behind a SQLite database, and suits its journal to the disk."""

import sqlite3
from contextlib import suppress
from pathlib import Path

import psutil

_NETWORK_DISKS = (
    *("nfs", "cifs", "smb", "afpfs", "webdav", "afs", "9p"),
    *("lustre", "gpfs", "beegfs", "ceph", "glusterfs", "sshfs"),
)


def on_network_disk(path: Path) -> bool:
    mounts = [each for each in psutil.disk_partitions(True) if path.is_relative_to(each.mountpoint)]
    nearest = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return nearest is not None and nearest.fstype.removeprefix("fuse.").startswith(_NETWORK_DISKS)


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self._path, self._identity = path, self._identify(path)
        # The write-ahead log needs memory that all processes share, which a network disk lacks.
        self._journal = "delete" if on_network_disk(path) else "wal"

    def set_up(self, connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # `Database.writing` begins its own transactions.
        connection.execute("PRAGMA foreign_keys = ON")
        if connection.execute("PRAGMA journal_mode").fetchone()[0] != self._journal:
            with suppress(sqlite3.OperationalError):  # It is in use, and the next one tries again.
                connection.execute(f"PRAGMA journal_mode = {self._journal}")
        self._identity = self._identity or self._identify(self._path)

    @property
    def vanished(self) -> bool:
        """Says whether the file has gone, after which SQLite would write to it all the same."""
        return self._identity not in (None, self._identify(self._path))

    @staticmethod
    def _identify(path: Path) -> int | None:
        with suppress(OSError):
            return path.stat().st_ino
        return None
