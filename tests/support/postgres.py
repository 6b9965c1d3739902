"""Debian's PostgreSQL, on a loopback port."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from servers.process import free_port
from support.clients import eventually

PROGRAMS = Path("/usr/lib/postgresql/15/bin")
USER = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
# With subprocess's own `user`, Python forks, and gRPC's fork handlers can crash the child.
AS_USER = ["/usr/bin/setpriv", "--reuid", USER] if USER else []
OPTIONS = {"cwd": "/", "env": {}, "stdout": subprocess.PIPE, "text": True}


class Postgres:
    def __init__(self, primary=None):
        """With a primary, this is its synchronous standby."""
        self.folder, self.port = Path(tempfile.mkdtemp()), free_port()
        if USER:
            shutil.chown(self.folder, USER)
        if primary:
            self._run("pg_basebackup", "-D", self.folder, "-R", "-c", "fast", "-d", primary.url())
        else:
            self._run("initdb", "-D", self.folder, "-U", "postgres", "-A", "trust", "--no-sync")
        self.start()
        if primary:
            primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
            primary.sql("SELECT pg_reload_conf()")
            eventually(lambda: primary.sql("SELECT sync_state FROM pg_stat_replication") == "sync")

    def start(self):
        flags = ["-D", self.folder, "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(
            [*AS_USER, PROGRAMS / "postgres", *flags], **OPTIONS | quiet
        )
        ready = [*AS_USER, PROGRAMS / "pg_isready", "-d", self.url()]
        eventually(lambda: subprocess.run(ready, **OPTIONS).returncode == 0)

    def crash(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def url(self, database="postgres", *others):
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in (self, *others))
        return f"postgres://postgres@{hosts}/{database}"

    def new_database(self):
        self.sql(f"CREATE DATABASE {(name := 'd' + secrets.token_hex(8))}")
        return self.url(name)

    def sql(self, statement, url=None):
        return self._run("psql", "-XAtc", statement, url or self.url()).strip()

    def load(self, dump, url):
        command = [*AS_USER, PROGRAMS / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", url]
        subprocess.run(command, input=dump, check=True, **OPTIONS)

    def holds(self, text, url):
        """Whether any table has the text, as it is or among bytes."""
        dump = self._run("pg_dump", url)
        return text in dump or text.encode().hex() in dump

    def _run(self, program, *arguments):
        return subprocess.run(
            [*AS_USER, PROGRAMS / program, *arguments], check=True, **OPTIONS
        ).stdout

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.crash()
        shutil.rmtree(self.folder)
