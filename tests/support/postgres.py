"""A throwaway Postgres, from this machine's binaries, on loopback."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import psycopg2

PASSWORD = "s3cret%40word"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def find_binaries():
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    patterns = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin")
    folders = [
        f for pattern in patterns for f in Path("/").glob(pattern) if (f / "initdb").exists()
    ]
    return max(folders, default=None)


def find_pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")


class Postgres:
    def __init__(self):
        self.binaries, self.port = find_binaries(), free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="hpo-postgres-"))
        # Postgres refuses to run as root.
        self.user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        if self.user:
            os.chown(self.folder, self.user.pw_uid, self.user.pw_gid)
        self._run("initdb", "-U", "hpo", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        self.start()

    def _run(self, program, *arguments):
        command = [self.binaries / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder, **self._identity)

    @property
    def _identity(self):
        return {"user": self.user.pw_uid, "group": self.user.pw_gid} if self.user else {}

    @contextmanager
    def pooled(self, url):
        """Yields the database's URL behind a PgBouncer that lends a connection a transaction."""
        port, settings = free_port(), self.folder / "pgbouncer.ini"
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=hpo\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_reset_query_always = 1\n"
        )
        command = [find_pgbouncer(), settings]
        with subprocess.Popen(command, stderr=subprocess.PIPE, **self._identity) as pooler:
            try:
                assert any(b"process up" in line for line in pooler.stderr)
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                pooler.kill()

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -k {self.folder}"
        self._run("pg_ctl", "start", "-w", "-l", self.folder / "log", "-o", options)

    def stop(self):
        """Without a checkpoint, as in a crash."""
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def execute(self, statement):
        settings = {"host": "127.0.0.1", "port": self.port, "user": "hpo", "dbname": "postgres"}
        with closing(psycopg2.connect(**settings)) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return f"postgresql://hpo:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def copy_of(self, url):
        """Backs a database up, and restores it as a new one, as the manual says to."""
        dump = subprocess.check_output([self.binaries / "pg_dump", "--format=custom", url])
        restored = self.new_database()
        subprocess.run([self.binaries / "pg_restore", "-d", restored], input=dump, check=True)
        return restored

    def processes(self):
        first = psutil.Process(int((self.folder / "data/postmaster.pid").read_text().split()[0]))
        return [first, *first.children()]

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)
