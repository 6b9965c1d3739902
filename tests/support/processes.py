"""Runs the memshift binary for tests: one-shot commands, and servers on free loopback ports."""

import os
import re
import select
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

Argument = str | os.PathLike[str]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
READY_LINE = re.compile(r"memshift ready(?: grpc=(\S+))?(?: http=(\S+))?\n")


def binary() -> Path:
    """The binary in the build folder that MEMSHIFT_BUILD names, or else in build/."""
    build = os.environ.get("MEMSHIFT_BUILD", Path(__file__).parents[2] / "build")
    return Path(build).resolve() / "bin" / "memshift"


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Ours, less the MEMSHIFT_* variables, which would set flags behind a test's back.

    The audit is off unless a test asks for it, since its random sample would move the metrics.
    """
    kept = {name: value for name, value in os.environ.items() if not name.startswith("MEMSHIFT_")}
    return kept | {"MEMSHIFT_AUDIT_RATE": "0"} | dict(extra or {})


def run(
    *arguments: Argument,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    timeout: float = 120,
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end. The caller checks the exit code."""
    return subprocess.run(
        [binary(), *arguments],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=environment(env),
        timeout=timeout,
        check=False,
    )


def error_line(result: subprocess.CompletedProcess[str]) -> str:
    """The one line that a failed command prints."""
    assert result.returncode != 0
    assert not result.stdout
    (line,) = result.stderr.splitlines()
    return line


class Server:
    """One role, started and ready: `with Server("store", "--data", folder) as store: ...`

    `grpc` and `http` say where to listen; None leaves the flag out, for a role without that port.
    The attributes of those names then hold the HOST:PORT that was bound.
    """

    def __init__(
        self,
        role: str,
        *arguments: Argument,
        grpc: str | None = "127.0.0.1:0",
        http: str | None = "127.0.0.1:0",
        env: Mapping[str, str] | None = None,
        timeout: float = 120,
    ) -> None:
        command: list[Argument] = [binary(), role, *arguments]
        for flag, address in (("--grpc", grpc), ("--http", http)):
            if address:
                command += [flag, address]
        # A file, because a pipe that nobody reads would fill and block the server.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log,
            encoding="utf-8",
            env=environment(env),
        )
        assert self.process.stdout
        with self.process.stdout as stdout:
            line = stdout.readline() if select.select([stdout], [], [], timeout)[0] else ""
        ready = READY_LINE.fullmatch(line)
        if not ready:
            self.kill()
            raise RuntimeError(f"memshift {role} did not start: {line}{self.log()}")
        self.grpc: str = ready[1] or ""
        self.http: str = ready[2] or ""

    def log(self) -> str:
        """All that the server has written to stderr."""
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def stop(self, timeout: float = 30) -> int:
        """Sends SIGTERM, unless the server has ended, and returns its exit code."""
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *error: object) -> None:
        # A sanitizer's finding, or a crash while stopping, must fail the test.
        if self.process.returncode is None:
            assert self.stop() == 0, self.log()
