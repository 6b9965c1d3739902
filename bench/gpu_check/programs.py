"""Runs the bundle's programs, each within the time that is left."""

import os
import re
import select
import shutil
import site
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

Command = Sequence[str | Path]


class Skipped(Exception):
    """A step that this machine cannot run."""


def toolkits() -> list[Path]:
    nvcc = shutil.which("nvcc")
    places = [
        os.environ.get("CUDA_HOME"),
        nvcc and Path(nvcc).resolve().parents[1],
        "/usr/local/cuda",
    ]
    return [Path(place) for place in places if place]


def cuda_library_folders() -> list[Path]:
    """Those of a toolkit first, then those of NVIDIA's Python packages."""
    folders = [toolkit / "lib64" for toolkit in toolkits()]
    for packages in [*sys.path, *site.getsitepackages(), site.getusersitepackages()]:
        folders += sorted(Path(packages).glob("nvidia/*/lib"))
    wanted = ["libcublasLt.so.13", "libnccl.so.2"]
    return [f for f in dict.fromkeys(folders) if any((f / name).exists() for name in wanted)]


class Programs:
    def __init__(self, root: Path, seconds: float) -> None:
        self.root = root
        self._end = time.monotonic() + seconds
        inherited = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        folders = [root / "lib", *cuda_library_folders(), *filter(None, inherited)]
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("MEMSHIFT_")}
        self.environment["LD_LIBRARY_PATH"] = ":".join(map(str, folders))

    def seconds_left(self, most: float) -> float:
        left = self._end - time.monotonic()
        if left < 1:
            raise TimeoutError("the check ran out of time")
        return min(left, most)

    def run(
        self, command: Command, most: float, ours: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command,
            env=self.environment if ours else None,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=self.seconds_left(most),
            check=False,
        )

    def output(self, command: Command, most: float, ours: bool = True) -> str:
        process = self.run(command, most, ours)
        if process.returncode != 0:
            raise RuntimeError(f"exit code {process.returncode}: {process.stderr[-2000:]}")
        return process.stdout

    def lines(self, command: Command, most: float) -> Iterator[str]:
        """Its output, as it comes."""
        limited: Command = ["timeout", "--signal", "KILL", str(self.seconds_left(most)), *command]
        with (
            tempfile.TemporaryFile("w+") as log,
            subprocess.Popen(
                limited, env=self.environment, stdout=subprocess.PIPE, stderr=log, text=True
            ) as process,
        ):
            assert process.stdout
            yield from process.stdout
            if process.wait() != 0:
                log.seek(0)
                raise RuntimeError(f"exit code {process.returncode}: {log.read()[-2000:]}")

    @contextmanager
    def server(self, *arguments: str | Path) -> Iterator[dict[str, str]]:
        """Gives the role's addresses, by "grpc" and "http"."""
        command: Command = [self.root / "bin/memshift", *arguments, "--http", "127.0.0.1:0"]
        with (
            tempfile.TemporaryFile("w+") as log,
            subprocess.Popen(
                command, env=self.environment, stdout=subprocess.PIPE, stderr=log, text=True
            ) as process,
        ):
            try:
                assert process.stdout
                spoke = select.select([process.stdout], [], [], self.seconds_left(120))[0]
                addresses = dict(
                    re.findall(r"(\w+)=(\S+)", process.stdout.readline() if spoke else "")
                )
                if not addresses:
                    log.seek(0)
                    raise RuntimeError(f"{arguments[0]} did not start: {log.read()[-2000:]}")
                yield addresses
            finally:
                process.kill()
