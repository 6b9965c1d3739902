"""Times one `serve` under a flood, or beside another build of it."""

import argparse
import json
import random
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx
import numpy
from comparison.timing import Json, in_turns, ratio, spread
from comparison.workload import Workload, prompt
from servers.process import free_port, run_server

BINARY = Path(__file__).parents[1] / "build/bin/memshift"
CLIENTS = 16


class Serve:
    def __init__(self, stack: ExitStack, binary: Path, model: str) -> None:
        folder, port = stack.enter_context(tempfile.TemporaryDirectory()), free_port()
        keys = ["--keys", f"{folder}/keys"]
        self.keys = {
            tenant: subprocess.check_output(
                [binary, "key", "add", *keys, "--tenant", tenant], text=True
            ).strip()
            for tenant in ("quiet", "flood")
        }
        command = [
            binary,
            "serve",
            "--model",
            model,
            "--data",
            f"{folder}/data",
            "--audit-rate",
            "0",
        ]
        ports = ["--grpc", "127.0.0.1:0", "--http", f"127.0.0.1:{port}"]
        self.server = stack.enter_context(run_server([*command, *keys, *ports], port, "/healthz"))
        self.http = stack.enter_context(
            httpx.Client(base_url=self.server.url, timeout=900, trust_env=False)
        )

    def ask(
        self,
        messages: object,
        tokens: int = 1,
        tenant: str = "quiet",
        user: str = "ana",
        **reuse: object,
    ) -> Json:
        # The bias keeps an answer from ending early, in SmolLM2's vocabulary.
        body = {
            "messages": messages,
            "max_tokens": tokens,
            "temperature": 0,
            "logit_bias": {"2": -100},
        }
        key = {"Authorization": f"Bearer {self.keys[tenant]}"}
        reply = self.http.post(
            "/v1/chat/completions", json=body | {"user": user, "memshift": reuse}, headers=key
        )
        return dict(reply.raise_for_status().json())


def flood(serve: Serve, work: Workload, rounds: int) -> Json:
    """A tenant's requests of 200 tokens, alone and beside four clients' of 4,000."""

    def quiet() -> list[float]:
        times = []
        for _ in range(15):
            messages = prompt(text=work.text(165)).messages
            time.sleep(random.uniform(0, 0.5))
            start = time.perf_counter()
            serve.ask(messages, mode="full")
            times.append(1000 * (time.perf_counter() - start))
        return times

    def send(stop: threading.Event) -> int:
        answered = 0
        while not stop.is_set():
            serve.ask(prompt(text=work.text(4000)).messages, tenant="flood", mode="full")
            answered += 1
        return answered

    idle, flooded = [], []
    for _ in range(rounds):
        idle += quiet()
        with ThreadPoolExecutor(4) as pool:
            stop = threading.Event()
            senders = [pool.submit(send, stop) for _ in range(4)]
            time.sleep(1)
            flooded += quiet()
            stop.set()
        assert all(sender.result() for sender in senders)
    p95 = {
        "idle": float(numpy.percentile(idle, 95)),
        "flooded": float(numpy.percentile(flooded, 95)),
    }
    return {"p95_ms": p95, "ratio": p95["flooded"] / p95["idle"], "requests": len(idle)}


def at_once(work: Callable[[int], object]) -> None:
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(work, range(CLIENTS)))


def peak_mib(serve: Serve, texts: list[str]) -> int:
    """Over 16 conversations at once, each of three turns."""

    def talk(number: int) -> None:
        messages = [{"role": "user", "content": texts[number]}]
        for _ in range(3):
            reply = serve.ask(messages, 16, user=f"user{number}")
            messages += [reply["choices"][0]["message"], {"role": "user", "content": "Go on."}]

    at_once(talk)
    return serve.server.resident_mib("VmHWM")


def against(sides: dict[str, Serve], work: Workload, rounds: int) -> Json:
    """Each time is this build's over the other's."""
    texts = [work.text(1000) for _ in range(CLIENTS)]
    result: Json = {"peak_mib": {name: peak_mib(serve, texts) for name, serve in sides.items()}}
    notes = work.notes(40)
    for serve in sides.values():
        while (
            "fallback"
            in serve.ask(prompt(random.sample(notes, 40)).messages, method="cover")["memshift"]
        ):
            time.sleep(10)  # The notes are being encoded.

    def some(seed: int, count: int) -> object:
        return prompt(random.Random(seed).sample(notes, count)).messages

    cases: dict[str, Callable[[Serve, int], object]] = {
        "first token, full": lambda serve, seed: serve.ask(some(seed, 10), mode="full"),
        "first token, 10 notes": lambda serve, seed: serve.ask(some(seed, 10), method="cover"),
        "first token, 40 notes": lambda serve, seed: serve.ask(some(seed, 40), method="cover"),
        "64 tokens": lambda serve, seed: serve.ask(some(seed, 0), 64, mode="full"),
        "16 chats": lambda serve, seed: at_once(
            lambda n: serve.ask(some(1000 * seed + n, 10), 8, method="cover")
        ),
    }
    for title, case in cases.items():
        times = in_turns(
            title,
            {name: partial(case, serve) for name, serve in sides.items()},
            range(1, rounds + 1),
        )
        result[title] = {
            "ms": spread(times["this"])["median"],
            "ratio": ratio(times["this"], times["other"]),
        }
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument(
        "--against", type=Path, help="another build's binary; without it, the flood"
    )
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    random.seed(1)
    work = Workload(flags.model)
    with ExitStack() as stack:
        this = Serve(stack, BINARY, flags.model)
        if flags.against:
            sides = {"this": this, "other": Serve(stack, flags.against, flags.model)}
            print(json.dumps(against(sides, work, flags.rounds), indent=2))
        else:
            print(json.dumps(flood(this, work, flags.rounds), indent=2))


if __name__ == "__main__":
    main()
