"""Calls the text_probe program."""

import json
import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUILD = Path(os.environ.get("MEMSHIFT_BUILD", Path(__file__).parents[2] / "build"))


@dataclass
class Failure:
    message: str


def ask(model: Path, requests: Iterable[dict[str, Any]]) -> list[Any]:
    """The result of each request, or its Failure."""
    process = subprocess.run(
        [BUILD / "tests/text_probe", model],
        input="".join(json.dumps(request) + "\n" for request in requests).encode(),
        capture_output=True,
        timeout=120,
    )
    assert process.returncode == 0, process.stderr.decode()
    replies = [json.loads(line) for line in process.stdout.splitlines()]
    return [Failure(reply["error"]) if "error" in reply else reply["result"] for reply in replies]
