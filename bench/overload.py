"""Finds the chats a second that a server sustains, and then sends it twice as many."""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections import Counter
from typing import Any

import httpx
from servers import engines
from servers.process import Running

CLIENTS = 64  # Enough to fill every batch.
NOTES = [
    f"Note {n}: Ana bought {n} apples at the market by the station on Monday.\n" for n in range(50)
]


async def chat(http: httpx.AsyncClient) -> str:
    parts = [{"type": "text", "text": note, "memory": {}} for note in random.sample(NOTES, 5)]
    message = {"role": "user", "content": [*parts, {"type": "text", "text": "What did Ana buy?"}]}
    try:
        reply = await http.post(
            "/v1/chat/completions", json={"messages": [message], "max_tokens": 8}
        )
    except httpx.TransportError as error:
        return type(error).__name__
    return f"{reply.status_code}{' with a hint' if 'retry-after' in reply.headers else ''}"


async def sustained_rate(http: httpx.AsyncClient, rounds: int) -> float:
    async def client() -> int:
        return [await chat(http) for _ in range(rounds)].count("200")

    start = time.monotonic()
    answered = sum(await asyncio.gather(*(client() for _ in range(CLIENTS))))
    return answered / (time.monotonic() - start)


async def overload(server: Running, seconds: float) -> dict[str, Any]:
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    async with httpx.AsyncClient(
        base_url=server.url, timeout=600, limits=limits, trust_env=False
    ) as http:
        # The best, because the first runs while the notes get their KV.
        rate = max([await sustained_rate(http, 3) for _ in range(4)])
        chats, memory, start = [], [], time.monotonic()
        for index in range(int(2 * rate * seconds)):
            await asyncio.sleep(start + index / (2 * rate) - time.monotonic())
            chats.append(asyncio.create_task(chat(http)))
            memory.append(server.resident_mib())
        outcomes = Counter(await asyncio.gather(*chats))
    fifths = [max(memory[i * len(memory) // 5 : (i + 1) * len(memory) // 5]) for i in range(5)]
    return {"sustained_per_s": round(rate, 2), "outcomes": outcomes, "peak_mib_by_fifth": fifths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seconds", type=float, default=600)
    flags = parser.parse_args()
    random.seed(1)
    serve = ["serve", "--model", flags.model, "--grpc", "127.0.0.1:0"]
    with tempfile.TemporaryDirectory() as data, engines.memshift(*serve, "--data", data) as server:
        result = asyncio.run(overload(server, flags.seconds))
    print(json.dumps(result, indent=2))
    if result["outcomes"]["200"] > 0.7 * result["outcomes"].total():
        raise SystemExit("the server kept up, so that was no overload")


if __name__ == "__main__":
    main()
