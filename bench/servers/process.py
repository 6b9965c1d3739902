import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import httpx

START_SECONDS = 600
PORTS = range(21000, 30000)  # Below those that Linux hands to any socket that asks.

_claims = contextlib.ExitStack()


@dataclass
class Running:
    url: str
    pid: int
    _log: IO[bytes]

    def resident_mib(self, field: str = "VmRSS") -> int:
        """VmHWM is the peak."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) // 1024

    def log(self) -> str:
        file = self._log.fileno()
        return os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")


def free_port() -> int:
    """Stays free until this process ends, also while its server starts or restarts."""
    claim = _claims.enter_context(socket.socket(socket.AF_UNIX))
    for port in PORTS:
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            claim.bind(f"\0memshift-port-{port}")  # Against other runs on this machine.
            return port
    raise RuntimeError("no loopback port is free")


@contextlib.contextmanager
def run_server(
    command: Sequence[object], port: int, health: str, env: Mapping[str, str] | None = None
) -> Iterator[Running]:
    """Yields once `health` answers on the port, and then ends the process with its children."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )
        running = Running(f"http://127.0.0.1:{port}", process.pid, log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _answers(running.url + health):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{running.log()[-6000:]}")
                time.sleep(0.2)
            yield running
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(15)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _answers(url: str) -> bool:
    try:
        return bool(httpx.get(url, trust_env=False, timeout=60).is_success)
    except httpx.TransportError:
        return False
