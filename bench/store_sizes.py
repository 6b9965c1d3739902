"""Imports two numbers of notes into new stores, and times one user's reads from both, in turns."""

import argparse
import itertools
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import memshift
from servers import engines
from servers.process import free_port

NOTES_PER_USER = 1000
WORDS = [f"w{rank}" for rank in range(1, 20_000)]
ODDS = list(itertools.accumulate(1 / rank for rank in range(1, 20_000)))
READS: dict[str, Callable[[memshift.Client], object]] = {
    "get": lambda client: client.get(str(random.randrange(NOTES_PER_USER)), user="7"),
    "list": lambda client: next(client.list(user="7", page_size=100)),
    "search": lambda client: client.search(words(3), user="7"),
}


def words(count: int) -> str:
    return " ".join(random.choices(WORDS, cum_weights=ODDS, k=count))


def fill(stack: ExitStack, notes: int) -> tuple[memshift.Client, dict[str, Any]]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    users = notes // NOTES_PER_USER
    with (folder / "notes").open("w") as file:
        for index in range(notes):  # The users take turns, as in a log.
            row = {"user": index % users, "id": index // users, "text": words(16)}
            print(json.dumps(row), file=file)
    address = f"127.0.0.1:{free_port()}"
    store = stack.enter_context(
        engines.memshift("store", "--data", folder / "data", "--grpc", address)
    )
    command = [engines.BINARY, "memory", "import", folder / "notes", "--server", address]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as importer:
        while importer.poll() is None:
            pages = int(Path(f"/proc/{importer.pid}/statm").read_text().split()[1])
            peak = max(peak, pages * os.sysconf("SC_PAGE_SIZE") >> 20)
            time.sleep(0.05)
    seconds = round(time.perf_counter() - start, 1)
    client = stack.enter_context(memshift.Client(address))
    if client.usage().notes != notes:
        raise SystemExit("the import lost notes")
    return client, {
        "import_s": seconds,
        "importer_mib": peak,
        "store_mib": store.resident_mib("VmHWM"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notes", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument("--reads", type=int, default=2000)
    flags = parser.parse_args()
    random.seed(1)
    with ExitStack() as stack:
        few, many = flags.notes
        # The short import runs on both sides of the long one, as the machine's speed drifts.
        before = [fill(stack, few) for _ in range(2)]
        large = fill(stack, many)
        after = [fill(stack, few) for _ in range(2)]
        small = before[-1]
        small[1]["import_s"] = sorted(figures["import_s"] for _, figures in before + after)
        sides = [small, large]
        for name, read in READS.items():
            times: list[list[float]] = [[], []]
            for _ in range(flags.reads):
                for (client, _), own in zip(sides, times, strict=True):
                    start = time.perf_counter()
                    read(client)
                    own.append(1000 * (time.perf_counter() - start))
            for (_, figures), own in zip(sides, times, strict=True):
                figures[f"{name}_p99_ms"] = round(statistics.quantiles(own, n=100)[-1], 2)
    print(
        json.dumps(
            {notes: side[1] for notes, side in zip(flags.notes, sides, strict=True)}, indent=2
        )
    )


if __name__ == "__main__":
    main()
