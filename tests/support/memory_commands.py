import json
import subprocess
from pathlib import Path
from typing import Any

from support.processes import Server, run


def memory(
    store: Server, *arguments: str | Path, user: str = "ana", stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    return run("memory", *arguments, "--server", store.grpc, "--user", user, stdin=stdin)


def report(store: Server, *arguments: str | Path, user: str = "ana", stdin: str = "") -> Any:
    return json.loads(memory(store, *arguments, "--json", user=user, stdin=stdin).stdout)


def texts(store: Server, user: str = "ana") -> dict[str, str]:
    return {note["id"]: note["text"] for note in report(store, "list", user=user)["memories"]}
